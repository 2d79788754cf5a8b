"""The check of what beliefs cannot see: an upload can give honest outputs and still wreck an average."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from fltom.core.rules.geometry import norms
from fltom.filter.batch import Batch

# Each is a multiple of the cohort's median distance from the broadcast model.
FAR = 20
UNEXPLAINED = 4  # after dividing by how much more the outputs changed than the cohort's
FAR_BUFFERS = 10  # which no number of steps reaches under BatchNorm's usual momentum, 0.1


def _relative(distances: Tensor, cohort: Sequence[int], floor: float = 0) -> Tensor:
    own = distances.cpu()[list(cohort)]
    typical = max(floor, float(own[own > 0].median()) if (own > 0).any() else 0)
    return (distances.cpu() / typical).nan_to_num(0)


def _buffer_moves(batch: Batch) -> Iterator[tuple[Tensor, float]]:
    """How far each row's variances moved, and its other statistics; each with a distance that is as good as none."""
    layout, broadcast, buffers = batch.layout, batch.broadcast, batch.sent.buffers
    variances = layout.variances().to(buffers.device)
    for part in (variances, ~variances & broadcast.buffers.isfinite()):
        if not part.any():
            yield torch.zeros(len(buffers), dtype=torch.float64), 0.0
            continue
        rows = torch.cat([broadcast.buffers[None, part], buffers[:, part]])
        rows = (rows + 1e-5).log() if part is variances else rows  # one that shrinks is as bad as one that grows
        floor = 3e-3 * (rows.shape[1] ** 0.5 if part is variances else float(norms(rows[:1])))
        yield norms(rows[1:] - rows[0]).cpu(), floor


def step_sizes(batch: Batch, lengths: Tensor) -> Tensor:
    """`(rows, 4)`: how far the parameters, the variances, the other statistics and the whole numbers moved."""
    counted = (batch.sent.counters.double() - batch.broadcast.counters).norm(dim=1)
    return torch.stack([lengths.cpu(), *(it.clamp_min(floor) for it, floor in _buffer_moves(batch)), counted.cpu()], 1)


def far_buffers(batch: Batch, cohort: Sequence[int]) -> dict[int, str]:
    """By row, with the reason. The rows `cohort` set the standard."""
    far = torch.stack([_relative(moves, cohort, floor) for moves, floor in _buffer_moves(batch)]).amax(0) > FAR_BUFFERS
    reason = f"its buffers are over {FAR_BUFFERS} times as far from the broadcast model as the cohort's"
    return dict.fromkeys(far.nonzero()[:, 0].tolist(), reason)


def objections(batch: Batch, lengths: Tensor, beliefs: Tensor, cohort: Sequence[int]) -> dict[int, str]:
    """By row, what is wrong with its distance from the broadcast model. The rows `cohort` set the standard."""
    moved, answered = _relative(lengths, cohort), _relative(norms(beliefs.flatten(1)), cohort).clamp_min(1)
    tests = [
        (moved > UNEXPLAINED * answered, "its parameters moved much further than its outputs explain"),
        (moved > FAR, f"its parameters are over {FAR} times as far from the broadcast model as the cohort's"),
    ]
    found = {row: reason for failed, reason in tests for row in failed.nonzero()[:, 0].tolist()}
    return found | far_buffers(batch, cohort) if len(batch.broadcast.buffers) else found
