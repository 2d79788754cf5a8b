"""From a round's features to verdicts, by way of the reasoner."""

from collections.abc import Container, Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from fltom.belief.definition import LIMIT, is_forged
from fltom.core.intention import ADMITTED, CLASSES, Intention, Verdict
from fltom.core.rules.geometry import finite_rows
from fltom.filter.distances import far_buffers, far_parameters
from fltom.filter.duplicates import duplicate_groups
from fltom.filter.features import Features
from fltom.filter.record import RecordedInputs, RoundRecord
from fltom.filter.small_cohorts import FEWEST, StepCheck
from fltom.filter.triggers import triggered
from fltom.reasoner.features import features_of
from fltom.reasoner.features.running import RunningMeans
from fltom.reasoner.inputs import reasoner_inputs
from fltom.reasoner.memory import Memory, with_pasts
from fltom.reasoner.network import THRESHOLD, Reasoner, attack_odds, conclude

_UNCHANGED = "it returns the parameters unchanged"
_UNCONFIRMED = "it disagrees with the model or its only peer, and too few clients take part to tell who is right"
_IN_WORDS = {
    Intention.BYZANTINE: "Byzantine poisoning",
    Intention.BELIEF: "belief poisoning",
    Intention.DATA: "data poisoning",
    Intention.BLEND: "a blend of poisoned weights and a forged claim",
}


def _verdict(intention: Intention, score: float) -> Verdict:
    honest = intention == Intention.BENIGN
    return Verdict(
        honest, intention, score, "" if honest else f"its intention is {_IN_WORDS.get(intention, intention)}"
    )


