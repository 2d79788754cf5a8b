"""The check of what beliefs cannot see: an upload can give honest outputs and still wreck an average."""

from collections.abc import Sequence

import torch
from torch import Tensor

from fltom.core.layout import Layout, Weights
from fltom.core.rules.geometry import norms

# Each is a multiple of the cohort's median distance from the broadcast model.
FAR = 20
UNEXPLAINED = 4  # after dividing by how much more the outputs changed than the cohort's
FAR_BUFFERS = 10  # which no number of steps reaches under BatchNorm's usual momentum, 0.1


def _relative(distances: Tensor, cohort: Sequence[int], floor: float = 0) -> Tensor:
    own = distances.cpu()[list(cohort)]
    typical = max(floor, float(own[own > 0].median()) if (own > 0).any() else 0)
    return (distances.cpu() / typical).nan_to_num(0)


def objections(
    layout: Layout, broadcast: Weights, lengths: Tensor, buffers: Tensor, beliefs: Tensor, cohort: Sequence[int]
) -> dict[int, str]:
    """By row, what is wrong with its distance from the broadcast model. The rows `cohort` set the standard."""
    moved, answered = _relative(lengths, cohort), _relative(norms(beliefs.flatten(1)), cohort).clamp_min(1)
    tests = [
        (moved > UNEXPLAINED * answered, "its parameters moved much further than its outputs explain"),
        (moved > FAR, f"its parameters are over {FAR} times as far from the broadcast model as the cohort's"),
    ]
    variances = layout.variances().to(buffers.device)
    for part in (variances, ~variances & broadcast.buffers.isfinite()):
        if part.any():
            rows = torch.cat([broadcast.buffers[None, part], buffers[:, part]])
            rows = (rows + 1e-5).log() if part is variances else rows  # one that shrinks is as bad as one that grows
            # Statistics can stand nearly still, so their yardstick has a floor.
            floor = 3e-3 * (rows.shape[1] ** 0.5 if part is variances else float(norms(rows[:1])))
            far = _relative(norms(rows[1:] - rows[0]), cohort, floor) > FAR_BUFFERS
            tests.append(
                (far, f"its buffers are over {FAR_BUFFERS} times as far from the broadcast model as the cohort's")
            )
    return {row: reason for failed, reason in tests for row in failed.nonzero()[:, 0].tolist()}
