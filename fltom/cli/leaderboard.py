"""`fltom leaderboard`: rank the defenses, and play only what has no shipped result."""

import argparse
from collections.abc import Sequence
from itertools import product
from pathlib import Path

from fltom.cli import arguments, sweep
from fltom.cli.names import ATTACK, DEFENSE
from fltom.cli.report import configured
from fltom.defenses.catalogue import DEFENSES
from fltom.leaderboard import cases, data, page
from fltom.leaderboard.cases import Case
from fltom.leaderboard.losses import Loss, measure, read_losses, write_losses
from fltom.reasoner.store import fingerprint, load_reasoner
from fltom.report.runs import read_sweep

# `repair` only follows another defense.
ENTRANTS = [*(name for name in DEFENSES if name not in ("oracle", "repair")), "fltom+repair"]
Game = tuple[str, Case, int]  # a defense in a case, with a seed


def _reasoner_of(defense: str, shipped: str) -> str:
    return shipped if "fltom" in defense.split(DEFENSE.joiner) else ""


def _play(games: Sequence[Game], options: argparse.Namespace) -> list[Loss]:
    """FedAvg and the oracle are played beside each game, so that a loss never compares two machines."""
    out = options.out.expanduser()
    needed = {case.data for _, case, _ in games}
    roots = data.prepare(needed, options.root.expanduser(), out, download=options.download == "true")
    cells = {
        (player, case.name, seed): case.cell(player, seed, roots)
        for defense, case, seed in games
        for player in ("fedavg", case.yardstick, defense)
    }
    sweep.play(list(cells.values()), out, workers=options.workers, devices=options.devices)
    runs = dict(zip(cells, read_sweep(out, configured), strict=True))

    for (player, name, _), run in runs.items():
        if run.status != "done" and player in ("fedavg", "oracle"):
            raise ValueError(f"the case {name} cannot be played: {run.error}")
    for defense in options.defense:
        own = [run for (player, *_), run in runs.items() if player == defense]
        if all(run.status != "done" for run in own):
            raise ValueError(f"{defense} ran in no case: {own[0].error}")
    return [
        measure(case.name, *(runs[player, case.name, seed] for player in (defense, "fedavg", case.yardstick)))
        for defense, case, seed in games
    ]


def main(args: list[str]) -> None:
    options = arguments.leaderboard().parse_args(args)
    for kind, names in ((DEFENSE, options.defense), (ATTACK, options.attack)):
        for name in names:
            kind.build(name)
    if "oracle" in options.defense:
        raise ValueError("oracle is the yardstick, and is not ranked")
    reasoner = fingerprint(load_reasoner(None)[0])[:12]
    known = [
        loss
        for loss in ([] if options.again else read_losses(cases.FOLDER / "losses.csv"))
        if loss.reasoner == _reasoner_of(loss.defense, reasoner) and loss.defense not in options.defense
    ]
    # With --defense, a built-in one that has no shipped result is left out, and not played unasked.
    listed = [loss.defense for loss in known] if options.defense else ENTRANTS
    defenses = list(dict.fromkeys(["fedavg", *listed, *options.defense]))
    played = {(loss.defense, loss.case, loss.seed) for loss in known}
    every_case = {case.name: case for case in (*cases.standard_cases(), *cases.added_cases(options.attack))}
    games = [
        (defense, case, seed)
        for defense, case, seed in product(defenses, every_case.values(), cases.SEEDS)
        if (defense, case.name, seed) not in played
    ]
    new = _play(games, options) if games else []
    losses = known + [loss._replace(reasoner=_reasoner_of(loss.defense, reasoner)) for loss in new]

    out: Path = options.out.expanduser()
    out.mkdir(parents=True, exist_ok=True)
    write_losses(out / "losses.csv", losses)
    ranking = page.write(losses, out / "leaderboard.html", [name for name in ENTRANTS if name not in defenses])
    print(ranking.markdown())
    print(f"The page is {out / 'leaderboard.html'}, and its tables and figure are in {out / 'leaderboard'}")
