"""`fltom.rehearse`."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import nn
from tqdm import tqdm

from fltom.attacks import Attack
from fltom.belief.inputs import Proxy, read_proxy
from fltom.belief.inspection import inspected
from fltom.core import checks
from fltom.rehearsal import page
from fltom.rehearsal.federation import Cell, Federation, Score, Train, federated_part
from fltom.rehearsal.findings import Finding, Results
from fltom.rehearsal.sites import Data, Poisoning, check_alike, read_site, split
from fltom.rehearsal.store import Store
from fltom.rehearsal.threats import attacking_sets, check_ready, named_attacks, usual_attacks

_OF_A_REAL_SERVER = ("log", "state_file", "overrides_file")


@dataclass(frozen=True)
class Rehearsal:
    """
    Attributes:
        summary: Two sentences.
        findings: For the clean federation, and then for each attack.
        advice: The settings that the page suggests.
    """

    page: Path
    summary: str
    findings: list[Finding]
    advice: list[str]

    def __str__(self) -> str:
        return f"{self.summary}\nThe page is {self.page}"


def rehearse(
    model: nn.Module,
    sites: Mapping[Hashable, Any],
    proxy: Proxy,
    train: Train,
    score: Score,
    *,
    rounds: int = 20,
    tests: Mapping[Hashable, Any] | None = None,
    attacks: Iterable[str | Attack] | None = None,
    more_attacks: Iterable[str | Attack] = (),
    attackers: Sequence[Hashable] | None = None,
    each_site: bool = False,
    repeats: int = 1,
    seed: int = 0,
    out: str | Path = "rehearsal",
    progress: bool = True,
    **options: Any,
) -> Rehearsal:
    """Play your federation clean and under attack, with FedAvg, the honest sites alone and FLToM; write one page.

    It changes nothing that it is given. Called again, it plays only the runs that `out` lacks.

    Args:
        model: With the weights that the first round starts from.
        sites: By name, each site's `(inputs, targets)` as tensors, or a `Dataset` of such pairs.
        proxy: As for `FLToMFilter.pretrained`, which also gets the `options`.
        train: `train(model, inputs, targets)` is a site's work in one round. It trains that model, or returns another.
        score: `score(model, inputs, targets)` returns a number, and higher is better.
        rounds: How many each run has.
        tests: Each site's test data, in the same form. By default a quarter of its samples are held out.
        attacks: Names from the catalogue, or instances of `Attack`. By default a few that fit the task.
        more_attacks: Likewise, to be played beside those.
        attackers: The sites that attack together. By default they are the largest fifth.
        each_site: Let each site be the one attacker in turn.
        repeats: How often each run is played, with other batches.
        seed: Decides the batches and the attacks' noise.
        out: The folder of the page and the finished runs.
        progress: Show a progress bar.
    """
    if refused := [name for name in _OF_A_REAL_SERVER if name in options]:
        raise ValueError(f"a rehearsal takes no {refused[0]}, since its runs would write into a real server's files")
    trained, tested = _data(sites, tests)
    own_model, first = federated_part(model)
    found = inspected(own_model, read_proxy(proxy), options.get("task"), options.get("output"))
    poisoning = Poisoning(found, pooled := Data.joined(list(trained.values())))
    usual = usual_attacks(poisoning.task, pooled)
    played = usual if attacks is None else named_attacks(attacks, usual, poisoning.task, pooled)
    federation = Federation(
        model=own_model,
        first=first,
        found=found,
        sites=trained,
        tests=tested,
        poisoning=poisoning,
        attacks=played | named_attacks(more_attacks, usual, poisoning.task, pooled),
        train=train,
        score=score,
        rounds=checks.at_least("rounds", 1, rounds),
        seed=seed,
        options=options,
    )
    check_ready(federation.attacks, pooled, found.proxy)
    sets = attacking_sets(federation.sizes, attackers, each_site)
    cells = list(_cells(list(federation.attacks), sets, checks.at_least("repeats", 1, repeats)))
    folder = Path(out).expanduser()
    results = _played(federation, cells, Store(folder / "runs", federation), progress)
    page.write(results, folder / "rehearsal.html", repeats)
    return Rehearsal(folder / "rehearsal.html", page.summary(results), results.findings, results.advice())


def _data(
    sites: Mapping[Hashable, Any], tests: Mapping[Hashable, Any] | None
) -> tuple[dict[Hashable, Data], dict[Hashable, Data]]:
    if not isinstance(sites, Mapping) or len(sites) < 2:
        raise ValueError("sites must be a dict with the data of at least two sites, by their names")
    data = {site: read_site(site, given) for site, given in sites.items()}
    check_alike(data)
    if tests is None:
        parts = {site: split(site, own) for site, own in data.items()}
        return {site: own[0] for site, own in parts.items()}, {site: own[1] for site, own in parts.items()}
    if not isinstance(tests, Mapping) or tests.keys() != sites.keys():
        raise ValueError("tests must be a dict with the same names as sites")
    check_alike(tested := {site: read_site(site, tests[site]) for site in sites})
    return data, tested


def _cells(attacks: Sequence[str], sets: Sequence[tuple[Hashable, ...]], repeats: int) -> Iterator[Cell]:
    for repeat in range(repeats):
        yield from (Cell("", (), "fedavg", repeat), Cell("", (), "fltom", repeat))
        for attackers in sets if attacks else ():
            yield Cell("", attackers, "honest", repeat)
            for attack in attacks:
                yield from (Cell(attack, attackers, "fedavg", repeat), Cell(attack, attackers, "fltom", repeat))


def _played(federation: Federation, cells: Sequence[Cell], store: Store, progress: bool) -> Results:
    stored, rounds = {cell: store.get(cell) for cell in cells}, federation.rounds
    done = rounds * sum(outcome is not None for outcome in stored.values())
    outcomes = {}
    with tqdm(total=rounds * len(cells), initial=done, unit="round", disable=not progress) as bar:
        for cell, outcome in stored.items():
            if outcome is None:
                bar.set_description(f"{cell.attack or 'no attack'}, {page.TITLES[cell.defense]}")
                store.put(cell, outcome := federation.play(cell, bar.update))
            outcomes[cell] = outcome
    return Results(outcomes, list(federation.sites), rounds)
