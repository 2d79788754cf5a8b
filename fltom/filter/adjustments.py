"""The hand-set stages between the network's probabilities and the verdicts. `docs/method.md` gives their reasons."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fltom.core.intention import CLASSES, Intention, Verdict
from fltom.filter.distances import objections
from fltom.filter.features import Features
from fltom.filter.labels import Ranking
from fltom.filter.standing import CALM, debts, log_odds, shifts
from fltom.filter.trail import Signs, Trail, columns
from fltom.filter.triggers import triggered
from fltom.reasoner.memory import MOST_CLIENTS, Memory
from fltom.reasoner.network import THRESHOLD

CONTRARY = 1.5  # log odds from which an update is taken for a reversed one, and not for one from poisoned data
WAIT = 15  # rounds, at most, in which only those whom the labels favour are admitted
_NEW = "it is new, and waits a few rounds while another client is being rejected"
_EARLY = "it waits while the model learns from the clients whom the labels favour"
_ALIKE = "it waits while many clients poison their data, as it follows the labels no better than they"
_IN_WORDS = {
    Intention.BYZANTINE: "Byzantine poisoning",
    Intention.BELIEF: "belief poisoning",
    Intention.DATA: "data poisoning",
    Intention.BLEND: "a blend of poisoned weights and a forged claim",
}


class Grouping(NamedTuple):
    """Positions among the uploads that the network reads.

    Attributes:
        groups: Those that it reads together: without labels, all at once.
        favoured: Those whom the labels favour, who are in every group.
        needed: Those who hold a class that the model lacks.
    """

    groups: list[list[int]]
    favoured: list[int]
    needed: list[int]


class Adjustments:
    """Its methods take the rows of `Features` that the network reads."""

    def __init__(self, classes: int, memory: Memory, *, triggers: bool) -> None:
        self._intentions, self._memory, self._triggers = CLASSES[classes], memory, triggers
        self._poisoner = Intention.DATA if Intention.DATA in self._intentions else Intention.MALICIOUS
        self.trail, self.ranking, self.threshold = Trail(), Ranking(), THRESHOLD
        self._newcomers: dict[str, bool] = {}  # who owe only what they inherited

    def state_dict(self) -> dict[str, Any]:
        return self.trail.state_dict() | self.ranking.state_dict() | {"newcomers": list(self._newcomers)}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.trail.load_state_dict(state)
        self.ranking.load_state_dict(state)
        self._newcomers = dict.fromkeys(state.get("newcomers", [])[-MOST_CLIENTS:], True)

    def grouping(self, round: int, found: Features, rows: list[int]) -> Grouping:
        if found.fit is None:
            return Grouping([list(range(len(rows)))], [], [])
        names = [found.names[row] for row in rows]
        suspicions = torch.tensor([self._memory.suspicion(name, round) for name in names])
        favoured, others = self.ranking.panels(round, names, found.fit.clients[rows], suspicions)
        needed = self.ranking.best(round, names, found.fit.holders[:, rows])
        return Grouping([favoured + group for group in reversed(others or [[]])], favoured, needed)

    def verdicts(
        self, round: int, found: Features, rows: list[int], grouping: Grouping, probabilities: Tensor
    ) -> dict[int, Verdict]:
        """By row. They go into the clients' histories."""
        names, batch = [found.names[row] for row in rows], found.batch
        owed = debts(self._memory, names, round)
        samples, weights = batch.sampled(columns)
        signs = self.trail.follow(round, names, samples[rows], weights, owed == 0)
        verdicts = dict(zip(rows, self._shifted(round, names, probabilities, signs, owed), strict=True))
        # To a model that lacks a class, all who hold it look like label attackers, so it would never learn that class.
        spared = [rows[at] for at in grouping.needed if verdicts[rows[at]].intention == self._poisoner]
        verdicts |= dict.fromkeys(spared, Verdict(True, Intention.BENIGN, self.threshold))
        return verdicts | self._overruled(found, verdicts)

    def held_back(
        self, round: int, found: Features, grouping: Grouping, verdicts: dict[int, Verdict]
    ) -> dict[int, Verdict]:
        """The admitted clients whom the labels keep out. It does not go into their histories."""
        if found.fit is None:
            return {}
        rows, poisoners = list(verdicts), torch.tensor([it.intention == self._poisoner for it in verdicts.values()])
        alike = self.ranking.among(round, [found.names[row] for row in rows], poisoners)
        spared = grouping.favoured + grouping.needed
        doubted = {row: at for at, row in enumerate(rows) if verdicts[row].admitted and at not in spared}
        assert self.ranking.first is not None
        early = round - self.ranking.first < WAIT and not found.fit.settled
        reasons = {row: _ALIKE if alike[at] else _EARLY for row, at in doubted.items() if alike[at] or early}
        return {row: Verdict.left_out(reason, verdicts[row].score) for row, reason in reasons.items()}

    def _overruled(self, found: Features, verdicts: dict[int, Verdict]) -> dict[int, Verdict]:
        """The rejections for what beliefs cannot see: weights far from the cohort's, and triggers."""
        # A majority of suspects is no standard: beside random parameters, every honest update looks like a trigger.
        cleared = [row for row, verdict in verdicts.items() if verdict.admitted]
        cohort = cleared if 0 < 2 * len(cleared) <= len(verdicts) else list(verdicts)
        far = objections(found.batch, found.lengths, found.verified, cohort)
        stamped = triggered(found.stem, found.batch.sent.parameters, cohort) if self._triggers else {}
        changed = {}
        for row, verdict in verdicts.items():
            if not verdict.flagged and row in far:
                changed[row] = Verdict.rejection(far[row], self._intentions[1])
            elif row in stamped and verdict.intention in (Intention.BENIGN, self._poisoner):
                changed[row] = Verdict.rejection(stamped[row], self._poisoner)
        return changed

    def _shifted(
        self, round: int, clients: list[str], probabilities: Tensor, signs: Signs, owed: Tensor
    ) -> list[Verdict]:
        """The verdicts that the network's probabilities give with the clients' trails and debts."""
        odds, attacks = log_odds(probabilities) - signs.credit, probabilities[:, 1:].argmax(1)
        # Other attacks are plain without it, and no reason to doubt a client with rare classes.
        poisoners = (attacks == self._intentions.index(self._poisoner) - 1) & (signs.contrary < CONTRARY)
        shift = shifts(poisoners & (odds + owed.clamp_max(1) > 0))
        beyond = (CALM + signs.opposed - shift).clamp_min(0)  # added up, the two would drop small honest clients
        running = torch.stack([odds + shift, beyond, signs.contrary, signs.steering, owed], 1).cumsum(1).sigmoid()
        verdicts = []
        for client, scores, attack in zip(clients, running.tolist(), attacks.tolist(), strict=True):
            new = self._newcomers.pop(client, False) or self._memory.last_score(client, round) is None
            if scores[-1] <= self.threshold:
                verdicts.append(Verdict(True, Intention.BENIGN, scores[-1], ""))
                continue
            if new and scores[-2] <= self.threshold:
                self._newcomers[client] = True
                verdicts.append(Verdict.left_out(_NEW, scores[-1]))
                continue
            intention = self._intentions[1 + attack]
            grounds = [
                (intention, f"its intention is {_IN_WORDS.get(intention, intention)}"),
                (intention, "its updates pull against what the model has learned from the others"),
                (self._intentions[1], "its updates do not respond to the model as the cohort's do"),
                (intention, "it steers the model where the cohort does not"),
                (intention, "it was caught in an earlier round, and has yet to earn its way back"),
            ]
            intention, reason = grounds[sum(score <= self.threshold for score in scores)]  # the scores only rise
            verdicts.append(Verdict(False, intention, scores[-1], reason))
        return verdicts
