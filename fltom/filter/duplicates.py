"""Finding the uploads that are copies of one another."""

from collections.abc import Sequence

import torch
from scipy.spatial import KDTree
from torch import Tensor

from fltom.core.rules.geometry import distances_to, norms
from fltom.core.seeds import stream
from fltom.filter.batch import Streamed

TOLERANCE = 1e-3  # of an update's length
BELIEF_TOLERANCE = 4e-3  # of a belief's, which other hardware may round to other levels
SAMPLE = 2048  # coordinates that are compared first
DIRECTIONS = 8  # in which they are searched, so that not every two are compared


def sample_of(updates: Tensor) -> Tensor:
    return updates[:, :: max(1, updates.shape[1] // SAMPLE)].to("cpu", copy=True)


def duplicate_groups(
    updates: Tensor | Streamed, rows: Sequence[int], sample: Tensor | None = None, tolerance: float = TOLERANCE
) -> list[list[int]]:
    """These rows in sets of equal updates, in the order given. Streamed ones need their `sample_of`.

    >>> duplicate_groups(torch.tensor([[1.0, 2.0], [3.0, 4.0], [1.0, 2.0]]), [0, 1, 2])
    [[0, 2], [1]]
    """
    sample = (sample_of(updates) if sample is None else sample)[list(rows)].double()  # type: ignore[arg-type]
    directions = torch.randn(sample.shape[1], DIRECTIONS, generator=stream("duplicates"), dtype=torch.float64)
    sample = sample.nan_to_num(0, 0, 0).clamp(-1e100, 1e100)
    points, reach = (sample @ torch.linalg.qr(directions).Q).numpy(), 2 * tolerance * sample.norm(dim=1)
    tree, groups, taken = KDTree(points), [], set[int]()

    def same(first: int, other: int) -> bool:
        if (sample[first] - sample[other]).norm() > reach[other]:
            return False
        own = updates[rows[other]][None]
        return bool(distances_to(own, updates[rows[first]]) <= tolerance * norms(own))

    alone = (tree.query(points, 2)[0][:, 1] > 2 * reach.numpy()).tolist()
    for first in (place for place in range(len(rows)) if place not in taken):
        near = [] if alone[first] else sorted(tree.query_ball_point(points[first], 2 * float(reach[first])))
        copies = [other for other in near if other > first and other not in taken and same(first, other)]
        taken.update(copies)
        groups.append([rows[place] for place in (first, *copies)])
    return groups
