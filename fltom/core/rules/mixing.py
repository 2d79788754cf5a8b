"""Pre-aggregators: from one matrix of updates to a tamer one."""

import torch
from torch import Tensor

from fltom.core.rules.geometry import check, clip, combine, norms, squared_distances, without_broken


def nearest(points: Tensor, count: int) -> Tensor:
    """A matrix whose row i averages the `count` points nearest to point i, itself included."""
    distances = squared_distances(points)
    chosen = distances.argsort(dim=1, stable=True)[:, :count]
    members = torch.zeros_like(distances).scatter_(1, chosen, 1.0) * distances.isfinite()
    return members / members.sum(1, keepdim=True).clamp_min(1)


def nearest_neighbor_mixing(updates: Tensor, f: int) -> Tensor:
    """Replace each update by the mean of its n - f nearest, itself included.

    >>> nearest_neighbor_mixing(torch.tensor([[0.0], [2.0], [10.0]]), f=1)[:, 0]
    tensor([1., 1., 6.])
    """
    check(updates, f, needed=f + 1, rule="nearest-neighbour mixing")
    return combine(nearest(updates, len(updates) - f), updates)


def adaptive_clip(updates: Tensor, f: int) -> Tensor:
    """Shorten the floor(2 f (n - f) / n) longest updates to the length of the next one.

    >>> adaptive_clip(torch.tensor([[1.0], [-2.0], [3.0], [-96.0]]), f=1)[:, 0]
    tensor([ 1., -2.,  3., -3.])
    """
    check(updates, f, needed=f + 1, rule="adaptive clipping")
    count = len(updates)
    lengths = norms(updates).nan_to_num(torch.inf, torch.inf).sort(descending=True).values
    return clip(updates, lengths[2 * f * (count - f) // count])


def buckets(count: int, size: int, generator: torch.Generator) -> Tensor:
    """A matrix whose rows average random groups of `size`; the last group may be smaller."""
    if size < 1:
        raise ValueError(f"a bucket's size must be at least 1, not {size}")
    members = torch.nn.functional.one_hot(torch.randperm(count, generator=generator) // size).T.double()
    return members / members.sum(1, keepdim=True)


def bucketing(updates: Tensor, size: int, generator: torch.Generator) -> Tensor:
    """The means of random groups of `size` updates."""
    updates = without_broken(updates)
    return combine(buckets(len(updates), size, generator), updates)
