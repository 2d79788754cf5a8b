"""From a round's features to verdicts, by way of the reasoner."""

from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from fltom.belief.definition import is_forged
from fltom.core.intention import ADMITTED, CLASSES, Intention, Verdict
from fltom.core.rules.geometry import finite_rows
from fltom.filter import bounds
from fltom.filter.distances import far_buffers, far_parameters
from fltom.filter.duplicates import duplicate_groups
from fltom.filter.evidence import with_evidence
from fltom.filter.features import Features
from fltom.filter.intake import shortened
from fltom.filter.reading import by_row, groups_of, read, recorded
from fltom.filter.record import RoundRecord
from fltom.filter.small_cohorts import FEWEST, StepCheck
from fltom.reasoner.features.running import RunningMeans
from fltom.reasoner.memory import Memory
from fltom.reasoner.network import THRESHOLD, Reasoner, attack_odds, conclude

SPLIT = 1 / 3  # of a cohort. Were as many label attackers all to agree, a few more would make them the majority
_UNCHANGED = "it returns the parameters unchanged"
_UNCONFIRMED = "it disagrees with the model or its only peer, and too few clients take part to tell who is right"
_IN_A_CAMP = "it is in one of two camps, and either may be right"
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
        self._byzantine = self._intentions[1]
        self._poisoner = Intention.DATA if Intention.DATA in self._intentions else Intention.MALICIOUS

    def state_dict(self, clients: Iterable[str] | None = None) -> dict[str, Any]:
        """With the histories of everyone, or of these clients."""
        return self.memory.state_dict(clients) | self.means.state_dict() | self._steps.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        for part in (self.memory, self.means, self._steps):
            part.load_state_dict(state)

    @torch.no_grad()
    def score(self, round: int, found: Features, trusted: Container[str]) -> RoundRecord:
        self.memory.forget(round)
        self.standings = {}
        verdicts, record = self._not_finite(found), RoundRecord(round, {}, {}, None)
        # In a fixed order, so that not even rounding depends on who arrived first.
        rows = sorted(set(range(len(found.names))) - set(verdicts), key=found.names.__getitem__)
        moved, device = (found.measures.lengths > 0).tolist(), found.batch.buffers.device
        with torch.autocast(device.type, enabled=False), torch.autocast("cpu", enabled=False):
            # An unchanged model is no standard for the others, and gives the reasoner nothing to read.
            if trained := [row for row in rows if moved[row]]:
                verdicts |= {row: Verdict.left_out(_UNCHANGED) for row in rows if not moved[row]}
                scored, record = self._reason(round, found, trained, trusted)
                verdicts |= scored
            else:
                verdicts |= dict.fromkeys(rows, ADMITTED)
            suspects = [row for row in rows if verdicts[row].reason or self._is_suspect(found.names[row])]
            verdicts |= self._steps.revised(round, found, {row: verdicts[row] for row in rows}, suspects)
        named = {name: verdicts[row] for row, name in enumerate(found.names)}
        return replace(record, verdicts=named, threshold=self.threshold)

    def _is_suspect(self, name: str) -> bool:
        return name in self.standings and self.standings[name].suspicion > 0

    def _reason(
        self, round: int, found: Features, rows: list[int], trusted: Container[str]
    ) -> tuple[dict[int, Verdict], RoundRecord]:
        """The reasoner reads one of each set of duplicates, as if it were alone. The others are left out."""
        sets = duplicate_groups(found.batch.updates, rows, found.measures.evenly)
        odd = self._odd_copies(found, sets, rows)

        def doubt(row: int) -> tuple[bool, bool, float]:
            return row in odd, found.names[row] not in trusted, self.memory.suspicion(found.names[row], round)

        for own in (it for it in sets if len(it) > 1):  # the one to keep has no fault of its own, and the best history
            own.sort(key=doubt)
        rows, readings = [it[0] for it in sets], []
        histories = {found.names[row]: self.memory.history(found.names[row], round) for row in rows}
        for group in groups_of(found, rows, trusted):
            names = [found.names[row] for row in group]
            means, pasts = (
                self.means.begin(round, names, found.probes.classes.cpu()),
                [self.memory.past(it, round) for it in names],
            )
            readings.append(read(self.reasoner, found, group, trusted, means, pasts))
        self.means.keep(*(it.means for it in readings))
        logits = by_row(readings, rows, [it.logits for it in readings])
        scores, conclusions = attack_odds(logits).sigmoid().tolist(), conclude(logits, self.threshold).tolist()
        scored = {
            row: ADMITTED if name in trusted else _verdict(self._intentions[conclusion], score)
            for row, name, score, conclusion in zip(rows, histories, scores, conclusions, strict=True)
        }
        anchored = found.labelled is not None or any(it in trusted for it in histories)
        poisoners = float(logits.double().softmax(1)[:, self._intentions.index(self._poisoner)].mean())
        self.split = not anchored and len(rows) > 1 and poisoners > SPLIT
        overruled = self._overruled(found, scored, trusted) if len(rows) >= FEWEST else {}
        scored |= self._in_doubt(found, scored, anchored) | overruled
        for reading in readings:
            scored |= with_evidence(self.reasoner, reading, scored, found.probes, self._class_names)
        states = by_row(readings, rows, [it.states for it in readings])
        record = RoundRecord(round, {}, histories, recorded(found, rows, readings))
        lengths = self._set_standings(round, found, scored)
        return self._remember(round, found, sets, states, scored, odd, lengths) | scored, record

    def _set_standings(self, round: int, found: Features, scored: dict[int, Verdict]) -> list[float]:
        """Note what its record allows each admitted client, and return each row's length in median lengths."""
        admitted = [row for row, verdict in scored.items() if verdict.admitted]
        cohort = admitted or list(scored)
        agreements = bounds.agreements(found.measures.samples, cohort)
        for row in admitted:
            name, verdict = found.names[row], scored[row]
            if not verdict.reason:  # or it is admitted as nothing says whose labels are right, whatever its score
                record = self.memory.conduct(name, round)
                self.standings[name] = bounds.standing(
                    verdict.score, float(agreements[row]), record, self.threshold, self._clip
                )
        return (found.measures.lengths / found.measures.lengths[cohort].median()).tolist()

    def _overruled(self, found: Features, verdicts: dict[int, Verdict], trusted: Container[str]) -> dict[int, Verdict]:
        """The rejections by the hard bound on length."""
        # A majority of suspects is no standard: beside it, an honest update may be the one that is far.
        cleared = [row for row, verdict in verdicts.items() if verdict.admitted]
        cohort = cleared if 0 < 2 * len(cleared) <= len(verdicts) else list(verdicts)
        far = far_parameters(found.measures.lengths, cohort) | far_buffers(found.buffers, cohort)
        changed = {}
        for row, verdict in verdicts.items():
            if found.names[row] in trusted:
                continue
            if not verdict.flagged and row in far:
                changed[row] = Verdict(False, self._byzantine, 1.0, "it is beyond the hard bound", (far[row],))
            elif row in far and self.split and self._both_camps:
                changed[row] = verdict
        return changed

    def _in_doubt(self, found: Features, verdicts: dict[int, Verdict], anchored: bool) -> dict[int, Verdict]:
        """The suspects who are admitted, as nothing says whose labels are right. `StepCheck` has the last word."""
        few = len(verdicts) < FEWEST
        doubted = [self._poisoner] * ((few and not anchored) or (self.split and self._both_camps))
        doubted += [self._byzantine] * (len(verdicts) == 1)
        return {
            row: Verdict(True, Intention.BENIGN, verdict.score, _UNCONFIRMED if few else _IN_A_CAMP)
            for row, verdict in verdicts.items()
            # A reasoner with two classes does not tell a forged claim from the rest.
            if verdict.intention in doubted and not is_forged(found.claims[row], found.verified[row])
        }

    def _not_finite(self, found: Features) -> dict[int, Verdict]:
        broadcast, sent = found.batch.broadcast, found.batch
        moves = torch.where(sent.buffers == broadcast.buffers, 0, sent.buffers - broadcast.buffers)
        verdicts = {row: Verdict.rejection(shortened(fault), self._byzantine) for row, fault in found.faults.items()}
        sound_claims = finite_rows(found.claims.flatten(1)).tolist()
        for row, finite in enumerate((found.measures.finite & finite_rows(moves).cpu()).tolist()):
            if not finite:
                verdicts[row] = Verdict.rejection("its upload is not finite", self._byzantine)
            elif not sound_claims[row]:
                verdicts[row] = Verdict.rejection("its claim is not finite")
        return verdicts

    def _odd_copies(self, found: Features, sets: list[list[int]], rows: list[int]) -> dict[int, str]:
        """Duplicates share their parameters, and not their claims or buffers: by row, what is wrong with those."""
        if not (copies := [row for own in sets if len(own) > 1 for row in own]):
            return {}
        forged = [row for row in copies if is_forged(found.claims[row], found.verified[row])]
        far = {row: it.text for row, it in far_buffers(found.buffers, rows).items()}
        return far | dict.fromkeys(forged, "its claim is not what its weights give")

    def _remember(
        self,
        round: int,
        found: Features,
        sets: list[list[int]],
        states: Tensor,
        scored: dict[int, Verdict],
        odd: dict[int, str],
        lengths: list[float],
    ) -> dict[int, Verdict]:
        """Add the round to the histories, and return the verdicts on the duplicates."""
        verdicts: dict[int, Verdict] = {}
        for (first, *copies), state in zip(sets, states.split(1), strict=True):
            kept = scored[first]
            self.memory.remember(found.names[first], round, state, kept.score, lengths[first])
            reason = f"its upload is a duplicate of that of client {found.names[first]}"
            for row in copies:
                # It may be the one that was copied, so it is blamed only for what it sent. A copy mends no history.
                last = self.memory.last_score(found.names[row], round)
                score = max(kept.score, 0.5 if last is None else last)
                if row in odd:
                    verdicts[row], score = Verdict.rejection(f"{reason}, and {odd[row]}", self._byzantine), 1.0
                else:
                    verdicts[row] = Verdict(False, kept.intention, kept.score, reason, kept.evidence)
                self.memory.remember(found.names[row], round, state, score, lengths[row])
        return verdicts
