"""What the reasoner reads: features in named columns, beside the beliefs that they are about."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F


@lru_cache(256)
def _places(names: tuple[str, ...], wanted: tuple[str, ...]) -> Tensor:
    places = {name: place for place, name in enumerate(names)}
    with torch.inference_mode(False):  # it outlives the caller's mode
        return torch.tensor([places.get(name, len(names)) for name in wanted], dtype=torch.int64)


class Columns(NamedTuple):
    """`values` has a column for each name, in its last dimension. What is not known is NaN.

    >>> columns = Columns(("a", "b"), torch.tensor([[1.0, 2.0]]))
    >>> columns.pick(["b", "c"])
    tensor([[2., nan]])
    """

    names: tuple[str, ...]
    values: Tensor

    @classmethod
    def of(cls, columns: Mapping[str, Tensor], rows: int) -> "Columns":
        """Each column has a value for every row, or one for all."""
        filled = [column if column.numel() > 1 else column.expand(rows) for column in columns.values()]
        return cls(tuple(columns), torch.stack(filled).T.float() if filled else torch.empty(rows, 0))

    @classmethod
    def joined(cls, parts: Sequence["Columns"]) -> "Columns":
        """The parts' rows one after another, with every column that any of them has."""
        names = tuple(dict.fromkeys(name for own in dict.fromkeys(part.names for part in parts) for name in own))
        return cls(names, torch.cat([part.pick(names) for part in parts]))

    def pick(self, names: Sequence[str]) -> Tensor:
        """A copy of these columns."""
        return F.pad(self.values, (0, 1), value=torch.nan).index_select(-1, _places(self.names, tuple(names)))

    def column(self, name: str) -> Tensor:
        return self.pick([name])[..., 0]

    def rows(self, index: Tensor | slice | Sequence[int] | None) -> "Columns":
        return Columns(self.names, self.values[index])

    def updated(self, other: "Columns") -> "Columns":
        """With the other's columns, added or in the place of these."""
        replaced = set(other.names)
        kept = tuple(name for name in self.names if name not in replaced)
        return Columns(kept + other.names, torch.cat([self.pick(kept), other.values.to(self.values)], -1))


class Cohorts(NamedTuple):
    """Rounds with equally many clients, which are read at once.

    Attributes:
        beliefs: `(rounds, clients, probes, columns)`: the verified ones, if the server has the weights.
        claims: Likewise. A client that makes no claim has its belief here.
        global_beliefs: `(rounds, probes, classes)`.
        features: Their values are `(rounds, clients, names)`.
        belief_version: That of the three kinds of belief.
    """

    beliefs: Tensor
    claims: Tensor
    global_beliefs: Tensor
    features: Columns
    belief_version: int


class Graph(NamedTuple):
    """The network's inputs for some `Cohorts`.

    Attributes:
        clients: `(rounds, clients, inputs)`.
        neighbors: `(rounds, clients, places)`: each client itself, and those whose beliefs are nearest.
        relations: `(rounds, clients, places, 4)`: how it stands to each of them.
    """

    clients: Tensor
    neighbors: Tensor
    relations: Tensor
