"""Distances and averages that one wild row cannot spoil."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import torch
from threadpoolctl import ThreadpoolController
from torch import Tensor

from fltom.core.threads import MOST_WORKERS, share_out, worker_count

# Values handled at a time, so that there is no second copy: what fits a CPU's cache, or what keeps a GPU busy.
CHUNK = {True: 2**18, False: 2**24}

_libraries = cache(ThreadpoolController)


def check(updates: Tensor, f: int = 0, *, needed: int = 1, rule: str = "a rule") -> None:
    if updates.ndim != 2 or not updates.is_floating_point():
        raise ValueError(f"updates must be a float tensor of shape (clients, parameters), not {tuple(updates.shape)}")
    if f < 0:
        raise ValueError(f"f must be at least 0, not {f}")
    if len(updates) < needed:
        raise ValueError(f"{rule} with f = {f} needs at least {needed} clients, and there are {len(updates)}")


def finite_rows(matrix: Tensor) -> Tensor:
    finite = matrix.sum(1).isfinite()  # one pass, which settles it unless a sum overflows
    return finite if finite.all() else matrix.amax(1).isfinite() & matrix.amin(1).isfinite()


def without_broken(updates: Tensor) -> Tensor:
    """The rows that are finite, or one row of zeros if none is."""
    check(updates)
    finite = finite_rows(updates)
    return updates if finite.all() else updates[finite] if finite.any() else torch.zeros_like(updates[:1])


def over_columns(work: Callable[..., Tensor | None], *matrices: Tensor, width: int | None = None) -> Any:
    """`work` on each chunk of the matrices' columns, and the sum of what it returns. CPU threads share the chunks."""
    first = matrices[0]
    width = width or max(1024, CHUNK[first.is_cpu] // max(len(first), 32))
    chunks = list(zip(*(matrix.split(width, dim=-1) for matrix in matrices), strict=True))

    def add_up(part: int, _: int) -> Any:
        return sum(found for columns in chunks[part::parts] if (found := work(*columns)) is not None)

    parts = min(MOST_WORKERS, len(chunks) // 8 + 1)  # the same with any number of threads, and so is the rounding
    return sum(share_out(add_up, range(parts), worker_count(first.device, parts)))


# These four work in float64: there 1e30 can be squared, and distances between close rows survive the subtraction of
# their norms.


def norms(updates: Tensor) -> Tensor:
    """Each row's length."""
    return over_columns(lambda chunk: torch.linalg.vector_norm(chunk.double(), dim=1).square(), updates).sqrt()


def distances_to(updates: Tensor, centre: Tensor) -> Tensor:
    """Each row's distance from the centre, without a second copy of the rows."""

    def squared(chunk: Tensor, piece: Tensor) -> Tensor:
        return torch.linalg.vector_norm((chunk - piece).double(), dim=1).square()

    return over_columns(squared, updates, centre).sqrt()


def dots(updates: Tensor, vector: Tensor) -> Tensor:
    """Each row's product with the vector."""
    return over_columns(lambda chunk, piece: chunk.double() @ piece.double(), updates, vector)


def gram(updates: Tensor) -> Tensor:
    """The product of every two rows."""

    def product(chunk: Tensor) -> Tensor:
        wide = chunk.double()
        if not wide.is_cpu or len(wide) > 64:
            return wide @ wide.T
        with np.errstate(invalid="ignore", over="ignore"):  # NumPy computes only half of a symmetric product
            return torch.from_numpy(wide.numpy() @ wide.numpy().T)

    with _libraries().limit(limits=1, user_api="blas"):  # the threads are ours
        return over_columns(product, updates.detach())


def cosines(updates: Tensor, vector: Tensor) -> Tensor:
    """Each row's cosine to the vector; 0 where either is zero or not finite."""
    return (dots(updates, vector) / (norms(updates) * norms(vector[None]))).nan_to_num(0, 0, 0)


def pairwise_cosines(updates: Tensor) -> Tensor:
    products = gram(updates)
    lengths = products.diagonal().sqrt()
    return (products / lengths.outer(lengths)).nan_to_num(0, 0, 0).clamp(-1, 1)


def squared_distances(updates: Tensor) -> Tensor:
    """Between every two rows. A row that is not finite is infinitely far from all, itself included."""
    products = gram(updates)
    lengths = products.diagonal()
    return (lengths[:, None] + lengths - 2 * products).nan_to_num(torch.inf, torch.inf, torch.inf).clamp_min(0)


@torch.no_grad()
def combine(weights: Tensor, updates: Tensor) -> Tensor:
    """`weights @ updates`, in which a row that is not finite counts as zero."""
    dtype = torch.promote_types(updates.dtype, torch.float32)
    weights = weights.to(updates.device, dtype)
    result = updates.new_empty(*weights.shape[:-1], updates.shape[1])

    def add_up(chunk: Tensor, out: Tensor) -> None:
        total = weights @ chunk.to(dtype)
        out.copy_(total if total.sum().isfinite() else weights @ chunk.nan_to_num(0, 0, 0).to(dtype))

    over_columns(add_up, updates, result)
    return result


def mean(updates: Tensor, weights: Tensor) -> Tensor:
    """The weighted mean; no step when every weight is zero.

    >>> mean(torch.tensor([[0.0], [4.0], [torch.nan]]), torch.tensor([3, 1, 0]))
    tensor([1.])
    """
    weights = weights.double()
    return combine(weights / weights.sum().clamp_min(1e-300), updates)


def clip_factors(lengths: Tensor, limit: Tensor | float) -> Tensor:
    """What shortens each length to the limit; 0 for one that is not finite."""
    return torch.where(lengths <= limit, 1.0, limit / lengths).nan_to_num(0, 0, 0)


def clip(updates: Tensor, limit: Tensor | float) -> Tensor:
    """Rows shortened to the limit. A row that is not finite becomes zero."""
    return (updates * clip_factors(norms(updates), limit)[:, None].to(updates.dtype)).nan_to_num_(0, 0, 0)
