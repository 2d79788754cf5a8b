"""What is measured of each upload by itself: above all, how its model answers the round's probes."""

from collections.abc import Container
from dataclasses import dataclass

import torch
from torch import Size, Tensor, nn

from fltom.belief.inputs import Proxy, read_proxy
from fltom.belief.probes import kind_of
from fltom.belief.responses import RoundProbes
from fltom.core.layout import State
from fltom.core.replica import Replica
from fltom.core.rules.geometry import dots, norms
from fltom.filter.batch import Batch
from fltom.filter.distances import buffer_moves
from fltom.filter.intake import Received
from fltom.filter.labels import LabelledInputs, Labels
from fltom.filter.triggers import first_convolution
from fltom.reasoner.features.observation import Labelled, Observation, columns


@dataclass(frozen=True)
class Features:
    """A row for each upload of `batch`.

    Attributes:
        names: The clients'.
        lengths: The updates'.
        claims: The verified belief, for a client that makes none.
        changes: See `Responses`.
        faults: By row, why the model could not be run.
        buffers: See `buffer_moves`.
        sizes: See `Observation`.
        labelled: The answers on the server's labelled inputs, if it has any.
        stem: See `first_convolution`.
    """

    names: list[str]
    batch: Batch
    probes: RoundProbes
    lengths: Tensor
    verified: Tensor
    claims: Tensor
    changes: Tensor
    faults: dict[int, str]
    buffers: Tensor
    sizes: Tensor
    labelled: Labelled | None
    stem: tuple[slice, Size] | None

    def observation(self, rows: list[int], trusted: Container[str]) -> Observation:
        """Of the cohort of these rows."""
        updates, model, lengths = self.batch.sent.parameters, self.batch.broadcast.parameters, self.lengths.cpu()[rows]
        if self.batch.common is not None:
            updates, model = updates[:, self.batch.common], model[self.batch.common]
        size, (samples, weights) = norms(model[None]).cpu().clamp_min(1e-12), self.batch.sampled(columns)
        return Observation(
            lengths=(lengths / size).nan_to_num(1e12).clamp(1e-12, 1e12),
            towards_model=(dots(updates, model).cpu()[rows] / (lengths * size)).nan_to_num(0, 0, 0),
            shared=updates[:, columns(len(model))][rows].cpu().float().nan_to_num(0),
            samples=samples[rows].nan_to_num(0),
            weights=weights,
            buffers=self.buffers[rows],
            changes=self.changes[rows].cpu().mT.contiguous(),
            logits=self.probes.broadcast_logits.cpu().T.contiguous(),
            has_probabilities=self.probes.kind.has_probabilities,
            sizes=self.sizes[rows],
            trusted=torch.tensor([self.names[row] in trusted for row in rows]),
            labelled=self.labelled and self.labelled._replace(changes=self.labelled.changes[rows]),
        )


class FeatureExtractor:
    """Holds the filter's copy of the model, and the proxy."""

    def __init__(self, model: nn.Module, proxy: Proxy, labels: Labels | None, task: str | None) -> None:
        self.replica, self._proxy = Replica(model, widen=True), read_proxy(proxy)
        weights, self._kind = self.replica.read(), kind_of(self.replica.model, self._proxy, task)
        probes = RoundProbes(self._kind, self.replica, self._proxy, weights, 0)  # a proxy that does not fit fails now
        self._labelled = None if labels is None else LabelledInputs(labels, self._proxy, probes)

    @property
    def has_labels(self) -> bool:
        return self._labelled is not None

    def extract(self, global_state: State, received: Received, sizes: Tensor, seed: int) -> Features:
        batch, names = received.batch, [received.names[client] for client in received.clients]
        self.replica.focus(global_state, batch.layout)
        if received.answered:
            (probes, responses), faults = received.answered, dict[int, str]()
        else:
            probes = RoundProbes(self._kind, self.replica, self._proxy, batch.broadcast, seed)
            responses, faults = probes.responses_or_faults(len(names), batch.weights)
        verified = responses.beliefs.cpu()
        claims = verified.clone()
        for row, claim in received.claims.items():
            claims[row] = claim
        return Features(
            names=names,
            batch=batch,
            probes=probes,
            lengths=norms(batch.sent.parameters),
            verified=verified,
            claims=claims,
            changes=responses.changes,
            faults=faults,
            buffers=buffer_moves(batch),
            sizes=sizes,
            labelled=self._labelled.answers(self.replica, batch) if self._labelled and names else None,
            stem=first_convolution(self.replica.model, batch.layout),
        )
