"""FLDetector: an honest client's next update can be predicted from its last."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import torch
from torch import Tensor

from fltom.core import checks
from fltom.core.intention import Verdict
from fltom.core.rules.coordinatewise import median
from fltom.core.rules.geometry import norms
from fltom.defenses.base import Filter, admitted_rows, by_samples, keeping
from fltom.simulation.rounds import Decision, View


def hessian_times(steps: Tensor, changes: Tensor, vector: Tensor) -> Tensor:
    """L-BFGS's Hessian, in its compact form, times a vector. Rows are past steps and their changes of gradient."""
    steps, changes, vector = steps.double(), changes.double(), vector.double()
    products = steps @ changes.T
    scale = (products[-1, -1] / steps[-1].square().sum()).nan_to_num(0, 0, 0)
    lower = products.tril(-1)
    middle = torch.cat(
        [torch.cat([scale * steps @ steps.T, lower], 1), torch.cat([lower.T, -products.diagonal().diag()], 1)]
    )
    basis = torch.cat([scale * steps, changes])
    return scale * vector - torch.linalg.pinv(middle.nan_to_num(0, 0, 0)) @ (basis @ vector) @ basis


def _scatter(values: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """For each row of sorted values: the scatter as one cluster, as the best two, and where the upper one begins."""
    centred = values - values.mean(-1, keepdim=True)
    count, total = values.shape[-1], centred.square().sum(-1)
    below = torch.arange(1, count)
    explained, cut = (centred.cumsum(-1)[..., :-1].square() * count / (below * (count - below))).max(-1)
    return total, (total - explained).clamp_min(1e-12), cut + 1


def upper_cluster(scores: Tensor, generator: torch.Generator, references: int = 20) -> Tensor:
    """The higher of two clusters by 2-means, if the gap statistic prefers two clusters to one; otherwise nobody."""
    if len(scores) < 3 or not scores.max() > scores.min():
        return torch.zeros(len(scores), dtype=torch.bool)
    ordered = scores.double().sort().values
    one, two, cut = _scatter((ordered - ordered[0]) / (ordered[-1] - ordered[0]))
    even = torch.rand(references, len(scores), generator=generator, dtype=torch.float64).sort().values
    even_one, even_two, _ = _scatter(even)
    error = even_two.log().std(correction=0) * math.sqrt(1 + 1 / references)
    several = even_one.log().mean() - one.log() < even_two.log().mean() - two.log() - error
    return (scores >= ordered[cut]) & several


class FLDetector(Filter):
    """Ban the cluster of clients whose updates are hardest to predict; training is not restarted. Zhang et al. 2022."""

    needs_clients = True
    remembers_models = True

    def __init__(self, *, start: int = 50, window: int = 10, rule: Literal["median", "fedavg"] = "median") -> None:
        """
        Args:
            start: The first round in which clients may be banned.
            window: How many rounds the Hessian and the scores look back.
            rule: What aggregates the others, if no rule follows.
        """
        self.rule = rule
        self.start, self.window = checks.at_least("start", 1, start), checks.at_least("window", 1, window)

    def screen(self, view: View) -> Sequence[Verdict]:
        state, clients = self.state, view.uploads.clients.tolist()
        if not state:
            state.update(models=[], updates={}, errors={}, banned=[])
        state["models"] = [*state["models"], view.broadcast.parameters.cpu()][-self.window - 2 :]
        updates = dict(zip(clients, view.updates.cpu(), strict=True))
        known = [client for client in clients if client in state["updates"]]
        if len(state["models"]) > 2 and known:
            # Updates run against the gradient, so a step's change of gradient is that step minus the next.
            steps = torch.stack(state["models"]).diff(dim=0)
            expected = -hessian_times(steps[:-1], -steps.diff(dim=0), steps[-1])
            errors = norms(torch.stack([updates[client] - state["updates"][client] for client in known]) - expected)
            for client, error in zip(known, (errors / errors.sum()).nan_to_num(0).tolist(), strict=True):
                state["errors"][client] = [*state["errors"].get(client, []), error][-self.window :]
        state["updates"] |= {client: update.clone() for client, update in updates.items()}
        scored = [client for client in clients if client in state["errors"]]
        if view.round >= self.start and not state["banned"]:  # the original stops looking once it has found them
            scores = torch.tensor([sum(state["errors"][c]) / len(state["errors"][c]) for c in scored])
            found = upper_cluster(scores, view.generator("gap")).tolist()
            state["banned"] = [client for client, malicious in zip(scored, found, strict=True) if malicious]
        return keeping(torch.tensor([client not in state["banned"] for client in clients]), "it is banned")

    def shares(self, view: View, kept: Tensor) -> Tensor:
        return by_samples(view, kept)

    def decide(self, view: View) -> Decision:
        decision = super().decide(view)
        if self.rule == "median" and (kept := admitted_rows(decision.verdicts or [])).any():
            return replace(decision, update=median(view.updates[kept]))
        return decision
