"""From a round's flat uploads and beliefs to verdicts: the reasoner, and the checks of what beliefs cannot see."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from fltom.belief.definition import LIMIT, is_forged
from fltom.belief.probes import Probe
from fltom.core.intention import CLASSES, Intention, Verdict
from fltom.core.layout import Layout, Weights
from fltom.core.rules.geometry import finite_rows, norms
from fltom.filter.distances import objections
from fltom.filter.duplicates import duplicate_groups
from fltom.filter.labels import Fit, Ranking
from fltom.filter.record import RecordedInputs, RoundRecord
from fltom.filter.standing import CALM, debts, log_odds, shifts
from fltom.filter.trail import Signs, Trail
from fltom.filter.triggers import triggered
from fltom.reasoner.inputs import reasoner_inputs
from fltom.reasoner.memory import Memory
from fltom.reasoner.network import THRESHOLD, Reasoner
from fltom.reasoner.update_features import update_features

CONTRARY = 1.5  # log odds from which an update is taken for a reversed one, and not for one from poisoned data
WAIT = 15  # rounds, at most, in which only those whom the labels favour are admitted
_NEW = "it is new, and may be a client that was caught: it has yet to earn its way in"
_EARLY = "the labels favour other clients, and the model has yet to learn them"
_ALIKE = "it follows the labels no better than the many clients that poison their data"
_IN_WORDS = {
    Intention.BYZANTINE: "Byzantine poisoning",
    Intention.BELIEF: "belief poisoning",
    Intention.DATA: "data poisoning",
    Intention.BLEND: "a blend of poisoned weights and a forged claim",
}


@dataclass(frozen=True)
class Submissions:
    """What each client sent, row by row; by row any fault that is already known; and any fit to the server's labels."""

    clients: Sequence[str]
    updates: Tensor
    buffers: Tensor
    verified: Tensor
    claims: Tensor
    changes: Tensor
    faults: Mapping[int, str] = field(default_factory=dict)
    fit: Fit | None = None


