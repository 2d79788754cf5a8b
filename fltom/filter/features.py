"""What is measured of each client by itself: above all, how its model answers the round's probes."""

from collections.abc import Container, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor, nn

from fltom.belief.definition import LIMIT, Belief, is_forged
from fltom.belief.inputs import Proxy, read_proxy, stride_of
from fltom.belief.inspection import inspected
from fltom.belief.probes import KINDS
from fltom.belief.responses import RoundProbes
from fltom.core.layout import State, Weights, frozen_parameters
from fltom.core.replica import Replica
from fltom.core.rules.geometry import norms
from fltom.core.storage import digest
from fltom.filter.batch import Batch
from fltom.filter.claims import tables_of
from fltom.filter.class_names import names_of_classes
from fltom.filter.distances import buffer_moves
from fltom.filter.intake import Received
from fltom.filter.labels import LabelledInputs, Labels
from fltom.filter.measures import Measures, measure
from fltom.reasoner.features.observation import Labelled, Observation, Updates
from fltom.reasoner.features.running import Means


class WeightEvidence(NamedTuple):
    """What only a server that holds the weights has.

    Attributes:
        sample: See `Updates.weights`.
        buffers: See `buffer_moves`.
        faults: By row, why the model could not be run.
    """

    batch: Batch
    measures: Measures
    sample: Tensor
    buffers: Tensor
    faults: dict[int, str]

    def updates(self, rows: list[int]) -> Updates:
        return Updates(
            lengths=self.measures.relative[rows],
            towards_model=self.measures.towards_model[rows],
            shared=self.measures.shared[rows],
            samples=self.measures.samples[rows],
            weights=self.sample,
            buffers=self.buffers[rows],
            layers=[sketches[rows] for sketches in self.measures.layers],
        )


@dataclass(frozen=True)
class Features:
    """A row for each client who is screened.

    Attributes:
        names: The clients'.
        beliefs: The verified ones; or without the weights, the claims.
        claims: The verified belief, for a client that makes none.
        unfit_claims: By row, why a claim does not fit the model.
        sizes: See `Observation`.
        labelled: The answers on the server's labelled inputs, if it has any.
    """

    names: list[str]
    probes: RoundProbes
    beliefs: Tensor
    claims: Tensor
    unfit_claims: dict[int, str]
    sizes: Tensor
    labelled: Labelled | None
    weights: WeightEvidence | None

    @property
    def step(self) -> str:
        """What is known of a client's step, in a word."""
        return "update" if self.weights else "belief"

    @cached_property
    def lengths(self) -> Tensor:
        """Those of the steps."""
        return self.weights.measures.lengths if self.weights else norms(self.beliefs.flatten(1))

    @property
    def samples(self) -> Tensor:
        """Some coordinates of the steps."""
        return self.weights.measures.samples if self.weights else self.beliefs.flatten(1)

    def has_false_claim(self, row: int) -> bool:
        return is_forged(self.claims[row], self.beliefs[row])

    def observation(self, rows: list[int], trusted: Container[int], means: Means) -> Observation:
        """Of the cohort of these rows."""
        return Observation(
            beliefs=self.beliefs[rows].clamp(-10 * LIMIT, 10 * LIMIT),
            claims=self.claims[rows].clamp(-1e3 * LIMIT, 1e3 * LIMIT),
            global_belief=self.probes.global_belief.cpu(),
            form=self.probes.form,
            means=means,
            trusted=torch.tensor([row in trusted for row in rows]),
            sizes=self.sizes[rows],
            labelled=self.labelled and self.labelled._replace(changes=self.labelled.changes[rows]),
            updates=self.weights and self.weights.updates(rows),
        )


class FeatureExtractor:
    """Holds the filter's copy of the model, and the proxy.

    Attributes:
        class_names: One for each of the probes' classes, if any were given.
        inspection: The proxy, and how the model's outputs are read.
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
        self.inspection = found
        self._proxy, self._kind, self._reader = found.proxy, found.kind, found.reader
        self.class_names = names_of_classes(class_names, found)
        probes = self._probes(weights, 0)  # a proxy that does not fit fails now
        self._labelled = None if labels is None else LabelledInputs(labels, self._proxy, probes, stride_of(proxy))

    def _probes(self, broadcast: Weights, seed: int, *, additive: bool = False) -> RoundProbes:
        return RoundProbes(self._kind, self.replica, self._proxy, broadcast, seed, self._reader, additive=additive)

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
        self.replica.focus(global_state, received.batch.layout)
        names = [received.names[client] for client in received.clients]
        if received.formed is None:
            return self._of_beliefs(names, received, sizes, seed)
        return self._of_weights(names, received, sizes, seed)

    def _of_beliefs(self, names: list[str], received: Received, sizes: Tensor, seed: int) -> Features:
        """Only the broadcast model is run."""
        additive = any(claim.additive for claim in received.claims.values())
        probes = received.probes or self._probes(received.batch.broadcast, seed, additive=additive)
        claims, unfit = tables_of(received.claims, probes, probes.unanswered(len(names)).cpu())
        labelled = self._labelled.among(probes, claims.clamp(-LIMIT, LIMIT)) if self._labelled else None
        return Features(names, probes, claims, claims, unfit, sizes, labelled, weights=None)

    def _of_weights(self, names: list[str], received: Received, sizes: Tensor, seed: int) -> Features:
        batch, faults = received.batch, dict[int, str]()
        probes, beliefs = received.probes or self._probes(batch.broadcast, seed), received.verified
        if beliefs is None:
            beliefs, faults = probes.beliefs_or_faults(len(names), batch.weights)
        claims, unfit = tables_of(self._without_true_additive(received.claims, batch, seed), probes, beliefs.cpu())
        measures, sample = measure(batch, self.replica.model, seed if self.triggers else None)
        weights = WeightEvidence(batch, measures, sample, buffer_moves(batch), faults)
        labelled = self._labelled.answers(self.replica, batch) if self._labelled and names else None
        return Features(names, probes, beliefs.cpu(), claims, unfit, sizes, labelled, weights)

    def _without_true_additive(self, claims: dict[int, Belief], batch: Batch, seed: int) -> dict[int, Belief]:
        """With the weights, the reasoner reads the whole step. An additive claim then counts only if it is false."""
        rows = [row for row, claim in claims.items() if claim.additive]
        if not rows:
            return claims
        probes = self._probes(batch.broadcast, seed, additive=True)
        verified = probes.beliefs_or_faults(len(rows), lambda place: batch.weights(rows[place]))[0].cpu()
        claimed, unfit = tables_of(dict(enumerate(claims[row] for row in rows)), probes, verified)
        true = {
            row
            for place, row in enumerate(rows)
            if place not in unfit and claimed[place].isfinite().all() and not is_forged(claimed[place], verified[place])
        }
        return {row: claim for row, claim in claims.items() if row not in true}
