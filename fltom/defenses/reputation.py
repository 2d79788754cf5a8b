"""Defenses that judge a client by its record."""

from collections.abc import Sequence
from typing import Literal

import torch
from scipy.special import betainc
from torch import Tensor

from fltom.core import checks
from fltom.core.intention import Verdict
from fltom.core.rules import geometry
from fltom.core.rules.trust import foolsgold_weights
from fltom.defenses.base import Defense, Filter, by_samples, keeping
from fltom.simulation.rounds import Decision, View


def _unlike_their_mean(points: Tensor, weights: Tensor, width: float) -> Tensor:
    """One pass of AFA: which of the points that have any weight are too unlike, or too like, their weighted mean."""
    similarity = geometry.cosines(points, geometry.mean(points, weights)).cpu()
    among = similarity[weights > 0]
    middle, margin = among.quantile(0.5), width * among.std(correction=0) + 1e-12
    return (weights > 0) & (similarity < middle - margin if among.mean() < middle else similarity > middle + margin)


class AdaptiveAveraging(Filter):
    """Drop models whose cosine to the mean stands out; weigh clients by their record. Munoz-Gonzalez et al. 2019."""

    needs_clients = True

    def __init__(self, *, width: float = 2.0, growth: float = 0.5, block: float = 0.95) -> None:
        """
        Args:
            width: How many standard deviations from the median are allowed at first, xi.
            growth: How much that grows with each pass.
            block: A client is blocked for good once it is this likely to be bad.
        """
        self.width, self.growth = checks.positive("width", width), checks.finite("growth", growth, lowest=0)
        self.block = checks.fraction("block", block)

    def screen(self, view: View) -> Sequence[Verdict]:
        clients = view.uploads.clients.tolist()
        good, bad = torch.tensor([self.state.get(client, [3, 3]) for client in clients], dtype=torch.float64).T
        blocked = torch.from_numpy(betainc(good.numpy(), bad.numpy(), 0.5)) >= self.block
        weights = good / (good + bad) * view.uploads.samples.cpu() * ~blocked
        models, width = view.updates + view.broadcast.parameters, self.width
        while weights.any() and (removed := _unlike_their_mean(models, weights, width)).any():
            weights, width = weights * ~removed, width + self.growth
        self._weights = weights
        for client, kept, wins, losses in zip(
            clients, (weights > 0).tolist(), good.tolist(), bad.tolist(), strict=True
        ):
            self.state[client] = [wins + kept, losses + (not kept)]
        return keeping(weights > 0)

    def shares(self, view: View, kept: Tensor) -> Tensor:
        return self._weights / self._weights.sum()


class PaperAdaptiveAveraging(Filter):
    """One pass of `afa` on the updates, with no record and no blocking. FLToM supplement, B.4."""

    def __init__(self, *, width: float = 2.0) -> None:
        """
        Args:
            width: How many standard deviations from the median are allowed.
        """
        self.width = checks.positive("width", width)

    def screen(self, view: View) -> Sequence[Verdict]:
        return keeping(~_unlike_their_mean(view.updates, view.uploads.samples.cpu(), self.width))

    def shares(self, view: View, kept: Tensor) -> Tensor:
        return by_samples(view, kept)


class FoolsGold(Defense):
    """Weigh down the clients whose summed updates resemble another's. Fung et al. 2020."""

    needs_clients = True
    remembers_models = True

    def __init__(
        self, *, layers: Literal["last", "all"] = "last", divide: Literal["clients", "weights"] = "clients"
    ) -> None:
        """
        Args:
            layers: Compare the last layer's weight alone, or whole models.
            divide: Divide the weighted sum by the number of clients, or by the sum of the weights.
        """
        self.layers, self.divide = layers, divide

    def decide(self, view: View) -> Decision:
        clients, compared = view.uploads.clients.tolist(), view.updates
        if self.layers == "last":
            layout = view.server.replica.layout
            compared = compared[:, layout.places()[layout.last_weight()]]
        for client, update in zip(clients, compared, strict=True):
            self.state[client] = update + self.state.get(client, torch.zeros_like(update)).to(update)
        weights = foolsgold_weights(torch.stack([self.state[client] for client in clients]))
        share = float(weights.mean()) if self.divide == "clients" else 1
        return Decision(share * geometry.mean(view.updates, weights), keeping(weights > 0))
