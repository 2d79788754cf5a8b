"""The two yardsticks: no defense, and a perfect one."""

from collections.abc import Sequence

from torch import Tensor

from fltom.core.intention import ADMITTED, Intention, Verdict
from fltom.core.layout import Weights
from fltom.defenses.base import Defense, Filter, buffers_by_samples, by_samples
from fltom.simulation.rounds import Decision, View


class FedAvg(Defense):
    """The mean of all updates, weighted by sample counts. McMahan et al. 2017."""

    needs_finite = False

    def decide(self, view: View) -> Decision:
        shares = view.uploads.samples.to(view.updates)
        return Decision(shares / shares.sum() @ view.updates)

    def merge_buffers(self, view: View, kept: Tensor) -> Weights:
        return buffers_by_samples(view, kept)


class Oracle(Filter):
    """`fedavg` of exactly the honest clients. It alone is told who they are."""

    needs_clients = True
    truth: dict[int, Intention]

    def screen(self, view: View) -> Sequence[Verdict]:
        intentions = [self.truth[client] for client in view.uploads.clients.tolist()]
        return [
            ADMITTED if intention == Intention.BENIGN else Verdict.rejection("it is an attacker", intention)
            for intention in intentions
        ]

    def shares(self, view: View, kept: Tensor) -> Tensor:
        return by_samples(view, kept)

    def merge_buffers(self, view: View, kept: Tensor) -> Weights:
        return buffers_by_samples(view, kept)
