"""Rules that treat each coordinate on its own."""

from collections.abc import Callable
from functools import cache

import numpy as np
import torch
from torch import Tensor

from fltom.core.rules.geometry import check, combine, finite_rows, mean, over_columns, without_broken

# Few rows, if they are long, are sorted fastest by a network. Rows a power of two apart would share cache lines.
NETWORK_ROWS, NETWORK_COLUMNS = 40, 2**15 - 80


def _comparisons(count: int) -> list[tuple[int, int]]:
    """Batcher's odd-even merge sort."""
    spans = [2**power for power in range(count.bit_length()) if 2**power < count]
    return [
        (low, low + gap)
        for span in spans
        for gap in reversed([shorter for shorter in spans if shorter <= span])
        for start in range(gap % span, count - gap, 2 * gap)
        for low in range(start, min(start + gap, count - gap))
        if low // (2 * span) == (low + gap) // (2 * span)
    ]


@cache
def _selection(count: int, f: int) -> list[tuple[int, int, bool, bool]]:
    """Those of the comparisons that part the kept rows from the others, and which of their two results are needed."""
    fates, found = ["kept" if f <= row < count - f else "dropped" for row in range(count)], []
    for low, high in reversed(_comparisons(count)):
        if not fates[low] == fates[high] != "compared":
            found.append((low, high, fates[low] != "dropped", fates[high] != "dropped"))
            fates[low] = fates[high] = "compared"
    return found[::-1]


def _over_chunks(updates: Tensor, work: Callable[[Tensor], Tensor], width: int | None = None) -> Tensor:
    result, wide = updates.new_empty(updates.shape[1]), torch.promote_types(updates.dtype, torch.float32)

    def fill(chunk: Tensor, out: Tensor) -> None:
        out.copy_(work(chunk.to(wide)))

    over_columns(fill, updates.detach(), result, width=width)
    return result


def over_sorted(updates: Tensor, reduce: Callable[[Tensor], Tensor]) -> Tensor:
    """Reduce each coordinate's values, given as a sorted row with any NaN last."""

    def work(chunk: Tensor) -> Tensor:
        if not chunk.is_cpu:
            return reduce(chunk.T.sort().values)
        rows = chunk.numpy().T.copy()
        rows.sort()  # NumPy sorts short rows about ten times as fast as torch does
        return reduce(torch.from_numpy(rows))

    return _over_chunks(updates, work)


def _trimmed(updates: Tensor, f: int) -> Tensor:
    """NaN counts as the highest value."""
    count, kept = len(updates), len(updates) - 2 * f

    def by_network(chunk: Tensor) -> Tensor:
        rows, spare = list(chunk.numpy().copy()), np.empty_like(chunk[0].numpy())
        for low, high, lower, higher in _selection(count, f):
            if lower:
                np.fmin(rows[low], rows[high], out=spare)
            if higher:
                np.maximum(rows[low], rows[high], out=rows[high])
            rows[low], spare = spare, rows[low]
        total = torch.zeros_like(chunk[0])
        for row in rows[f : f + kept]:
            total.add_(torch.from_numpy(row), alpha=1 / kept)
        return total

    if updates.is_cpu and count <= NETWORK_ROWS and updates.shape[1] >= 8 * NETWORK_COLUMNS:
        return _over_chunks(updates, by_network, NETWORK_COLUMNS)
    return over_sorted(updates, lambda rows: rows[:, f : f + kept].div(kept).sum(1))


def trimmed_mean(updates: Tensor, f: int) -> Tensor:
    """Each coordinate's mean without its f lowest and f highest values. Needs n > 2f.

    >>> trimmed_mean(torch.tensor([[1.0], [2.0], [6.0], [-50.0], [90.0]]), f=1)
    tensor([3.])
    """
    check(updates, f, needed=2 * f + 1, rule="the trimmed mean")
    result = _trimmed(updates, f)
    # There may be more broken rows than trimming can remove.
    return result if finite_rows(result[None]) else _trimmed(without_broken(updates), 0)


def median(updates: Tensor) -> Tensor:
    """Each coordinate's median: for an even count, the mean of the middle two.

    >>> median(torch.tensor([[1.0], [2.0], [4.0], [90.0]]))
    tensor([3.])
    """
    check(updates)
    if 2 * int((~finite_rows(updates)).sum()) >= len(updates):
        updates = without_broken(updates)
    return _trimmed(updates, (len(updates) - 1) // 2)


def sign_votes(updates: Tensor) -> Tensor:
    """The sum of the signs in each coordinate."""
    ones = torch.ones(len(updates))
    votes = updates.new_empty(updates.shape[1], dtype=torch.float32)

    def count(chunk: Tensor, out: Tensor) -> None:
        out.copy_(combine(ones, chunk.float().sign()))

    over_columns(count, updates, votes)
    return votes


def robust_learning_rate(updates: Tensor, threshold: float, weights: Tensor | None = None) -> Tensor:
    """The mean, reversed in each coordinate where |sum of signs| is below the threshold.

    >>> robust_learning_rate(torch.tensor([[1.0, 4.0], [2.0, -1.0], [3.0, 3.0]]), threshold=2)
    tensor([ 2., -2.])
    """
    check(updates)
    finite = finite_rows(updates)
    average = mean(updates, finite if weights is None else weights.to(updates.device) * finite)
    return torch.where(sign_votes(without_broken(updates)).abs() >= threshold, average, -average)
