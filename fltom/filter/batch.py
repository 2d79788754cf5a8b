"""A round's uploads as flat rows."""

from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor

from fltom.belief.definition import Belief
from fltom.belief.responses import RoundProbes
from fltom.core.layout import Layout, State, Weights
from fltom.core.rules.geometry import norms

Result = TypeVar("Result")


@dataclass(frozen=True)
class Streamed:
    """Rows that are too large to hold together. Each is made anew when it is asked for."""

    count: int
    make: Callable[[int], Tensor]

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, row: int) -> Tensor:
        return self.make(row)


class Batch(NamedTuple):
    """Well-formed uploads, a row for each, of those tensors alone that somebody changed.

    Attributes:
        common: The parameters that several clients changed, unless that is all of them.
        trained: All parameters that are trained, changed or not; by default those of `layout`.
    """

    layout: Layout
    broadcast: Weights
    updates: Tensor | Streamed
    buffers: Tensor
    counters: Tensor
    common: Collection[str] | None = None
    trained: list[str] | None = None

    def weights(self, row: int) -> Weights:
        update, start = self.updates[row], self.broadcast.parameters
        parameters = update.add_(start) if isinstance(self.updates, Streamed) else update + start
        return Weights(parameters, self.buffers[row], self.counters[row])

    def blocks(self, work: Callable[[Tensor, slice], Result]) -> Iterator[Result]:
        """`work(updates, rows)` for as many rows at a time as are held."""
        if isinstance(self.updates, Tensor):
            yield work(self.updates, slice(None))
        else:
            yield from (work(self.updates[row][None], slice(row, row + 1)) for row in range(len(self.updates)))

    def lengths(self) -> Tensor:
        """Those of the updates, on the CPU."""
        return torch.cat(list(self.blocks(lambda updates, _: norms(updates).cpu())))

    def restore(self, weights: Weights, like: State) -> dict[str, Tensor]:
        """A new state dict with the keys, dtypes and devices of `like`, and its values where nobody changed them."""
        views = self.layout.views(weights)
        return {name: views.get(name, tensor).detach().to(tensor, copy=True) for name, tensor in like.items()}


class FlatUploads(Mapping[Any, State]):
    """Uploads that are rows of matrices already, as a simulator holds them, so that the intake need not copy them.

    Attributes:
        probes: The round's, and `beliefs` these uploads' answers, which such a caller has computed too.
    """

    def __init__(self, clients: Iterable[Hashable], batch: Batch, probes: RoundProbes, beliefs: Tensor) -> None:
        self.batch, self.probes, self.beliefs = batch, probes, beliefs
        self._rows = {client: row for row, client in enumerate(clients)}

    def __getitem__(self, client: Hashable) -> State:
        return self.batch.layout.views(self.batch.weights(self._rows[client]))

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self._rows)

    def __len__(self) -> int:
        return len(self._rows)


class AnsweredClaims(dict[Any, Belief]):
    """Beliefs by client, with the probes that they answer, as a simulator has them."""

    def __init__(self, clients: Iterable[Hashable], tables: Tensor, probes: RoundProbes) -> None:
        super().__init__(zip(clients, map(probes.claim, tables), strict=True))
        self.probes = probes
