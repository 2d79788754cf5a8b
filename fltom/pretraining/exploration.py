"""Who reaches the model in a corpus's run."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from fltom.core.intention import ADMITTED, Intention, Verdict
from fltom.core.seeds import derive, seeded
from fltom.defenses.fltom import FLToM
from fltom.filter.bounds import Standing
from fltom.reasoner.inputs import FeatureInputs
from fltom.reasoner.network import THRESHOLD, Reasoner
from fltom.simulation.rounds import View


class Observer(FLToM):
    """Measures all that the filter does. With no reasoner, it flags nobody."""

    def __init__(self, reasoner: Reasoner | None = None, **options: Any) -> None:
        self._network = reasoner or _idle_reasoner()
        super().__init__(threshold=THRESHOLD if reasoner else 1.0, on_split="majority", **options)

    def _loaded(self, reasoner: str) -> Reasoner:
        return self._network


@cache
def _idle_reasoner() -> Reasoner:
    with seeded(0):
        return Reasoner(FeatureInputs(["setting.cohort"]), width=1).eval().requires_grad_(False)


class Exploration(Observer):
    """The filter, with mistakes on purpose, so that the corpus shows what mistakes do."""

    truth: Callable[[int, Sequence[int]], list[Intention]]  # of these clients in a round

    def __init__(
        self, reasoner: Reasoner | None, *, wronged: float, between: list[int], grace: int, **options: Any
    ) -> None:
        """
        Args:
            reasoner: With none, the verdicts that are not mistaken on purpose are the true ones.
            wronged: This share of the clients is kept out, whatever they send.
            between: The first round of that, and the first after.
            grace: Up to this round every other client is admitted.
        """
        super().__init__(reasoner, **options)
        self._filtered, self._wronged, self._between, self._grace = bool(reasoner), wronged, range(*between), grace

    def screen(self, view: View) -> Sequence[Verdict]:
        verdicts, clients = list(super().screen(view)), view.uploads.clients.tolist()
        assert self.guard.record is not None
        for row, (client, truth) in enumerate(zip(clients, self.truth(view.round, clients), strict=True)):
            if repr(client) not in self.guard.record.histories:
                continue
            if view.round in self._between and derive(view.server.seed, "wronged", client) < self._wronged * 2**63:
                verdicts[row] = Verdict.left_out("it is kept out on purpose")
            elif view.round <= self._grace or not self._filtered:
                admitted = view.round <= self._grace or truth == Intention.BENIGN
                verdicts[row] = ADMITTED if admitted else Verdict.rejection("it attacks")
        self.guard.means.admit(
            view.round, {repr(id): verdict.admitted for id, verdict in zip(clients, verdicts, strict=True)}
        )
        return verdicts

    def standings(self, clients: Sequence[int]) -> list[Standing]:
        """Everyone has a newcomer's bound, or a mistake on purpose would do nothing to the model."""
        return [Standing()] * len(clients)
