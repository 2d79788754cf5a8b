"""Krum, and the rules built on it."""

import torch
from torch import Tensor

from fltom.core.rules.coordinatewise import over_sorted
from fltom.core.rules.geometry import check, finite_rows, mean, squared_distances, without_broken


def _ranking(distances: Tensor, f: int) -> Tensor:
    """Rows from the best to the worst, by the summed squared distance to their n - f - 2 nearest others."""
    ordered = distances.sort(1).values  # each row's own zero comes first
    scores = ordered[:, : max(1, len(distances) - f - 2) + 1].sum(1)
    # Two rows that are each other's nearest can tie. The one nearer to everyone wins, whatever their order.
    by_total = ordered.nan_to_num(posinf=0).sum(1).argsort(stable=True)
    return by_total[scores[by_total].argsort(stable=True)]


def krum_selection(updates: Tensor, f: int, m: int | None = None, *, iterative: bool = False) -> Tensor:
    """Which rows Multi-Krum keeps: the m best, scored once (n - f by default) or again after each pick."""
    check(updates, f, needed=2 * f + 3 if f else 1, rule="Multi-Krum")
    if m is None:  # once fewer than 2f + 3 are left to pick from, Krum may pick an attacker
        m = max(1, len(updates) - 2 * f - 2) if iterative else len(updates) - f
    if not 1 <= m <= len(updates):
        raise ValueError(f"Multi-Krum cannot keep m = {m} of {len(updates)} clients")
    distances = squared_distances(updates)
    kept = torch.zeros(len(updates), dtype=torch.bool, device=updates.device)
    for count in [1] * m if iterative else [m]:
        left = (~kept).nonzero()[:, 0]
        kept[left[_ranking(distances[left][:, left], f)[:count]]] = True
    return kept & distances.diagonal().isfinite()


def multi_krum(updates: Tensor, f: int, m: int | None = None, *, iterative: bool = False) -> Tensor:
    """The mean of the m updates, n - f by default, that lie closest to their n - f - 2 nearest. Needs n > 2f + 2.

    >>> multi_krum(torch.tensor([[0.0], [1.0], [2.0], [5.0], [90.0]]), f=1)
    tensor([2.])
    """
    return mean(updates, krum_selection(updates, f, m, iterative=iterative))


def bulyan_selection(updates: Tensor, f: int) -> Tensor:
    """The n - 2f rows that repeated Krum picks."""
    check(updates, f, needed=4 * f + 3 if f else 1, rule="Bulyan")
    return krum_selection(updates, f, len(updates) - 2 * f, iterative=True) & finite_rows(updates)


def mean_around_median(updates: Tensor, f: int) -> Tensor:
    """In each coordinate, the mean of the n - 2f values nearest the median."""
    updates = without_broken(updates)
    count = len(updates)

    def reduce(rows: Tensor) -> Tensor:
        middle = rows[:, [(count - 1) // 2, count // 2]].double().mean(1, keepdim=True)
        nearest = (rows - middle).abs().argsort(dim=1, stable=True)[:, : max(1, count - 2 * f)]
        return rows.gather(1, nearest).mean(1)

    return over_sorted(updates, reduce)


def bulyan(updates: Tensor, f: int) -> Tensor:
    """Pick n - 2f updates by Krum; in each coordinate average the n - 4f nearest their median. Needs n >= 4f + 3."""
    return mean_around_median(updates[bulyan_selection(updates, f) | ~finite_rows(updates).any()], f)
