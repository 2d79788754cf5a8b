"""Rules that weigh updates by where they point."""

import torch
from torch import Tensor

from fltom.core.rules.coordinatewise import sign_votes
from fltom.core.rules.geometry import check, combine, cosines, finite_rows, norms, pairwise_cosines


def fltrust(updates: Tensor, root_update: Tensor) -> Tensor:
    """The updates, each as long as the server's own, weighted by their positive cosine to it.

    >>> fltrust(torch.tensor([[2.0, 0.0], [-9.0, 0.0]]), torch.tensor([1.0, 0.0]))
    tensor([1., 0.])
    """
    check(updates)
    trust = cosines(updates, root_update).clamp_min(0)
    return combine((trust / trust.sum() * norms(root_update[None]) / norms(updates)).nan_to_num(0, 0, 0), updates)


def foolsgold_weights(histories: Tensor) -> Tensor:
    """Weights from 0 to 1 that fall as a client's summed updates resemble another's."""
    check(histories)
    if len(histories) == 1:
        return torch.ones(1, dtype=torch.float64, device=histories.device)
    similar = pairwise_cosines(histories).fill_diagonal_(0)
    closest = similar.amax(1)
    pardoned = torch.where(closest[:, None] < closest, similar * closest[:, None] / closest, similar)
    weights = (1 - pardoned.amax(1)).clamp(0, 1) * finite_rows(histories)
    return ((weights / weights.max().clamp_min(1e-6)).logit() + 0.5).clamp(0, 1)


def dnc_selection(
    updates: Tensor, drop: int, generator: torch.Generator, coordinates: int = 10_000, repeats: int = 1
) -> Tensor:
    """The rows that are never among the `drop` furthest along the top singular vector of sampled coordinates."""
    check(updates, drop, needed=drop + 1, rule="DnC")
    kept = finite_rows(updates)
    rows = kept.nonzero()[:, 0]
    drop -= len(updates) - len(rows)
    for _ in range(repeats if drop > 0 else 0):
        sample = updates[:, torch.randperm(updates.shape[1], generator=generator)[:coordinates]][rows].double()
        centred = sample - sample.mean(0)
        # The rows' projections on the top right singular vector are a multiple of the top left one.
        top = torch.linalg.eigh(centred @ centred.T).eigenvectors[:, -1]
        kept[rows[top.abs().topk(drop).indices]] = False
    return kept


def alignins_selection(updates: Tensor, parameters: Tensor, top: float = 0.3, radius: float = 1.0) -> Tensor:
    """The rows whose cosine to the model, and whose agreement with the majority's signs, are both ordinary."""
    check(updates)
    kept = finite_rows(updates)
    if not kept.any():
        return kept
    finite = updates[kept]
    majority = sign_votes(finite).sign()
    largest = (row.abs().topk(max(1, int(top * len(row)))).indices for row in finite)
    agreement = [(row[at].sign() == majority[at]).double().mean() for row, at in zip(finite, largest, strict=True)]
    figures = torch.stack([cosines(finite, parameters), torch.stack(agreement)], 1)
    ordinary = (figures - figures.quantile(0.5, dim=0)).abs() <= radius * figures.std(0, correction=0) + 1e-12
    return kept.masked_scatter(kept, ordinary.all(1))
