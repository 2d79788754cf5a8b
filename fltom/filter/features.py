"""What is measured of each upload by itself: above all, how its model answers the round's probes."""

from collections.abc import Container, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from fltom.belief.inputs import Proxy, read_proxy
from fltom.belief.inspection import inspected
from fltom.belief.probes import KINDS
from fltom.belief.responses import RoundProbes
from fltom.core.layout import State, Weights, frozen_parameters
from fltom.core.replica import Replica
from fltom.core.storage import digest
from fltom.filter.batch import Batch
from fltom.filter.class_names import names_of_classes
from fltom.filter.distances import buffer_moves
from fltom.filter.intake import Received
from fltom.filter.labels import LabelledInputs, Labels
from fltom.filter.measures import Measures, measure
from fltom.reasoner.features.observation import Labelled, Observation


@dataclass(frozen=True)
class Features:
    """A row for each upload of `batch`.

    Attributes:
        names: The clients'.
        weights: See `Observation`.
        claims: The verified belief, for a client that makes none.
        changes: See `Responses`.
        faults: By row, why the model could not be run.
        buffers: See `buffer_moves`.
        sizes: See `Observation`.
        labelled: The answers on the server's labelled inputs, if it has any.
    """

    names: list[str]
    batch: Batch
    probes: RoundProbes
    measures: Measures
    weights: Tensor
    verified: Tensor
    claims: Tensor
    changes: Tensor
    faults: dict[int, str]
    buffers: Tensor
    sizes: Tensor
    labelled: Labelled | None

    def observation(self, rows: list[int], trusted: Container[str]) -> Observation:
        """Of the cohort of these rows."""
        return Observation(
            lengths=self.measures.relative[rows],
            towards_model=self.measures.towards_model[rows],
            shared=self.measures.shared[rows],
            samples=self.measures.samples[rows],
            weights=self.weights,
            layers=[it[rows] for it in self.measures.layers],
            buffers=self.buffers[rows],
            changes=self.changes[rows].cpu().mT.contiguous(),
            logits=self.probes.broadcast_logits.cpu().T.contiguous(),
            has_probabilities=self.probes.kind.has_probabilities,
            sizes=self.sizes[rows],
            trusted=torch.tensor([self.names[row] in trusted for row in rows]),
            labelled=self.labelled and self.labelled._replace(changes=self.labelled.changes[rows]),
        )


class FeatureExtractor:
    """Holds the filter's copy of the model, and the proxy.

    Attributes:
        class_names: One for each of the probes' classes, if any were given.
    """

    def __init__(
        self,
        model: nn.Module,
        proxy: Proxy,
        labels: Labels | None,
        task: str | None,
        triggers: bool,
        *,
        output: int | str | None = None,
        class_names: Sequence[str] = (),
    ) -> None:
        self.triggers, self._output = triggers, output
        self.replica = Replica(model, frugal=True)
        weights = self.replica.read()
        found = inspected(self.replica.model, read_proxy(proxy), task, output)
        self._proxy, self._kind, self._reader = found.proxy, found.kind, found.reader
        self.class_names = names_of_classes(class_names, found)
        probes = self._probes(weights, 0)  # a proxy that does not fit fails now
        self._labelled = None if labels is None else LabelledInputs(labels, self._proxy, probes)

    def _probes(self, broadcast: Weights, seed: int) -> RoundProbes:
        return RoundProbes(self._kind, self.replica, self._proxy, broadcast, seed, self._reader)

    def description(self) -> dict[str, object]:
        """What a saved state says of the model, the proxy, the labels and the task."""
        model, proxy = self.replica.model, self._proxy
        shapes = [f"{name} {tuple(tensor.shape)}" for name, tensor in model.state_dict().items()]
        if self._output is not None:
            shapes.append(f"output {self._output!r}")
        return {
            "model": digest(frozen_parameters(model).values(), *shapes),
            "proxy": digest(proxy.values() if isinstance(proxy, dict) else [proxy], most=None),
            "labels": self._labelled and digest([self._labelled.labels]),
            "task": next(name for name, kind in KINDS.items() if kind is self._kind),
        }

    def extract(self, global_state: State, received: Received, sizes: Tensor, seed: int) -> Features:
        batch, names = received.batch, [received.names[client] for client in received.clients]
        self.replica.focus(global_state, batch.layout)
        if received.answered:
            (probes, responses), faults = received.answered, dict[int, str]()
        else:
            probes = self._probes(batch.broadcast, seed)
            responses, faults = probes.responses_or_faults(len(names), batch.weights)
        measures, weights = measure(batch, self.replica.model, seed if self.triggers else None)
        verified = responses.beliefs.cpu()
        claims = verified.clone()
        for row, claim in received.claims.items():
            claims[row] = claim
        return Features(
            names=names,
            batch=batch,
            probes=probes,
            measures=measures,
            weights=weights,
            verified=verified,
            claims=claims,
            changes=responses.changes,
            faults=faults,
            buffers=buffer_moves(batch),
            sizes=sizes,
            labelled=self._labelled.answers(self.replica, batch) if self._labelled and names else None,
        )
