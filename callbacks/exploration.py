"""Who reaches the model in a corpus's run."""

from collections.abc import Callable, Sequence
from typing import Any

from fltom.core.intention import ADMITTED, Intention, Verdict
from fltom.core.seeds import derive
from fltom.defenses.fltom import FLToM
from fltom.filter.bounds import Standing
from fltom.simulation.rounds import View


class Exploration(FLToM):
    """The filter, with mistakes on purpose, so that the corpus shows what mistakes do."""

    truth: Callable[[int, Sequence[int]], list[Intention]]  # of these clients in a round

    def __init__(self, *, reasoner: str | None, wronged: float, between: list[int], grace: int, **options: Any) -> None:
        """
        Args:
            reasoner: With none, the verdicts that are not mistaken on purpose are the true ones.
            wronged: This share of the clients is kept out, whatever they send.
            between: The first round of that, and the first after.
            grace: Up to this round every other client is admitted.
        """
        super().__init__(reasoner=reasoner or "zero-shot", **options)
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
        self.guard.means.admit(view.round, {repr(id): it.admitted for id, it in zip(clients, verdicts, strict=True)})
        return verdicts

    def standings(self, clients: Sequence[int]) -> list[Standing]:
        """Everyone has a newcomer's bound, or a mistake on purpose would do nothing to the model."""
        return [Standing()] * len(clients)
