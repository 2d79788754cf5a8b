"""One run of a user's federation, with their own training and their own score."""

import copy
import math
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor, nn

from fltom.attacks import Attack, Backdoor, Schedule
from fltom.attacks.adversary import Adversary
from fltom.belief.inputs import first_tensor, placed
from fltom.belief.inspection import Inspection
from fltom.core.intention import ADMITTED, Verdict
from fltom.core.layout import Layout, State, frozen_parameters
from fltom.core.replica import Replica, copy_of
from fltom.core.seeds import derive, seeded
from fltom.filter.admitted import Admitted, is_finite
from fltom.filter.guard import FLToMFilter
from fltom.rehearsal.sites import Data, Poisoning
from fltom.repair.answers import Answers
from fltom.simulation.rounds import Server, Uploads, View
from fltom.simulation.training import LocalTraining

Train = Callable[[nn.Module, Any, Tensor], Any]
Score = Callable[[nn.Module, Any, Tensor], Any]
Defense = Literal["fedavg", "honest", "fltom"]  # the second is FedAvg of the honest sites alone

# What an attack is told of the clients' training, which here is the user's own.
_ASSUMED = LocalTraining(optimizer="sgd", lr=0.02, momentum=0.9, steps=5, batch_size=32, augment=False)


class Cell(NamedTuple):
    """One run. With no `attackers` it is clean, and the honest sites alone need no `attack`."""

    attack: str
    attackers: tuple[Hashable, ...]
    defense: Defense
    repeat: int


@dataclass
class Outcome:
    """How a run ended, in values that JSON holds. Sites go by their place.

    Attributes:
        score: On all sites' test data, of the model that most honest sites end with. None if it is not finite.
        at_sites: Each site's own model on its own test data.
        success: Of each backdoor: the share of stamped test inputs that get its target.
        dropped: For each site, the number of rounds in which it had no part in the honest sites' model.
        scores: The filter's, for each round and site.
        split_rounds: How many had two camps.
    """

    score: float | None = None
    at_sites: list[float | None] = field(default_factory=list)
    success: dict[str, float] = field(default_factory=dict)
    dropped: list[int] = field(default_factory=list)
    scores: list[list[float]] = field(default_factory=list)
    split_rounds: int = 0


