"""The parts of a server step that the filter and the simulator share."""

from collections.abc import Mapping, Sequence
from statistics import median_low
from typing import Any

import torch
from torch import Tensor

from fltom.core import checks
from fltom.core.layout import Weights
from fltom.core.rules.coordinatewise import median
from fltom.core.rules.geometry import clip_factors, combine, finite_rows, norms


def median_buffers(broadcast: Weights, buffers: Tensor, counters: Tensor) -> Weights:
    """The broadcast parameters with the median of these clients' buffers, which keeps variances positive."""
    fixed = ~broadcast.buffers.isfinite()  # such as an attention mask's -inf
    buffers = buffers.masked_fill(fixed, 0)
    sound = finite_rows(buffers)
    if not sound.any():
        return broadcast
    middle = torch.where(fixed, broadcast.buffers, median(buffers[sound]))
    return Weights(broadcast.parameters, middle, counters[sound].sort(0).values[(int(sound.sum()) - 1) // 2])


def mean_buffers(broadcast: Weights, buffers: Tensor, weights: Tensor) -> Tensor:
    """As plain FedAvg has them."""
    return torch.where(broadcast.buffers.isfinite(), combine(weights, buffers), broadcast.buffers)


def clip_to_median(updates: Tensor, multiple: float, weights: Tensor) -> Tensor:
    """The factors, on the CPU, that shorten the updates to a multiple of the median length of the rows with a weight.

    The weighted median counts if it is longer, since a large site takes more steps. It is an honest length as long as
    honest clients have most of the weight.

    >>> clip_to_median(torch.tensor([[1.0], [1.0], [8.0]]), 2, torch.tensor([1, 1, 1])).tolist()
    [1.0, 1.0, 0.25]
    >>> clip_to_median(torch.tensor([[1.0], [1.0], [8.0]]), 2, torch.tensor([1, 1, 8])).tolist()
    [1.0, 1.0, 1.0]
    """
    return clip_lengths(norms(updates).cpu(), multiple, weights)


def clip_lengths(lengths: Tensor, multiple: float, weights: Tensor) -> Tensor:
    """`clip_to_median`, from the updates' lengths."""
    weights = weights.cpu().double()
    if not (counted := lengths.isfinite() & (weights > 0)).any():
        return torch.zeros_like(lengths)
    rising, order = lengths[counted].sort()
    below = weights[counted][order].cumsum(0)
    middle = int((below < below[-1] * (0.5 - 1e-9)).sum())
    return clip_factors(lengths, multiple * rising[max(middle, (len(rising) - 1) // 2)])


def shares(clients: Sequence[Any], weights: Mapping[Any, float] | None) -> Tensor:
    """Each client's share of a mean with the caller's weights."""
    if weights is None:
        return torch.full((len(clients),), 1 / len(clients), dtype=torch.float64)
    if missing := [client for client in clients if client not in weights]:
        raise ValueError(f"there is no weight for client {missing[0]!r}")
    values = [checks.finite(f"the weight of client {client!r}", float(weights[client]), lowest=0) for client in clients]
    if not any(values):
        raise ValueError("the weights of the admitted clients are all 0")
    scaled = torch.tensor(values, dtype=torch.float64) / max(values)
    return scaled / scaled.sum()


def capped(counts: Mapping[Any, float], multiple: float) -> dict[Any, float]:
    """Counts that clients report, held to a multiple of their median.

    >>> capped({"a": 10, "b": 20, "c": 10**9}, 2)
    {'a': 10, 'b': 20, 'c': 40}
    """
    most = multiple * median_low(counts.values() or [1])
    return {client: min(count, most) for client, count in counts.items()}
