"""One cohort's round: from what its clients sent to the filter's own verdicts."""

from collections.abc import Collection, Hashable, Iterator
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from fltom.core.intention import Verdict
from fltom.core.layout import State
from fltom.filter.admitted import is_finite
from fltom.filter.features import FeatureExtractor, Features
from fltom.filter.intake import Received, name_of
from fltom.filter.record import RoundRecord
from fltom.filter.scoring import Scorer
from fltom.filter.uploads import loaded


@dataclass(frozen=True)
class Judged:
    """
    Attributes:
        state: The model that the cohort trained from.
        found: None if screening failed, and `error` then says why.
        split: See `Scorer`.
    """

    state: State
    received: Received
    record: RoundRecord
    found: Features | None
    error: Exception | None = None
    split: bool = False

    @property
    def verdicts(self) -> dict[Any, Verdict]:
        """By id."""
        return {client: self.record.verdicts[name] for client, name in self.received.names.items()}

    def can_be_averaged(self, client: Hashable) -> bool:
        """Whether its upload is in hand, well formed and finite."""
        formed = self.received.formed or {}
        return client in formed and is_finite(loaded(formed[client]), self.state)

    def updates(self, clients: Collection[Hashable]) -> Iterator[tuple[Hashable, dict[str, Tensor]]]:
        """Those of these clients whose weights were screened, one at a time, by the parameters' names."""
        batch, places = self.received.batch, self.received.batch.layout.places()
        for row, client in enumerate(self.received.clients if self.received.formed else ()):
            if client in clients:
                update = batch.updates[row]
                yield client, {name: update[place] for name, place in places.items()}


def judge(
    features: FeatureExtractor,
    scorer: Scorer,
    round: int,
    seed: int,
    state: State,
    received: Received,
    counts: Tensor,
    trusted: Collection[Hashable],
) -> Judged:
    """An error in screening leaves everyone out, and the caller's policy decides what follows."""
    names = received.names
    refused = {names[client]: verdict for client, verdict in received.refused.items()}
    try:
        found = features.extract(state, received, counts, seed)
        record = scorer.score(round, found, set(map(name_of, trusted)))
    except Exception as error:
        failed = dict.fromkeys(map(names.__getitem__, received.clients), Verdict.left_out(f"screening failed: {error}"))
        return Judged(state, received, RoundRecord(round, failed | refused, {}, None), None, error)
    record.verdicts.update(refused)
    return Judged(state, received, record, found, split=scorer.split)
