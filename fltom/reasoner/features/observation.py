"""What the features are computed from, and the few operations that they share."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from fltom.core.seeds import stream

SAMPLE = 2048  # coordinates, for the features that compare updates


class Labelled(NamedTuple):
    """`Observation.changes` and `logits` on the server's labelled inputs, and their labels as one-hot columns."""

    changes: Tensor
    logits: Tensor
    truth: Tensor


class Observation(NamedTuple):
    """One round, on the CPU, with a row for each upload that the reasoner reads.

    Attributes:
        lengths: The updates', as shares of the broadcast parameters' length.
        towards_model: Their cosines to the broadcast parameters.
        shared: A sample of the coordinates that several clients changed in this round.
        samples: A sample of the coordinates that is the same in every round.
        weights: The broadcast parameters at those.
        buffers: `(clients, 2)`: how far the variances and the other statistics moved; 0 without any.
        changes: `(clients, classes, probes)`: each model's logits minus the broadcast model's.
        logits: `(classes, probes)`: the broadcast model's.
        has_probabilities: See `Probe`.
        sizes: `(clients, 2)`: the numbers of samples and of steps that each claims, or NaN.
        trusted: Marks the clients who are known to be honest.
        layers: `(clients, units, inputs)` for up to three layers: a sketch of its update. None if triggers are ignored.
    """

    lengths: Tensor
    towards_model: Tensor
    shared: Tensor
    samples: Tensor
    weights: Tensor
    buffers: Tensor
    changes: Tensor
    logits: Tensor
    has_probabilities: bool
    sizes: Tensor
    trusted: Tensor
    labelled: Labelled | None
    layers: Sequence[Tensor] = ()


@lru_cache(8)
def columns(size: int) -> Tensor:
    """Which coordinates are sampled. Evenly spaced ones would fall on the same few inputs of each layer."""
    if size <= SAMPLE:
        return torch.arange(size)
    return torch.randint(size, (SAMPLE,), generator=stream("trail")).unique()


def unit(values: Tensor) -> Tensor:
    return F.normalize(values, dim=-1, eps=1e-20)


def to_others(rows: Tensor) -> Tensor:
    """Each row's product with the direction of the other rows' sum."""
    return (rows * unit(rows.sum(0) - rows)).sum(-1)


def others_max(values: Tensor) -> Tensor:
    """For each row, the greatest of the other rows' values; 0 if there are none."""
    if len(values) == 1:
        return torch.zeros_like(values)
    first, second = values.topk(2, 0).values
    return torch.where(values == first, second, first)


def unexplained(products: Tensor) -> Tensor:
    """The log of the share of each unit row that no mix of the others gives, from the rows' products."""
    return -(products + 0.01 * torch.eye(len(products))).inverse().diagonal().clamp_min(0.5).log()
