"""A round's group means, judged against what their members claimed."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from fltom.belief.responses import RoundProbes
from fltom.core.intention import ADMITTED, Evidence, Intention, Verdict
from fltom.core.layout import State, frozen_parameters
from fltom.core.rules.geometry import norms
from fltom.filter.admitted import is_finite
from fltom.filter.aggregation import shares
from fltom.filter.audit import Entry
from fltom.filter.distances import buffer_moves, far_buffers
from fltom.filter.features import Features
from fltom.filter.intake import name_of, shortened
from fltom.filter.uploads import UploadReader
from fltom.secure import checks

Group = tuple[Any, ...]  # of clients' ids


class Commitments(NamedTuple):
    """What the clients of a round claimed, by name, before they knew their groups."""

    probes: RoundProbes
    claims: dict[str, Tensor]

    @classmethod
    def of(cls, found: Features) -> "Commitments | None":
        """None, unless the round was screened from additive beliefs alone."""
        if found.weights or not found.probes.form.additive:
            return None
        usable = [
            row for row, claim in enumerate(found.claims) if row not in found.unfit_claims and claim.isfinite().all()
        ]
        return cls(found.probes, {found.names[row]: found.claims[row] for row in usable})


class JudgedMeans:
    """A round's group means, each with its verdict. The model is run once for each, and again for a near miss.

    Attributes:
        states: The means that can be averaged.
        verdicts: None blames anybody, since any one member can make a group fail.
        failed: True for a group whose mean shows a lie, and False for one that clears its members. Some do neither.
    """

    def __init__(
        self,
        model: nn.Module,
        global_state: State,
        means: Mapping[Group, Any],
        weights: Mapping[Any, float] | None,
        committed: Commitments,
    ) -> None:
        self._reader, self._global = UploadReader(model, global_state), global_state
        self._weights, self._committed = weights, committed
        # Summing rounds a frozen tensor, and no belief vouches for it.
        self._frozen = {name: global_state[name] for name in frozen_parameters(model) if name in global_state}
        self.states: dict[Group, State] = {}
        self.verdicts = {group: self._read(group, mean) for group, mean in means.items()}
        # An operator may have admitted a client that has no usable claim.
        tested = [group for group in self.states if all(name_of(client) in committed.claims for client in group)]
        passing, unfit = self._misfits(tested)
        self.verdicts |= unfit
        close_fit = checks.close_fit(passing.values())
        self.failed = {group: True for group, verdict in self.verdicts.items() if not verdict.admitted}
        self.failed |= {group: False for group, misfit in passing.items() if misfit <= close_fit}
        # An odd site that is honest can make a mean far, so that is no sign of a lie.
        self.verdicts |= self._far(list(passing))

    def log_changes(self, *, monitor: bool) -> dict[str, Entry]:
        """By client, what the audit log's line must now say of each member of a group that is left out."""
        changes: dict[str, Entry] = {}
        for group, verdict in self.verdicts.items():
            if not verdict.admitted:
                members = list(map(str, group))
                why = {"reason": verdict.reason, "evidence": verdict.plain()["evidence"], "group": members}
                changes |= dict.fromkeys(members, why | {"admitted": monitor, "dropped": True})
        return changes

    def _read(self, group: Group, mean: Any) -> Verdict:
        if isinstance(upload := self._reader.read(mean), str):
            return Verdict.left_out(shortened(upload.replace("its upload", "its group's mean", 1)))
        if not is_finite(state := self._reader.whole(upload), self._global):
            return Verdict.left_out("its group's mean is not finite")
        self.states[group] = state | self._frozen
        return ADMITTED

    def _claims(self, group: Group) -> tuple[Tensor, Tensor]:
        """The members' claims, and their shares of the mean."""
        return torch.stack([self._committed.claims[name_of(client)] for client in group]), shares(group, self._weights)

    def _misfits(self, groups: Sequence[Group]) -> tuple[dict[Group, float], dict[Group, Verdict]]:
        """The misfit of each group that passes, and the verdict on each that does not."""
        if not groups:
            return {}, {}
        probes, claims = self._committed
        beliefs, faults = probes.beliefs_or_faults(len(groups), lambda row: probes.flattened(self.states[groups[row]]))
        usual_length = float(norms(torch.stack(list(claims.values())).flatten(1)).median())
        passing, unfit = {}, {}
        for row, group in enumerate(groups):
            misfit = checks.misfit(beliefs[row].cpu(), *self._claims(group), usual_length, probes.global_belief.cpu())
            tolerance = checks.TOLERANCE
            if tolerance < misfit <= checks.MOST_TOLERANCE and row not in faults:
                tolerance = checks.tolerance(beliefs[row], probes.belief_of_half(self.states[group]))
            if row in faults or not misfit <= tolerance:
                text = f"its group's mean is {misfit:.2f} of a belief away from what the members claimed"
                unfit[group] = _left_out(Evidence("claim", text, misfit, tolerance))
            else:
                passing[group] = misfit
        return passing, unfit

    def _far(self, groups: Sequence[Group]) -> dict[Group, Verdict]:
        """What the probes cannot see: a long update that changes none of their answers, and the buffers."""
        if not groups:
            return {}
        batch = self._reader.flatten([self.states[group] for group in groups])
        beliefs = torch.stack([norms(claims.flatten(1)).double() @ own for claims, own in map(self._claims, groups)])
        far = {
            row: Evidence("length", f"its group's mean is {times:.1f} times as long as its beliefs explain", times, 1.0)
            for row, times in checks.unseen_lengths(batch.lengths(), beliefs).items()
        }
        for row, evidence in far_buffers(buffer_moves(batch), range(len(groups))).items():
            far[row] = evidence._replace(text=evidence.text.replace("its", "its group's", 1))
        return {groups[row]: _left_out(evidence) for row, evidence in far.items()}


def _left_out(evidence: Evidence) -> Verdict:
    return Verdict(False, Intention.BENIGN, 0.0, evidence.text, (evidence,))
