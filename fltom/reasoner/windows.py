"""Consecutive rounds of one federation, with the truth: what the reasoner is trained and scored on."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from fltom.reasoner.inputs import ReasonerInputs
from fltom.reasoner.network import HISTORY


class Windows(NamedTuple):
    """One or more windows as one graph.

    Attributes:
        recent: Each node's history, as `Reasoner.classify` takes it.
        truth: Each node's position among the five intentions.
        weights: Each node's weight in the loss.
    """

    inputs: ReasonerInputs
    recent: Tensor
    truth: Tensor
    weights: Tensor

    def labels(self, classes: int) -> Tensor:
        return self.truth.clamp_max(classes - 1)

    def between(self, first: int, last: int) -> "Windows":
        """These rounds, the last not among them, with no history from before."""
        clients, edges, relations, rounds = self.inputs
        start, stop = torch.searchsorted(rounds, torch.tensor([first, last])).tolist()
        nodes, links = slice(start, stop), slice(*torch.searchsorted(edges[1], torch.tensor([start, stop])).tolist())
        inputs = ReasonerInputs(clients[nodes], edges[:, links] - start, relations[links], rounds[nodes] - first)
        return Windows(inputs, (self.recent[nodes] - start).clamp_min(-1), self.truth[nodes], self.weights[nodes])

    @staticmethod
    def join(parts: Sequence["Windows"], weight: float) -> "Windows":
        recent, nodes = [], 0
        for part in parts:
            recent.append(torch.where(part.recent < 0, -1, part.recent + nodes))
            nodes += len(part.truth)
        return Windows(
            ReasonerInputs.join([part.inputs for part in parts]),
            torch.cat(recent),
            torch.cat([part.truth for part in parts]),
            weight * torch.cat([part.weights for part in parts]),
        )


def histories(clients: Tensor) -> Tensor:
    """For each entry, itself and the same client's earlier ones.

    >>> histories(torch.tensor([7, 8, 8, 7]))[:, :3].tolist()
    [[0, -1, -1], [1, -1, -1], [2, 1, -1], [3, 0, -1]]
    """
    order = clients.argsort(stable=True)
    back = order.argsort()[:, None] - torch.arange(HISTORY)
    earlier = order[back.clamp_min(0)]
    return torch.where((back >= 0) & (clients[earlier] == clients[:, None]), earlier, -1)
