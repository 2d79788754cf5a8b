"""What is measured of each upload by itself: above all, how its model answers the round's probes."""

from dataclasses import dataclass

from torch import Size, Tensor, nn

from fltom.belief.inputs import Proxy, read_proxy
from fltom.belief.probes import kind_of
from fltom.belief.responses import RoundProbes
from fltom.core.layout import State
from fltom.core.replica import Replica
from fltom.core.rules.geometry import norms
from fltom.filter.batch import Batch
from fltom.filter.intake import Received
from fltom.filter.labels import Fit, LabelledInputs, Labels
from fltom.filter.triggers import first_convolution


@dataclass(frozen=True)
class Features:
    """A row for each upload of `batch`.

    Attributes:
        names: The clients'.
        lengths: The updates'.
        claims: The verified belief, for a client that makes none.
        changes: See `Responses`.
        faults: By row, why the model could not be run.
        fit: To the server's labels, if it has any.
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
    fit: Fit | None
    stem: tuple[slice, Size] | None


class FeatureExtractor:
    """Holds the filter's copy of the model, and the proxy."""

    def __init__(self, model: nn.Module, proxy: Proxy, labels: Labels | None, task: str | None) -> None:
        self.replica, self._proxy = Replica(model, widen=True), read_proxy(proxy)
        weights, self._kind = self.replica.read(), kind_of(self.replica.model, self._proxy, task)
        probes = RoundProbes(self._kind, self.replica, self._proxy, weights, 0)  # a proxy that does not fit fails now
        self._labelled = None if labels is None else LabelledInputs(labels, self._proxy, probes)

    def extract(self, global_state: State, received: Received, seed: int) -> Features:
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
        updates, buffers, _ = batch.sent
        fit = self._labelled.fit(self.replica, batch.broadcast, updates, buffers) if self._labelled and names else None
        stem = first_convolution(self.replica.model, batch.layout)
        return Features(names, batch, probes, norms(updates), verified, claims, responses.changes, faults, fit, stem)
