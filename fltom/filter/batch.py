"""A round's uploads as the rows of matrices."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fltom.belief.responses import Responses, RoundProbes
from fltom.core.layout import Layout, State, Weights


class Batch(NamedTuple):
    """Well-formed uploads as flat rows, of those tensors alone that somebody changed.

    Attributes:
        sent: Three matrices with a row for each upload: its update, its buffers and its counters.
        common: Which parameters several clients changed, unless that is all of them.
        trained: The global state's trained parameters, unless `layout` holds just those.
    """

    layout: Layout
    broadcast: Weights
    sent: Weights
    common: Tensor | None = None
    trained: State | None = None

    def weights(self, row: int) -> Weights:
        return Weights(*(matrix[row] for matrix in self.sent)).moved(self.broadcast.parameters)

    def sampled(self, draw: Callable[[int], Tensor]) -> tuple[Tensor, Tensor]:
        """The updates and the broadcast parameters, on the CPU, at coordinates that no upload has a say in.

        Args:
            draw: From the number of all trained parameters to some of them, in rising order.
        """
        updates, parameters = self.sent.parameters, self.broadcast.parameters
        if self.trained is None:
            columns = draw(len(parameters)).to(parameters.device)
            return updates[:, columns].cpu().float(), parameters[columns].cpu().float()
        columns, places = draw(sum(it.numel() for it in self.trained.values())), self.layout.places()
        moves, values = [], []
        for name, tensor in self.trained.items():
            own, columns = columns[(columns >= 0) & (columns < tensor.numel())], columns - tensor.numel()
            values.append(tensor.detach().reshape(-1)[own].cpu().float())
            moved = updates[:, places[name]][:, own] if name in places else torch.zeros(len(updates), len(own))
            moves.append(moved.cpu().float())
        return torch.cat(moves, 1), torch.cat(values)

    def restore(self, weights: Weights, like: State) -> dict[str, Tensor]:
        """A new state dict with the keys, dtypes and devices of `like`, and its values where nobody changed them."""
        views = self.layout.views(weights)
        return {name: views.get(name, tensor).detach().to(tensor, copy=True) for name, tensor in like.items()}


class FlatUploads(Mapping[Any, State]):
    """Uploads that are rows of matrices already, as a simulator holds them, so that the intake need not copy them.

    Attributes:
        answered: The round's probes and these uploads' responses, which such a caller has computed too.
    """

    def __init__(self, clients: Iterable[Hashable], batch: Batch, answered: tuple[RoundProbes, Responses]) -> None:
        self.batch, self.answered = batch, answered
        self._rows = {client: row for row, client in enumerate(clients)}

    def __getitem__(self, client: Hashable) -> State:
        return self.batch.layout.views(self.batch.weights(self._rows[client]))

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self._rows)

    def __len__(self) -> int:
        return len(self._rows)
