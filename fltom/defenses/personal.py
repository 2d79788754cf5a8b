"""Rules in which every client keeps a model of its own."""

from abc import abstractmethod
from typing import Literal

from torch import Tensor

from fltom.core import checks
from fltom.core.layout import Weights
from fltom.core.rules.geometry import combine
from fltom.core.rules.mixing import buckets, nearest
from fltom.core.seeds import derive
from fltom.defenses.base import Defense
from fltom.simulation.rounds import Client, Decision, Server, View


class Personal(Defense):
    """Each client goes on from its own average of the round's models. The global model is the mean of those.

    A client that is not sampled, or that an earlier filter rejects, keeps its offset from the global model.
    """

    needs_clients = True
    remembers_models = True

    @abstractmethod
    def shares(self, view: View) -> Tensor:
        """A matrix whose row i holds the share of each upload in client i's next model."""

    def decide(self, view: View) -> Decision:
        mixed = combine(self.shares(view), view.updates)
        step = mixed.mean(0)
        common = view.broadcast.parameters + step
        for client, update in zip(view.uploads.clients.tolist(), mixed, strict=True):
            self.state[client] = (view.broadcast.parameters + update, common)
        return Decision(step)

    def prepare(self, client: Client, broadcast: Weights, server: Server) -> None:
        client.start = self.deliver(client, broadcast, server)

    def deliver(self, client: Client, final: Weights, server: Server) -> Weights:
        if client.id not in self.state:
            return final
        own, common = (vector.to(final.parameters) for vector in self.state[client.id])
        return final._replace(parameters=own + (final.parameters - common))


class FedKNN(Personal):
    """Each client averages its model with its k nearest. Zhao et al. 2023, as the FLToM supplement gives it."""

    def __init__(self, *, k: int = 5, compare: Literal["updates", "beliefs"] = "updates") -> None:
        """
        Args:
            k: How many neighbours, the client itself aside.
            compare: Measure nearness between the models, or between the claimed beliefs.
        """
        self.k = checks.at_least("k", 1, k)
        self.compare = compare

    def challenge(self, round: int) -> int | None:
        return derive("challenge", round) if self.compare == "beliefs" else None

    def shares(self, view: View) -> Tensor:
        claims = view.uploads.claims if self.compare == "beliefs" else None
        return nearest(view.updates if claims is None else claims.flatten(1), self.k + 1)


class PaperBucketing(Personal):
    """Each random bucket's clients get its mean, averaged with the nearest buckets'. FLToM supplement, B.4."""

    def __init__(self, *, size: int = 3, neighbors: int = 2) -> None:
        """
        Args:
            size: How many clients share a bucket.
            neighbors: How many other buckets each one is averaged with.
        """
        self.size = checks.at_least("size", 1, size)
        self.neighbors = checks.at_least("neighbors", 0, neighbors)

    def shares(self, view: View) -> Tensor:
        groups = buckets(len(view.updates), self.size, view.generator("buckets")).to(view.updates.device)
        return (groups.T > 0).double() @ nearest(combine(groups, view.updates), self.neighbors + 1) @ groups
