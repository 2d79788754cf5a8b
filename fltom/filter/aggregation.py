"""The parts of a server step that the filter and the simulator share."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from fltom.core import checks
from fltom.core.layout import Weights
from fltom.core.rules.coordinatewise import median
from fltom.core.rules.geometry import finite_rows, mean

REACH = 10  # median distances from the median. Among six sites that distance is so unsure that 6 clips honest ones


def median_buffers(broadcast: Weights, buffers: Tensor, counters: Tensor) -> Weights:
    """The broadcast parameters with the median of these clients' buffers, which keeps variances positive."""
    fixed = ~broadcast.buffers.isfinite()  # such as an attention mask's -inf
    buffers = buffers.masked_fill(fixed, 0)
    sound = finite_rows(buffers)
    if not sound.any():
        return broadcast
    middle = torch.where(fixed, broadcast.buffers, median(buffers[sound]))
    return Weights(broadcast.parameters, middle, _median_counters(counters[sound]))


def _median_counters(counters: Tensor) -> Tensor:
    return counters.sort(0).values[(len(counters) - 1) // 2]


def mean_buffers(broadcast: Weights, buffers: Tensor, counters: Tensor, weights: Tensor) -> Weights:
    """The broadcast parameters with the weighted mean of the buffers, as plain FedAvg has them."""
    averaged = torch.where(broadcast.buffers.isfinite(), mean(buffers, weights), broadcast.buffers)
    return Weights(broadcast.parameters, averaged, _median_counters(counters))


def bounded_buffers(
    broadcast: Weights, buffers: Tensor, counters: Tensor, weights: Tensor, standard: Tensor | None = None
) -> Weights:
    """`mean_buffers`, after each value is moved to within `REACH` usual distances of the median: a winsorised mean.

    The rows that `standard` marks set that range, and by default all do. The result lies between the clients' values,
    so variances stay positive.
    """
    rows = slice(None) if standard is None else standard.tolist()
    if not buffers.shape[1]:
        return median_buffers(broadcast, buffers[rows], counters[rows])
    buffers = buffers.masked_fill(~broadcast.buffers.isfinite(), 0)
    middle = median(buffers[rows])
    reach = REACH * median((buffers[rows] - middle).abs())
    held = torch.where(buffers.isnan(), middle, buffers.clamp(middle - reach, middle + reach))
    return mean_buffers(broadcast, held, counters[rows], weights)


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
