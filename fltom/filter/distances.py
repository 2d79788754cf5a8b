"""The hard bound on an upload's distance from the broadcast model, which holds whatever the reasoner says."""

from collections.abc import Sequence

import torch
from torch import Tensor

from fltom.core.intention import Evidence
from fltom.core.rules.geometry import norms
from fltom.filter.batch import Batch
from fltom.filter.wording import worded

FAR = 100  # times the cohort's median length: what a site with a hundred times the steps reaches at most
FAR_BUFFERS = 10  # times their median move, which no number of steps reaches under BatchNorm's usual momentum, 0.1
STILL = 3e-3  # of a statistic's size: a smaller move is as good as none, so it is no standard for the others


def buffer_moves(batch: Batch) -> Tensor:
    """`(rows, 2)`: how far the variances moved, and the other statistics."""
    broadcast, buffers = batch.broadcast.buffers, batch.buffers
    variances, moves = batch.layout.variances().to(buffers.device), torch.zeros(len(buffers), 2, dtype=torch.float64)
    for column, part in enumerate((variances, ~variances & broadcast.isfinite())):
        if part.any():
            rows = torch.cat([broadcast[None, part], buffers[:, part]])
            rows = (rows.clamp_min(0) + 1e-5).log() if part is variances else rows  # to shrink is as bad as to grow
            size = rows.shape[1] ** 0.5 if part is variances else float(norms(rows[:1]))
            moves[:, column] = norms(rows[1:] - rows[0]).cpu().clamp_min(STILL * size)
    return moves


def _beyond(distances: Tensor, cohort: Sequence[int], multiple: float) -> dict[int, float]:
    """The rows that in any column are beyond a multiple of the median of those among `cohort` that moved: how far."""
    own = distances[list(cohort)]
    usual = own.where(own > 0, torch.nan).nanmedian(0).values.nan_to_num(0)
    ratios = (distances / usual).nan_to_num(0, 1e300).amax(1).tolist()
    return {row: ratios[row] for row in (distances > multiple * usual).any(1).nonzero()[:, 0].tolist()}


def far_buffers(moves: Tensor, cohort: Sequence[int]) -> dict[int, Evidence]:
    """By row of `buffer_moves`. The rows `cohort` set the standard."""
    return {row: worded("buffers", ratio, 1.0) for row, ratio in _beyond(moves, cohort, FAR_BUFFERS).items()}


def far_steps(lengths: Tensor, cohort: Sequence[int], step: str) -> dict[int, Evidence]:
    """Likewise. `step` says in a word what these are the lengths of."""
    beyond = _beyond(lengths[:, None], cohort, FAR)
    return {row: worded("length", ratio, 1.0, step=step) for row, ratio in beyond.items()}
