"""The few operations on a cohort's rows that the features share."""

import torch
from torch import Tensor


def unit(values: Tensor) -> Tensor:
    return values / torch.linalg.vector_norm(values, dim=-1, keepdim=True).clamp_min(1e-20)


def rms(values: Tensor) -> Tensor:
    """Over the last dimension, and never quite zero."""
    return values.square().mean(-1).sqrt() + 1e-6


def to_others(rows: Tensor) -> Tensor:
    """Each row's product with the direction of the other rows' sum."""
    return (rows * unit(rows.sum(0) - rows)).sum(-1)


def to_nearest(rows: Tensor) -> Tensor:
    """Each row's greatest product with another; at least 0."""
    return (rows @ rows.T).fill_diagonal_(0).amax(1)


def others_max(values: Tensor) -> Tensor:
    """For each row, the greatest of the other rows' values; 0 if there are none."""
    if len(values) == 1:
        return torch.zeros_like(values)
    first, second = values.topk(2, 0).values
    return torch.where(values == first, second, first)


def unexplained(rows: Tensor) -> Tensor:
    """The log of the share of each unit row that no mix of the others gives."""
    return -(rows @ rows.T + 0.01 * torch.eye(len(rows))).inverse().diagonal().clamp_min(0.5).log()


def eigen(matrices: Tensor) -> tuple[Tensor, Tensor]:
    """The values, rising, and the vectors. LAPACK fails to converge on the many equal values that dead units give."""
    ramp = 1e-9 * torch.linspace(1, 2, matrices.shape[-1], dtype=torch.float64).diag()
    values, vectors = torch.linalg.eigh(matrices.double() + ramp)
    return values.float(), vectors.float()


def nearest_tenth(likeness: Tensor) -> tuple[Tensor, Tensor]:
    """The values and rows of the tenth of the cohort that is most like each client."""
    return (likeness - 1e6 * torch.eye(len(likeness))).topk(max(1, round(len(likeness) / 10)))


def membership(likeness: Tensor) -> Tensor:
    """How much each client belongs to the group that is most alike."""
    values, vectors = eigen(likeness)
    return vectors[:, -1] * vectors[:, -1].pow(3).sum().sign() * values[-1] / len(likeness) ** 0.5