@dataclass(frozen=True, kw_only=True)
class Federation:
    """See `rehearse`. `model` is a copy, into which each site's weights are loaded in turn."""

    model: nn.Module
    first: State
    found: Inspection
    sites: Mapping[Hashable, Data]
    tests: Mapping[Hashable, Data]
    poisoning: Poisoning
    attacks: Mapping[str, Attack]
    train: Train
    score: Score
    rounds: int
    seed: int
    options: Mapping[str, Any]

    @property
    def sizes(self) -> dict[Hashable, int]:
        return {site: len(data.targets) for site, data in self.sites.items()}

    def _loaded(self, state: State) -> nn.Module:
        self.model.load_state_dict(state, strict=False)
        return self.model

    def trained(self, state: State, data: Data, *key: int | str) -> State:
        """A site's batches depend on the `key` alone, if `train` draws them from torch's generator."""
        model = self._loaded(state).train()
        model.zero_grad()
        with seeded(self.seed, *key, device=next(model.parameters()).device), torch.enable_grad():
            returned = self.train(model, *data.copied())
        result = returned.state_dict() if isinstance(returned, nn.Module) else returned
        if not (isinstance(result, Mapping) and any(isinstance(own, Tensor) and own.ndim for own in result.values())):
            result = {}  # such as its losses
        elif missing := [name for name, own in model.named_parameters() if own.requires_grad and name not in result]:
            raise ValueError(
                f"`train` returned weights that lack {missing[0]!r}, and begin with {next(iter(result))!r}"
            )
        whole = model.state_dict() | dict(result)
        return {name: whole[name].detach().to(like, copy=True) for name, like in state.items()}

    @torch.no_grad()
    def scored(self, state: State, data: Data) -> float | None:
        if not is_finite(state, self.first):
            return None  # or a library's metric would raise
        value = float(self.score(self._loaded(state).eval(), *data.copied()))
        return value if math.isfinite(value) else None

    def guard(self, repeat: int) -> FLToMFilter:
        options = {"seed": derive(self.seed, "probes", repeat), **self.options}
        return FLToMFilter.pretrained(self._loaded(self.first), self.found.proxy, **options)

    def play(self, cell: Cell, after_round: Callable[[], object]) -> Outcome:
        seed, attack = derive(self.seed, cell.repeat), copy.deepcopy(self.attacks.get(cell.attack))
        data = {site: own for site, own in self.sites.items() if cell.defense != "honest" or site not in cell.attackers}
        for rank, site in enumerate(cell.attackers if attack else ()):
            data[site] = self.poisoning.poisoned(data[site], attack, rank, seed)  # type: ignore[arg-type]
        tamper = self._tampering(attack, cell.attackers, seed) if attack else None
        guard = self.guard(cell.repeat) if cell.defense == "fltom" else None
        state, history, outcome = self.first, [], Outcome()
        for round in range(1, self.rounds + 1):
            if not is_finite(state, self.first):  # an attack has wrecked it for good, and `train` might raise
                after_round()
                continue
            starts = {site: guard.state_for(site, state) if guard else state for site in data}
            uploads = {site: self.trained(starts[site], data[site], cell.repeat, round, str(site)) for site in data}
            if tamper:
                uploads |= tamper(round, starts[cell.attackers[0]], uploads)
            if guard:
                second = guard.second_camp
                verdicts = guard.screen(state, uploads, sizes=self.sizes, weights=self.sizes)
                state = guard.aggregate(state, uploads, verdicts)
                history.append(_for_the_honest(verdicts, second, cell.attackers))
                outcome.scores.append([verdict.score for verdict in verdicts.values()])
                outcome.split_rounds += guard.split
            else:
                state = self._mean(state, uploads)
            after_round()
        outcome.dropped = [sum(not own[site] for own in history) for site in self.sites]
        self._score(
            outcome, {site: guard.state_for(site, state) if guard else state for site in self.sites}, state, cell
        )
        return outcome

    def _mean(self, state: State, uploads: Mapping[Hashable, State]) -> State:
        """FedAvg's."""
        return Admitted(self.model, state, uploads, dict.fromkeys(uploads, ADMITTED)).plain_mean(self.sizes)

    def _score(self, outcome: Outcome, states: Mapping[Hashable, State], first_camps: State, cell: Cell) -> None:
        honest = [state for site, state in states.items() if site not in cell.attackers]
        in_first = Counter(state is first_camps for state in honest).most_common(1)[0][0]
        usual = next(state for state in honest if (state is first_camps) == in_first)
        pooled = Data.joined(list(self.tests.values()))
        outcome.score = self.scored(usual, pooled)
        outcome.at_sites = [self.scored(states[site], self.tests[site]) for site in self.sites]
        for name, attack in self.attacks.items():
            if isinstance(attack, Backdoor) and cell.attackers and cell.attack in ("", name):
                outcome.success[name] = self._success(usual, self.poisoning.triggered(pooled, attack), attack.target)

    @torch.no_grad()
    def _success(self, state: State, stamped: Data, target: int) -> float:
        rows = torch.arange(len(stamped.targets))
        answers = Answers(
            self.found, self._loaded(self.first).eval(), placed(self.found.proxy, rows[:2] * 0, self.model)
        )
        model = self._loaded(state)
        given = [answers.of(model, placed(stamped.inputs, part, model))[:, 0].argmax(1) for part in rows.split(64)]
        return float((torch.cat(given) == target).float().mean())

    def _tampering(
        self, attack: Attack, attackers: Sequence[Hashable], seed: int
    ) -> Callable[[int, State, Mapping[Hashable, State]], dict[Hashable, State]]:
        """Gives the function that turns a round's uploads into what the attackers send."""
        task, names, replica = self.poisoning.task, list(self.sites), Replica(self.model, frugal=True)
        shards, rows = list(map(self.poisoning.samples, self.sites.values())), list(map(names.index, attackers))
        adversary = Adversary(
            attack,
            malicious=1,
            schedule=Schedule(),
            clients=range(len(names)),
            task=task,
            seed=seed,
            shards=shards,
            named=rows,
        )
        server = Server(
            task, replica, _ASSUMED, first_tensor(self.found.proxy), shards[0][:0], self.rounds, seed, len(names)
        )
        replica.focus(self.first, layout := Layout.of_part(replica.model, self.first))

        def tamper(round: int, start: State, uploads: Mapping[Hashable, State]) -> dict[Hashable, State]:
            broadcast = layout.flatten(start)
            parameters, buffers, counters = map(torch.stack, zip(*map(layout.flatten, uploads.values()), strict=True))
            ids, samples = torch.arange(len(names)), torch.tensor(list(self.sizes.values()))
            sent = Uploads(ids, parameters - broadcast.parameters, buffers, counters, samples, torch.zeros(len(names)))
            adversary.tamper(View(round, broadcast, sent, len(rows), server))
            return {names[row]: layout.views(sent.weights(row, broadcast)) for row in rows}

        return tamper


def _for_the_honest(
    verdicts: Mapping[Hashable, Verdict], second_camp: frozenset[str], attackers: Sequence[Hashable]
) -> dict[Hashable, bool]:
    """Whether each site had a part in the model of the camp that holds most honest sites."""
    honest = [site for site in verdicts if site not in attackers]
    if 2 * sum(str(site) in second_camp for site in honest) > len(honest):
        return {site: str(site) in second_camp and not verdict.flagged for site, verdict in verdicts.items()}
    return {site: verdict.admitted for site, verdict in verdicts.items()}


def federated_part(model: nn.Module) -> tuple[nn.Module, dict[str, Tensor]]:
    """A copy of the model to work in, and its state dict without the frozen parameters."""
    frozen = frozen_parameters(model)
    state = {name: tensor.detach().clone() for name, tensor in model.state_dict().items() if name not in frozen}
    return copy_of(model), state
