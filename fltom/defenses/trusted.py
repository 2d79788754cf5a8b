"""Defenses that need a few labelled samples on the server."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from fltom.core import checks
from fltom.core.intention import Verdict
from fltom.core.layout import Weights
from fltom.core.rules.geometry import cosines
from fltom.core.rules.trust import fltrust
from fltom.core.seeds import derive, stream
from fltom.defenses.base import Defense, Filter, keeping
from fltom.simulation.rounds import Client, Decision, Server, View


def _require_trusted(rule: str, server: Server) -> None:
    if not len(server.trusted):
        raise ValueError(f"{rule} needs labelled samples on the server, and --data.trusted is 0")


class FLTrust(Defense):
    """Weigh updates by their cosine to the server's own, trained on its root set, at its length. Cao et al. 2021."""

    def setup(self, server: Server) -> None:
        _require_trusted("FLTrust", server)

    def decide(self, view: View) -> Decision:
        server, seed = view.server, derive(view.server.seed, "root", view.round)
        training = server.training.in_round(view.round, server.rounds)
        trained = training.run(server.task, server.replica, view.broadcast, server.trusted, seed)
        root = trained.parameters - view.broadcast.parameters
        return Decision(fltrust(view.updates, root), keeping(cosines(view.updates, root) > 0))


def _lowered(score: Any, share: float) -> Any:
    """A regression's score can be negative."""
    return score * (1 - share if score >= 0 else 1 + share)


def siren_selection(updates: Tensor, accuracies: Tensor, alarms: Tensor, tolerance: float) -> Tensor:
    """Whom SIREN's server keeps, given each model's accuracy on the root set and who raised an alarm."""
    everyone = torch.ones_like(alarms)

    def passing(group: Tensor) -> Tensor:
        best = int(accuracies.masked_fill(~group, -torch.inf).argmax())
        aligned = (cosines(updates, updates[best]).cpu() > 0) | (torch.arange(len(group)) == best)
        return group & aligned & (accuracies >= _lowered(accuracies[best], tolerance))

    if alarms.sum() < 2:
        return passing(everyone) if alarms.any() else everyone
    alarmers = passing(alarms)
    if not torch.equal(alarmers, alarms) or alarms.all():
        return alarmers
    return alarms if accuracies[~alarms].max() < _lowered(accuracies[alarms].max(), tolerance) else passing(~alarms)


class Siren(Filter):
    """Clients raise an alarm when the global model does worse for them; the server then tests all. Guo et al. 2021."""

    needs_clients = True
    remembers_models = True

    def __init__(self, *, client_tolerance: float = 0.04, server_tolerance: float = 0.1, ban: float = 0.45) -> None:
        """
        Args:
            client_tolerance: A client alarms when the global model is this share worse than its own last one.
            server_tolerance: A model passes when it is at most this share worse than the best.
            ban: A client is banned when its penalty reaches this share of the run's rounds.
        """
        self.client_tolerance = checks.fraction("client_tolerance", client_tolerance)
        self.server_tolerance = checks.fraction("server_tolerance", server_tolerance)
        self.ban = checks.positive("ban", ban)

    def setup(self, server: Server) -> None:
        _require_trusted("SIREN", server)

    def prepare(self, client: Client, broadcast: Weights, server: Server) -> None:
        if len(client.data) < 2:
            return
        order = torch.randperm(len(client.data), generator=stream(server.seed, "held out", client.id))
        cut = max(1, len(order) // 10)
        held_out, client.data = client.data[order[:cut]].decoded(), client.data[order[cut:]]
        if client.id in self.state:
            held_out = client.poison(held_out) if client.poison else held_out
            own = Weights(*(vector.to(server.replica.device) for vector in self.state[client.id]["model"]))
            if server.score(broadcast, held_out) < _lowered(server.score(own, held_out), self.client_tolerance):
                client.start, client.report = own, 1.0

    def screen(self, view: View) -> Sequence[Verdict]:
        uploads, server = view.uploads, view.server
        models = [uploads.weights(row, view.broadcast) for row in range(len(uploads))]
        records = [self.state.setdefault(client, {"penalty": 0.0}) for client in uploads.clients.tolist()]
        free = torch.tensor([record["penalty"] < max(1, int(self.ban * server.rounds)) for record in records])
        alarms, kept = (uploads.reports.cpu() > 0)[free], free.clone()
        if alarms.any():
            accuracies = torch.tensor([server.score(model, server.trusted) for model in models])
            kept[free] = siren_selection(view.updates[free], accuracies[free], alarms, self.server_tolerance)
        for record, model, keep, unbanned in zip(records, models, kept, free, strict=True):
            record["model"] = [vector.clone() for vector in model]
            if unbanned:
                record["penalty"] = max(0.0, record["penalty"] + (-0.5 if keep else 1))
        return keeping(kept)
