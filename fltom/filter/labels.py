"""A few labelled inputs, which tell the honest side when label attackers are the majority."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from fltom.belief.inputs import Inputs, count, mapped
from fltom.belief.probes import ClassificationProbe
from fltom.belief.responses import RoundProbes
from fltom.core.layout import Weights
from fltom.core.replica import Replica

Labels = Tensor | np.ndarray | Sequence[int]

MOST_LABELS = 100
RIDGE = 0.1  # of the cohort's total variance over the inputs
SETTLED = 8.0  # standard errors by which the broadcast model's logits follow the labels; a poisoned one stalls near 7
MANY = 0.25  # of the cohort
STARVED = 0.35  # the broadcast model's mean probability of a class, as a share of how often the labels name it
HOLDS = 0.3  # a class's share of all that a client raises
FRESH = 0.1  # a round's share of a client's running fit


class Fit(NamedTuple):
    """
    Attributes:
        clients: How well each one's change follows the labels.
        settled: Whether the broadcast model follows them, so that it can tell the labellings apart.
        holders: `(classes, clients)`: for each class that the broadcast model lacks, the clients who raise it.
    """

    clients: Tensor
    settled: bool
    holders: Tensor


def _unit(values: Tensor) -> Tensor:
    return F.normalize(values, dim=-1, eps=1e-20)


class LabelledInputs:
    """The first inputs of the proxy, with their classes."""

    def __init__(self, labels: Labels, proxy: Inputs, probe: RoundProbes) -> None:
        if not isinstance(probe.kind, ClassificationProbe):
            raise ValueError("labels are for classifiers, and the model is a detector, or has another task")
        given, most = np.asarray(labels.cpu() if isinstance(labels, Tensor) else labels), min(MOST_LABELS, count(proxy))
        if given.ndim != 1 or not 2 <= len(given) <= most:
            raise ValueError(f"labels must be the classes of the proxy's first 2 to {most} inputs, not {given.shape}")
        if not set(given.tolist()) <= set(range(probe.class_count)):
            raise ValueError(f"labels must be whole numbers from 0 to {probe.class_count - 1}")
        if len(set(given)) < 2:
            raise ValueError("labels must hold at least two classes")
        self._labels, self._inputs = torch.tensor(given).long(), mapped(proxy, lambda it: it[: len(given)])

    def fit(self, replica: Replica, broadcast: Weights, updates: Tensor, buffers: Tensor) -> Fit:
        probe, size = RoundProbes(ClassificationProbe, replica, self._inputs, broadcast, 0), len(self._labels)
        found, _ = probe.responses_or_faults(
            len(updates), lambda row: broadcast.moved(updates[row])._replace(buffers=buffers[row])
        )
        changes, logits = found.changes[:, :size].cpu().double().mT, probe.broadcast_logits[:size].cpu().double().T
        truth = (self._labels[probe.kind.rows[:size]] == probe.classes.cpu()[:, None]).double()
        starved = logits.softmax(0).mean(-1) < STARVED * F.normalize(truth.sum(-1), p=1, dim=0)
        truth, prior = truth - truth.mean(-1, keepdim=True), changes.mean(-1, keepdim=True)
        particular = _unit((changes - prior).flatten(1)).view_as(changes)
        # As for the update features, whitening takes out the few patterns that all clients share.
        patterns = particular.flatten(0, 1)
        whiten = torch.linalg.cholesky(patterns.T @ patterns + RIDGE * len(changes) * torch.eye(size)).inverse().T
        white, target = particular @ whiten, truth @ whiten
        favoured = F.normalize(prior[..., 0].relu(), p=1, dim=-1)
        fits = _unit(white.flatten(1)) @ _unit(target.flatten()) + (
            (_unit(white) * _unit(target)).sum(-1) * favoured
        ).sum(-1)
        agreement = _unit((logits - logits.mean(-1, keepdim=True)).flatten()) @ _unit(truth.flatten())
        return Fit(fits, bool(agreement * (size * (len(truth) - 1)) ** 0.5 > SETTLED), favoured.T[starved] > HOLDS)


class Ranking:
    """Each client's running fit, in deviations from its cohort's. It keeps two rounds, so the last can be redone."""

    def __init__(self) -> None:
        self._rounds: dict[int, dict[str, float]] = {}
        self.first: int | None = None  # the first round that it saw

    def panels(
        self, round: int, clients: Sequence[str], fits: Tensor, suspicions: Tensor
    ) -> tuple[list[int], list[list[int]]]:
        """The third of the clients whom the labels and their records favour, and the rest in groups half as large.

        Each group is judged beside that third, so honest clients are the majority wherever the reasoner looks.
        """
        self.first = round if self.first is None else min(self.first, round)
        last = self._rounds.get(max((it for it in self._rounds if it < round), default=round - 1), {})
        earlier = fits.new_tensor([last.get(client, 0.0) for client in clients])
        running = earlier.lerp((fits - fits.mean()) / (fits.std(correction=0) + 1e-12), FRESH)
        self._rounds[round] = dict(zip(clients, running.tolist(), strict=True))
        self._rounds = dict(sorted(self._rounds.items())[-2:])
        order = (running / (running.std(correction=0) + 1e-12) - suspicions).argsort(descending=True)
        favoured = min(len(order), max(2, (len(order) + 1) // 3))
        return order[:favoured].tolist(), [it.tolist() for it in order[favoured:].split(max(1, favoured // 2))]

    def best(self, round: int, clients: Sequence[str], groups: Tensor) -> list[int]:
        """Of each group that has any members, the one who follows the labels best."""
        running = self._running(round, clients)
        return running.where(groups, -torch.inf).argmax(1)[groups.any(1)].tolist()

    def among(self, round: int, clients: Sequence[str], poisoners: Tensor) -> Tensor:
        """Where many clients are found to poison their data: all who follow the labels no better than most of them."""
        running = self._running(round, clients)
        if poisoners.sum() < max(2, MANY * len(clients)):
            return torch.zeros_like(poisoners)
        return running <= running[poisoners].quantile(0.8)

    def _running(self, round: int, clients: Sequence[str]) -> Tensor:
        return torch.tensor([self._rounds[round][client] for client in clients])

    def state_dict(self) -> dict[str, Any]:
        return {"ranking": [[round, dict(fits)] for round, fits in self._rounds.items()], "ranked_since": self.first}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """A state that holds no ranking starts one."""
        self._rounds = {round: dict(fits) for round, fits in state.get("ranking", [])}
        self.first = state.get("ranked_since", 1 if self._rounds else None)
