"""From a round's features to verdicts, by way of the reasoner and the rules around it."""

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from typing import Any

import torch

from fltom.core.intention import CLASSES, Intention, Verdict
from fltom.filter import bounds, rules
from fltom.filter.distances import far_buffers
from fltom.filter.duplicates import BELIEF_TOLERANCE, duplicate_groups
from fltom.filter.evidence import with_evidence
from fltom.filter.features import Features
from fltom.filter.reading import by_row, groups_of, read, recorded
from fltom.filter.record import RoundRecord
from fltom.filter.rules import Screening, Verdicts
from fltom.filter.small_cohorts import StepCheck
from fltom.reasoner.features.running import RunningMeans
from fltom.reasoner.memory import Memory
from fltom.reasoner.network import THRESHOLD, Reasoner, attack_odds, conclude

SPLIT = 1 / 3  # of a cohort. Were as many label attackers all to agree, a few more would make them the majority
_IN_WORDS = {
    Intention.BYZANTINE: "Byzantine poisoning",
    Intention.BELIEF: "belief poisoning",
    Intention.DATA: "data poisoning",
    Intention.BLEND: "a blend of poisoned weights and a forged claim",
    Intention.MALICIOUS: "an attack",
}


def _verdict(intention: Intention, score: float) -> Verdict:
    honest = intention == Intention.BENIGN
    return Verdict(honest, intention, score, "" if honest else f"it looks like {_IN_WORDS[intention]}")


