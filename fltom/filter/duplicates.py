"""Finding the uploads that are copies of one another."""

from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor

TOLERANCE = 1e-3  # of an update's length
SAMPLE = 2048  # coordinates that are compared first


def duplicate_groups(updates: Tensor, rows: Sequence[int]) -> list[list[int]]:
    """These rows in sets of equal updates, in the order given.

    >>> duplicate_groups(torch.tensor([[1.0, 2.0], [3.0, 4.0], [1.0, 2.0]]), [0, 1, 2])
    [[0, 2], [1]]
    """
    sample = updates[:, :: max(1, updates.shape[1] // SAMPLE)].double()
    alike: dict[int, set[int]] = defaultdict(set)
    for row, other in (torch.cdist(sample, sample) <= 2 * TOLERANCE * sample.norm(dim=1)).nonzero().tolist():
        alike[row].add(other)

    def same(row: int, other: int) -> bool:
        own = updates[row].double()
        return bool((own - updates[other]).norm() <= TOLERANCE * own.norm())

    groups: dict[int, list[int]] = {}  # by their first row
    for row in rows:
        candidates = [first for first in groups if first in alike[row]] if len(alike[row]) > 1 else []
        groups.setdefault(next((first for first in candidates if same(row, first)), row), []).append(row)
    return list(groups.values())
