"""From a round's features to verdicts, by way of the reasoner."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from fltom.belief.definition import LIMIT, is_forged
from fltom.core.intention import ADMITTED, CLASSES, Verdict
from fltom.core.rules.geometry import finite_rows
from fltom.filter.adjustments import Adjustments
from fltom.filter.distances import far_buffers
from fltom.filter.duplicates import duplicate_groups
from fltom.filter.features import Features
from fltom.filter.record import RecordedInputs, RoundRecord
from fltom.filter.small_cohorts import Outcomes, StepCheck, unblamed
from fltom.reasoner.inputs import reasoner_inputs
from fltom.reasoner.memory import Memory
from fltom.reasoner.network import Reasoner
from fltom.reasoner.update_features import update_features

_UNCHANGED = "it returns the parameters unchanged"


class Scorer:
    """Holds the reasoner and its memory of the clients."""

    def __init__(self, reasoner: Reasoner, *, triggers: bool) -> None:
        self.reasoner, self.memory = reasoner, Memory()
        self.adjustments, self._steps = Adjustments(reasoner.classes, self.memory, triggers=triggers), StepCheck()
        self._byzantine = CLASSES[reasoner.classes][1]

    def state_dict(self) -> dict[str, Any]:
        return self.memory.state_dict() | self.adjustments.state_dict() | self._steps.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        for part in (self.memory, self.adjustments, self._steps):
            part.load_state_dict(state)

    @torch.no_grad()
    def score(self, round: int, found: Features) -> RoundRecord:
        self.memory.forget(round)
        verdicts, outcomes = self._not_finite(found), Outcomes(found)
        histories, recorded = dict[str, list[tuple[int, float]]](), None
        # In a fixed order, so that not even rounding depends on who arrived first.
        rows = sorted(set(range(len(found.names))) - set(verdicts), key=found.names.__getitem__)
        moved = (found.lengths > 0).tolist()
        with torch.autocast(found.lengths.device.type, enabled=False), torch.autocast("cpu", enabled=False):
            # An unchanged model is no standard for the others, and gives the reasoner nothing to read.
            if trained := [row for row in rows if moved[row]]:
                verdicts |= {row: Verdict.left_out(_UNCHANGED) for row in rows if not moved[row]}
                scored, histories, recorded = self._reason(round, found, trained, outcomes)
                verdicts |= scored
            else:
                verdicts |= dict.fromkeys(rows, ADMITTED)
            verdicts |= self._steps.revised(round, outcomes, {row: verdicts[row] for row in rows})
        return RoundRecord(round, {name: verdicts[row] for row, name in enumerate(found.names)}, histories, recorded)

    def _reason(
        self, round: int, found: Features, rows: list[int], outcomes: Outcomes
    ) -> tuple[dict[int, Verdict], dict[str, list[tuple[int, float]]], RecordedInputs]:
        """The reasoner reads one of each set of duplicates, as if it were alone. The others are left out."""
        sets = duplicate_groups(found.batch.sent.parameters, rows)
        odd = self._odd_copies(found, sets, rows)
        for own in (it for it in sets if len(it) > 1):  # the one to keep has no fault of its own, and the best history
            own.sort(key=lambda row: (row in odd, self.memory.suspicion(found.names[row], round)))
        rows, names = [it[0] for it in sets], [found.names[it[0]] for it in sets]
        histories = {name: self.memory.history(name, round) for name in names}
        grouping = self.adjustments.grouping(round, found, rows)
        states, recorded = self._encode(round, found, rows, grouping.groups)
        probabilities = self.reasoner.classify(*self.memory.recall(names, round, states))
        scored = self.adjustments.verdicts(round, found, rows, grouping, probabilities)
        if len(rows) == 2:
            clean = [row for row, name in zip(rows, names, strict=True) if all(it <= 0.5 for _, it in histories[name])]
            scored |= unblamed(outcomes, scored, clean)
        copies = self._remember(round, found, sets, states, scored, odd)
        return copies | scored | self.adjustments.held_back(round, found, grouping, scored), histories, recorded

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
        return far_buffers(found.batch, rows) | dict.fromkeys(forged, "its claim is false")

    def _encode(
        self, round: int, found: Features, rows: list[int], groups: list[list[int]]
    ) -> tuple[Tensor, RecordedInputs]:
        """Each row's state, from the last group that it is in; and what the reasoner read."""
        probes, updates, model = found.probes, found.batch.sent.parameters, found.batch.broadcast.parameters
        if found.batch.common is not None:
            updates, model = updates[:, found.batch.common], model[found.batch.common]
        verified, certainty = found.verified[rows], probes.global_belief.cpu()
        claims = found.claims[rows].clamp(-1e3 * LIMIT, 1e3 * LIMIT)
        states, features = torch.empty(len(rows), self.reasoner.width), []
        for group in groups:
            own = [rows[at] for at in group]
            features.append(update_features(updates, found.lengths, model, found.changes, probes.broadcast_logits, own))
            inputs = reasoner_inputs(verified[None, group], claims[None, group], certainty[None], features[-1][None])
            states[group] = self.reasoner.encode(inputs)
        members = torch.tensor([(number, at) for number, group in enumerate(groups) for at in group])
        past = torch.cat([states[:0], *(self.memory.past(found.names[row], round) for row in rows)])
        answers = *probes.kind.places(), *probes.likeliest(found.changes[rows])
        return states, RecordedInputs(verified, claims, certainty, members, torch.cat(features), past, *answers)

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
                # It may be the one that was copied, so it is blamed only for what it sent. A copy pays off no debt.
                last = self.memory.last_score(found.names[row], round)
                score = max(kept.score, 0.5 if last is None else last)
                if row in odd:
                    verdicts[row], score = Verdict.rejection(f"{reason}, and {odd[row]}", self._byzantine), 1.0
                else:
                    verdicts[row] = Verdict(False, kept.intention, kept.score, reason)
                self.memory.remember(found.names[row], round, state, score)
        return verdicts