class Scorer:
    """Holds the reasoner and its memory of the clients."""

    def __init__(self, reasoner: Reasoner, *, triggers: bool) -> None:
        self.reasoner, self.threshold, self._triggers = reasoner, THRESHOLD, triggers
        self.memory, self.means, self._steps = Memory(), RunningMeans(), StepCheck()
        self._intentions = CLASSES[reasoner.classes]
        self._byzantine = self._intentions[1]
        self._poisoner = Intention.DATA if Intention.DATA in self._intentions else Intention.MALICIOUS

    def state_dict(self) -> dict[str, Any]:
        return self.memory.state_dict() | self.means.state_dict() | self._steps.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        for part in (self.memory, self.means, self._steps):
            part.load_state_dict(state)

    @torch.no_grad()
    def score(self, round: int, found: Features, trusted: Container[str]) -> RoundRecord:
        self.memory.forget(round)
        verdicts, record = self._not_finite(found), RoundRecord(round, {}, {}, None)
        # In a fixed order, so that not even rounding depends on who arrived first.
        rows = sorted(set(range(len(found.names))) - set(verdicts), key=found.names.__getitem__)
        moved = (found.lengths > 0).tolist()
        with torch.autocast(found.lengths.device.type, enabled=False), torch.autocast("cpu", enabled=False):
            # An unchanged model is no standard for the others, and gives the reasoner nothing to read.
            if trained := [row for row in rows if moved[row]]:
                verdicts |= {row: Verdict.left_out(_UNCHANGED) for row in rows if not moved[row]}
                scored, record = self._reason(round, found, trained, trusted)
                verdicts |= scored
            else:
                verdicts |= dict.fromkeys(rows, ADMITTED)
            verdicts |= self._steps.revised(round, found, {row: verdicts[row] for row in rows})
        return replace(record, verdicts={name: verdicts[row] for row, name in enumerate(found.names)})

    def _reason(
        self, round: int, found: Features, rows: list[int], trusted: Container[str]
    ) -> tuple[dict[int, Verdict], RoundRecord]:
        """The reasoner reads one of each set of duplicates, as if it were alone. The others are left out."""
        sets = duplicate_groups(found.batch.sent.parameters, rows)
        odd = self._odd_copies(found, sets, rows)

        def doubt(row: int) -> tuple[bool, bool, float]:
            return row in odd, found.names[row] not in trusted, self.memory.suspicion(found.names[row], round)

        for own in (it for it in sets if len(it) > 1):  # the one to keep has no fault of its own, and the best history
            own.sort(key=doubt)
        rows, names = [it[0] for it in sets], [found.names[it[0]] for it in sets]
        histories = {name: self.memory.history(name, round) for name in names}
        states, logits, recorded = self._read(round, found, rows, trusted)
        scores, conclusions = attack_odds(logits).sigmoid().tolist(), conclude(logits, self.threshold).tolist()
        scored = {
            row: ADMITTED if name in trusted else _verdict(self._intentions[conclusion], score)
            for row, name, score, conclusion in zip(rows, names, scores, conclusions, strict=True)
        }
        if len(rows) >= FEWEST:
            scored |= self._overruled(found, scored, trusted)
        else:
            scored |= self._of_few(scored, anchored=found.labelled is not None or any(it in trusted for it in names))
        poisoning = logits.double().softmax(1)[:, self._intentions.index(self._poisoner)].tolist()
        record = RoundRecord(round, {}, histories, recorded, label_attackers=dict(zip(names, poisoning, strict=True)))
        return self._remember(round, found, sets, states, scored, odd) | scored, record

    def _read(
        self, round: int, found: Features, rows: list[int], trusted: Container[str]
    ) -> tuple[Tensor, Tensor, RecordedInputs]:
        """Each row's state and logits, and what the reasoner read."""
        probes, names = found.probes, [found.names[row] for row in rows]
        means = self.means.begin(round, names, probes.classes.cpu())
        features = features_of(found.observation(rows, trusted), means)
        self.means.keep(means)
        verified, certainty = found.verified[rows], probes.global_belief.cpu()
        claims, pasts = (
            found.claims[rows].clamp(-1e3 * LIMIT, 1e3 * LIMIT),
            [self.memory.past(it, round) for it in names],
        )
        inputs = reasoner_inputs(verified[None], claims[None], certainty[None], features[None])
        states = self.reasoner.encode(inputs)
        logits = self.reasoner.classify(*with_pasts(states, pasts), inputs.rounds)
        members, past = torch.stack([inputs.rounds, torch.arange(len(rows))], 1), torch.cat([states[:0], *pasts])
        answers = *probes.kind.places(), *probes.likeliest(found.changes[rows])
        return states, logits, RecordedInputs(verified, claims, certainty, members, features, past, *answers)

    def _overruled(self, found: Features, verdicts: dict[int, Verdict], trusted: Container[str]) -> dict[int, Verdict]:
        """The rejections by the hard bound on length, and for triggers."""
        # A majority of suspects is no standard: beside random parameters, every honest update looks like a trigger.
        cleared = [row for row, verdict in verdicts.items() if verdict.admitted]
        cohort = cleared if 0 < 2 * len(cleared) <= len(verdicts) else list(verdicts)
        far = far_parameters(found.lengths, cohort) | far_buffers(found.buffers, cohort)
        stamped = triggered(found.stem, found.batch.sent.parameters, cohort) if self._triggers else {}
        changed = {}
        for row, verdict in verdicts.items():
            if found.names[row] in trusted:
                continue
            if not verdict.flagged and row in far:
                changed[row] = Verdict.rejection(far[row], self._byzantine)
            elif row in stamped and verdict.intention in (Intention.BENIGN, self._poisoner):
                changed[row] = Verdict.rejection(stamped[row], self._poisoner)
        return changed

    def _of_few(self, verdicts: dict[int, Verdict], *, anchored: bool) -> dict[int, Verdict]:
        """One or two uploads have no majority to say whose labels are right. `StepCheck` has the last word on them."""
        doubted = [self._poisoner] * (not anchored) + [self._byzantine] * (len(verdicts) == 1)
        return {
            row: Verdict(True, Intention.BENIGN, verdict.score, _UNCONFIRMED)
            for row, verdict in verdicts.items()
            if verdict.intention in doubted
        }

    def _not_finite(self, found: Features) -> dict[int, Verdict]:
        broadcast, sent = found.batch.broadcast, found.batch.sent
        moves = torch.where(sent.buffers == broadcast.buffers, 0, sent.buffers - broadcast.buffers)
        verdicts = {row: Verdict.rejection(fault, self._byzantine) for row, fault in found.faults.items()}
        sound_claims = finite_rows(found.claims.flatten(1)).tolist()
        for row, finite in enumerate((finite_rows(sent.parameters) & finite_rows(moves)).tolist()):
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
        return far_buffers(found.buffers, rows) | dict.fromkeys(forged, "its claim is false")

    def _remember(
        self,
        round: int,
        found: Features,
        sets: list[list[int]],
        states: Tensor,
        scored: dict[int, Verdict],
        odd: dict[int, str],
    ) -> dict[int, Verdict]:
        """Add the round to the histories, and return the verdicts on the duplicates."""
        verdicts: dict[int, Verdict] = {}
        for (first, *copies), state in zip(sets, states.split(1), strict=True):
            kept = scored[first]
            self.memory.remember(found.names[first], round, state, kept.score)
            reason = f"its upload is a duplicate of that of client {found.names[first]}"
            for row in copies:
                # It may be the one that was copied, so it is blamed only for what it sent. A copy mends no history.
                last = self.memory.last_score(found.names[row], round)
                score = max(kept.score, 0.5 if last is None else last)
                if row in odd:
                    verdicts[row], score = Verdict.rejection(f"{reason}, and {odd[row]}", self._byzantine), 1.0
                else:
                    verdicts[row] = Verdict(False, kept.intention, kept.score, reason)
                self.memory.remember(found.names[row], round, state, score)
        return verdicts