class Judge:
    """Holds the reasoner and its memory of the clients."""

    def __init__(self, reasoner: Reasoner, *, triggers: bool = True) -> None:
        self.reasoner, self.triggers = reasoner, triggers
        self._intentions = CLASSES[reasoner.classes]
        self._poisoner = Intention.DATA if Intention.DATA in self._intentions else Intention.MALICIOUS
        self.memory, self.trail, self.ranking, self.threshold = Memory(), Trail(), Ranking(), THRESHOLD
        self.record: RoundRecord | None = None  # the last round's

    def verdicts(
        self, round: int, layout: Layout, broadcast: Weights, probe: Probe, sent: Submissions
    ) -> list[Verdict]:
        self.memory.forget(round)
        verdicts, self.record = self._malformed(broadcast, sent), RoundRecord(round, {}, {}, None)
        # In a fixed order, so that not even rounding depends on who arrived first.
        rows = sorted(set(range(len(sent.clients))) - set(verdicts), key=lambda row: sent.clients[row])
        if rows:
            device = sent.updates.device.type
            with torch.no_grad(), torch.autocast(device, enabled=False), torch.autocast("cpu", enabled=False):
                verdicts |= self._weigh(round, layout, broadcast, probe, sent, rows)
        self.record.verdicts.update({client: verdicts[row] for row, client in enumerate(sent.clients)})
        return list(self.record.verdicts.values())

    def state_dict(self) -> dict[str, Any]:
        return self.memory.state_dict() | self.trail.state_dict() | self.ranking.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        for part in (self.memory, self.trail, self.ranking):
            part.load_state_dict(state)

    def _malformed(self, broadcast: Weights, sent: Submissions) -> dict[int, Verdict]:
        moves = torch.where(sent.buffers == broadcast.buffers, 0, sent.buffers - broadcast.buffers)
        verdicts = {row: Verdict.rejection(fault, self._intentions[1]) for row, fault in sent.faults.items()}
        sound_claims = finite_rows(sent.claims.flatten(1)).tolist()
        for row, finite in enumerate((finite_rows(sent.updates) & finite_rows(moves)).tolist()):
            if not finite:
                verdicts[row] = Verdict.rejection("its upload is not finite", self._intentions[1])
            elif not sound_claims[row]:
                verdicts[row] = Verdict.rejection("its claim is not finite")
        return verdicts

    def _weigh(
        self, round: int, layout: Layout, broadcast: Weights, probe: Probe, sent: Submissions, rows: list[int]
    ) -> dict[int, Verdict]:
        """The reasoner sees one of each set of duplicates, as if it were alone. The others are rejected."""
        groups = [self._most_trusted_first(round, sent, group) for group in duplicate_groups(sent.updates, rows)]
        firsts, lengths = [group[0] for group in groups], norms(sent.updates)
        names, favoured = [sent.clients[row] for row in firsts], list(range(len(firsts)))
        others: list[list[int]] = []
        needed: list[int] = []
        if sent.fit is not None:
            suspicions = torch.tensor([self.memory.suspicion(name, round) for name in names])
            favoured, others = self.ranking.panels(round, names, sent.fit.clients[firsts], suspicions)
            needed = self.ranking.best(round, names, sent.fit.holders[:, firsts])
        seatings = [favoured + panel for panel in reversed(others or [[]])]
        states = self._hear(round, broadcast, probe, sent, lengths, firsts, seatings)
        owed = debts(self.memory, names, round)
        signs = self.trail.follow(round, names, sent.updates, firsts, broadcast.parameters, owed == 0)
        verdicts = dict(zip(firsts, self._reason(round, names, states, signs, owed), strict=True))
        # To a model that lacks a class, all who hold it look like label attackers, so it would never learn that class.
        spared = [firsts[at] for at in needed if verdicts[firsts[at]].intention == self._poisoner]
        verdicts |= dict.fromkeys(spared, Verdict(True, Intention.BENIGN, self.threshold))
        verdicts |= self._overruled(layout, broadcast, sent, lengths, verdicts)
        for (first, *copies), state in zip(groups, states.split(1), strict=True):
            reason = f"its upload is a duplicate of that of client {sent.clients[first]}"
            verdicts |= dict.fromkeys(copies, Verdict.rejection(reason, self._intentions[1]))
            for row in (first, *copies):
                self.memory.remember(sent.clients[row], round, state, verdicts[row].score)
        if sent.fit is not None:
            held = self._held_back(round, names, [verdicts[row] for row in firsts], favoured + needed, sent.fit.settled)
            verdicts |= {firsts[at]: verdict for at, verdict in held.items()}
        return verdicts

    def _overruled(
        self, layout: Layout, broadcast: Weights, sent: Submissions, lengths: Tensor, verdicts: dict[int, Verdict]
    ) -> dict[int, Verdict]:
        """The rejections for what beliefs cannot see: weights far from the cohort's, and triggers."""
        # A majority of suspects is no standard: beside random parameters, every honest update looks like a trigger.
        cleared = [row for row, verdict in verdicts.items() if verdict.admitted]
        cohort = cleared if 0 < 2 * len(cleared) <= len(verdicts) else list(verdicts)
        far = objections(layout, broadcast, lengths, sent.buffers, sent.verified, cohort)
        stamped = triggered(layout, sent.updates, cohort) if self.triggers else {}
        found = {}
        for row, verdict in verdicts.items():
            if verdict.admitted and row in far:
                found[row] = Verdict.rejection(far[row], self._intentions[1])
            elif row in stamped and verdict.intention in (Intention.BENIGN, self._poisoner):
                found[row] = Verdict.rejection(stamped[row], self._poisoner)
        return found

    def _held_back(
        self, round: int, clients: list[str], verdicts: list[Verdict], favoured: list[int], settled: bool
    ) -> dict[int, Verdict]:
        """The admitted clients whom the labels keep out. It does not go on their records."""
        alike = self.ranking.among(round, clients, torch.tensor([it.intention == self._poisoner for it in verdicts]))
        doubted = [at for at, verdict in enumerate(verdicts) if verdict.admitted and at not in favoured]
        early = dict.fromkeys(doubted, Verdict.rejection(_EARLY)) if round <= WAIT and not settled else {}
        return early | {at: Verdict.rejection(_ALIKE, self._poisoner) for at in doubted if alike[at]}

    def _hear(
        self,
        round: int,
        broadcast: Weights,
        probe: Probe,
        sent: Submissions,
        lengths: Tensor,
        rows: list[int],
        seatings: list[list[int]],
    ) -> Tensor:
        """Each row's state, from the last panel that it sits on. What the reasoner read becomes the `record`."""
        verified, certainty = sent.verified[rows], probe.global_belief.cpu()
        claims = sent.claims[rows].clamp(-1e3 * LIMIT, 1e3 * LIMIT)
        states, features, logits = torch.empty(len(rows), self.reasoner.width), [], probe.broadcast_logits
        for panel in seatings:
            cohort = [rows[seat] for seat in panel]
            features.append(update_features(sent.updates, lengths, broadcast.parameters, sent.changes, logits, cohort))
            inputs = reasoner_inputs(verified[None, panel], claims[None, panel], certainty[None], features[-1][None])
            states[panel] = self.reasoner.encode(inputs)
        names = [sent.clients[row] for row in rows]
        seats = torch.tensor([(number, seat) for number, panel in enumerate(seatings) for seat in panel])
        pasts = torch.cat([states[:0], *(self.memory.past(name, round) for name in names)])
        answers = *probe.places(), *probe.likeliest(sent.changes[rows])
        recorded = RecordedInputs(verified, claims, certainty, seats, torch.cat(features), pasts, *answers)
        self.record = RoundRecord(round, {}, {name: self.memory.history(name, round) for name in names}, recorded)
        return states

    def _most_trusted_first(self, round: int, sent: Submissions, group: list[int]) -> list[int]:
        """Of a set of duplicates, the one to keep has a truthful claim and the cleanest record."""

        def doubt(row: int) -> tuple[bool, float]:
            return is_forged(sent.claims[row], sent.verified[row]), self.memory.suspicion(sent.clients[row], round)

        return sorted(group, key=doubt) if len(group) > 1 else group

    def _reason(self, round: int, clients: list[str], states: Tensor, signs: Signs, owed: Tensor) -> list[Verdict]:
        """The verdicts that these states give with the clients' histories, trails and debts."""
        probabilities = self.reasoner.classify(*self.memory.recall(clients, round, states))
        odds, attacks = log_odds(probabilities) - signs.credit, probabilities[:, 1:].argmax(1)
        # Other attacks are plain without it, and no reason to doubt a client with rare classes.
        poisoners = (attacks == self._intentions.index(self._poisoner) - 1) & (signs.contrary < CONTRARY)
        shift = shifts(poisoners & (odds + owed.clamp_max(1) > 0))
        beyond = (CALM + signs.opposed - shift).clamp_min(0)  # added up, the two would drop small honest clients
        running = torch.stack([odds + shift, beyond, signs.contrary, signs.steering, owed], 1).cumsum(1).sigmoid()
        verdicts = []
        for client, scores, attack in zip(clients, running.tolist(), attacks.tolist(), strict=True):
            if scores[-1] <= self.threshold:
                verdicts.append(Verdict(True, Intention.BENIGN, scores[-1], ""))
                continue
            intention, new = self._intentions[1 + attack], self.memory.last_score(client, round) is None
            grounds = [
                (intention, f"its intention is {_IN_WORDS.get(intention, intention)}"),
                (intention, "its updates pull against what the model has learned from the others"),
                (self._intentions[1], "its updates do not respond to the model as the cohort's do"),
                (intention, "it steers the model where the cohort does not"),
                (intention, _NEW if new else "it was caught in an earlier round, and has yet to earn its way back"),
            ]
            intention, reason = grounds[sum(score <= self.threshold for score in scores)]  # the scores only rise
            verdicts.append(Verdict(False, intention, scores[-1], reason))
        return verdicts