class Scorer:
    """Holds the reasoner and its memory of the clients.

    Attributes:
        split: Whether the last round's cohort had two camps that label differently, and no anchor.
        standings: By name, those of the clients whom the reasoner cleared in that round.
    """

    def __init__(self, reasoner: Reasoner, *, clip: float, both_camps: bool, class_names: Sequence[str]) -> None:
        self.standings: dict[str, bounds.Standing] = {}
        self._clip = clip
        self.reasoner, self.threshold, self.split = reasoner, THRESHOLD, False
        self._both_camps, self._class_names = both_camps, class_names
        self.memory, self.means, self._steps = Memory(), RunningMeans(), StepCheck()
        self._intentions = CLASSES[reasoner.classes]
        self.poisoner = Intention.DATA if Intention.DATA in self._intentions else Intention.MALICIOUS

    def forget(self, name: str) -> None:
        if name in self.memory:
            self.memory.drop(name)
        self.means.forget(name)

    def restart(self, strangers: Iterable[str] = ()) -> None:
        """The model has new weights. Each client keeps its scores and its bound, and is otherwise read afresh.

        The `strangers` keep nothing.
        """
        for name in strangers:
            self.forget(name)
        state = self.memory.state_dict()
        self.memory.load_state_dict(state | {"states": torch.full_like(state["states"], torch.nan)})
        self.means.load_state_dict(RunningMeans().state_dict())
        self._steps = StepCheck()

    def state_dict(self, clients: Iterable[str] | None = None) -> dict[str, Any]:
        """With the histories of everyone, or of these clients."""
        return self.memory.state_dict(clients) | self.means.state_dict() | self._steps.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        for part in (self.memory, self.means, self._steps):
            part.load_state_dict(state)

    @torch.no_grad()
    def score(self, round: int, found: Features, trusted: Container[str]) -> RoundRecord:
        """Apply the rules in their order. A later rule's verdict stands over an earlier one's."""
        steps: list[Callable[[Screening], Verdicts | None]] = [
            rules.reject_broken,
            rules.leave_out_unchanged,
            self._find_copies,
            self._ask_reasoner,
            rules.admit_trusted,
            rules.reject_far,
            rules.admit_in_doubt,
            self._name_evidence,
            rules.leave_out_copies,
            self._remember,
            self._hold_back_drastic_steps,
        ]
        screening = self._begin(round, found, trusted)
        with torch.autocast(found.probes.classes.device.type, enabled=False), torch.autocast("cpu", enabled=False):
            for step in steps:
                screening.verdicts |= step(screening) or {}
        self.split = screening.split
        return RoundRecord(
            round=round,
            verdicts={name: screening.verdicts[row] for row, name in enumerate(found.names)},
            histories=screening.histories,
            recorded=recorded(found, screening.read, screening.readings) if screening.read else None,
            threshold=self.threshold,
        )

    def _begin(self, round: int, found: Features, trusted: Container[str]) -> Screening:
        self.memory.forget(round)
        self.standings = {}
        return Screening(
            round=round,
            found=found,
            trusted={row for row, name in enumerate(found.names) if name in trusted},
            byzantine=self._intentions[1],
            poisoner=self.poisoner,
            admits_both_camps=self._both_camps,
        )

    def _find_copies(self, screening: Screening) -> None:
        """The reasoner reads one of each set of duplicates: one with no fault of its own, and with the best history."""
        found, rows = screening.found, screening.open
        if not rows:
            return
        if found.weights:
            sets = duplicate_groups(found.weights.batch.updates, rows, found.weights.measures.evenly)
        else:
            sets = duplicate_groups(found.samples, rows, tolerance=BELIEF_TOLERANCE)
        if found.weights and len(sets) < len(rows):
            forged = [row for own in sets if len(own) > 1 for row in own if found.has_false_claim(row)]
            screening.odd_copies = {row: far.text for row, far in far_buffers(found.weights.buffers, rows).items()}
            screening.odd_copies |= dict.fromkeys(forged, "its claim is not what its weights give")

        def doubt(row: int) -> tuple[bool, bool, float]:
            suspicion = self.memory.suspicion(found.names[row], screening.round)
            return row in screening.odd_copies, row not in screening.trusted, suspicion

        for own in sets:
            original, *copies = sorted(own, key=doubt) if len(own) > 1 else own
            screening.copies[original] = copies

    def _ask_reasoner(self, screening: Screening) -> Verdicts:
        found, rows, readings = screening.found, screening.read, screening.readings
        if not rows:
            return {}
        screening.histories = {found.names[row]: self.memory.history(found.names[row], screening.round) for row in rows}
        for group in groups_of(rows, screening.trusted, found.probes.seed):
            names = [found.names[row] for row in group]
            means = self.means.begin(screening.round, names, found.probes.classes.cpu())
            pasts = [self.memory.past(name, screening.round) for name in names]
            readings.append(read(self.reasoner, group, found.observation(group, screening.trusted, means), pasts))
        self.means.keep(*(reading.seen.means for reading in readings))
        logits = by_row(readings, rows, [reading.logits for reading in readings])
        poisoners = float(logits.double().softmax(1)[:, self._intentions.index(screening.poisoner)].mean())
        screening.split = not screening.anchored and len(rows) > 1 and poisoners > SPLIT
        scores, conclusions = attack_odds(logits).sigmoid().tolist(), conclude(logits, self.threshold).tolist()
        return {
            row: _verdict(self._intentions[conclusion], score)
            for row, score, conclusion in zip(rows, scores, conclusions, strict=True)
        }

    def _name_evidence(self, screening: Screening) -> Verdicts:
        verdicts = {row: screening.verdicts[row] for row in screening.read}
        for reading in screening.readings:
            verdicts |= with_evidence(self.reasoner, reading, verdicts, screening.found, self._class_names)
        return verdicts

    def _remember(self, screening: Screening) -> None:
        """Note what its record allows each admitted client, and add the round to the histories."""
        found, round, rows, verdicts = screening.found, screening.round, screening.read, screening.verdicts
        if not rows:
            return
        admitted = [row for row in rows if verdicts[row].admitted]
        self._set_standings(screening, admitted)
        lengths = (found.lengths / found.lengths[admitted or rows].median()).tolist()
        states = by_row(screening.readings, rows, [reading.states for reading in screening.readings])
        for (original, copies), state in zip(screening.copies.items(), states.split(1), strict=True):
            self.memory.remember(found.names[original], round, state, verdicts[original].score, lengths[original])
            for row in copies:  # a copy mends no history
                last = self.memory.last_score(found.names[row], round)
                score = max(verdicts[row].score, 0.5 if last is None else last)
                self.memory.remember(found.names[row], round, state, score, lengths[row])

    def _set_standings(self, screening: Screening, admitted: list[int]) -> None:
        agreements = bounds.agreements(screening.found.samples, admitted).tolist()
        for row in admitted:
            name, verdict = screening.found.names[row], screening.verdicts[row]
            if not verdict.reason:  # or it is admitted as nothing says whose labels are right, whatever its score
                record = self.memory.conduct(name, screening.round)
                self.standings[name] = bounds.standing(
                    verdict.score, agreements[row], record, self.threshold, self._clip
                )

    def _hold_back_drastic_steps(self, screening: Screening) -> Verdicts:
        names, verdicts = screening.found.names, screening.verdicts
        doubted = {name for name, standing in self.standings.items() if standing.suspicion > 0}
        suspects = {row for row, verdict in verdicts.items() if verdict.reason or names[row] in doubted}
        return self._steps.revised(screening.round, screening.found, verdicts, suspects)
