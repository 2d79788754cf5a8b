"""Rules that look for the centre of the updates."""

import torch
from torch import Tensor

from fltom.core.rules.coordinatewise import median
from fltom.core.rules.geometry import clip_factors, combine, distances_to, mean, norms, without_broken


def geometric_median(updates: Tensor, iterations: int = 10, smoothing: float = 1e-6) -> Tensor:
    """Smoothed Weiszfeld steps from zero: the mean weighted by 1 / max(smoothing, distance to the centre).

    >>> geometric_median(torch.tensor([[1.0], [2.0], [90.0]]), iterations=100).round(decimals=3)
    tensor([2.])
    """
    updates = without_broken(updates)
    centre = updates.new_zeros(updates.shape[1])
    for _ in range(iterations):
        centre = mean(updates, 1 / distances_to(updates, centre).clamp_min(smoothing))
    return centre


def centered_clipping(updates: Tensor, radius: float, start: Tensor | None = None, iterations: int = 1) -> Tensor:
    """Move from `start`, or zero, by the mean of the offsets to the updates, each shortened to the radius.

    >>> centered_clipping(torch.tensor([[1.0], [90.0]]), radius=2)
    tensor([1.5000])
    """
    updates = without_broken(updates)
    centre = updates.new_zeros(updates.shape[1]) if start is None else start.to(updates)
    for _ in range(iterations):
        offsets = updates - centre
        centre = centre + combine(clip_factors(norms(offsets), radius) / len(updates), offsets)
    return centre


def inferguard_selection(points: Tensor, threshold: float = 2.0) -> Tensor:
    """The rows within `threshold` times |c| of the coordinate-wise median c; failing any, the nearest one."""
    centre = median(points)
    distances = norms(points - centre).nan_to_num(torch.inf, torch.inf)
    return (distances <= torch.maximum(threshold * norms(centre[None]), distances.min())) & distances.isfinite()
