"""What the reasoner remembers of each client."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fltom.reasoner.network import HISTORY

MOST_CLIENTS = 100_000  # beyond that, the one who has been away longest is forgotten


class _Record(NamedTuple):
    """A client's last rounds, newest first. `lengths` are its updates', in the median length of each round."""

    rounds: list[int]
    states: Tensor
    scores: list[float]
    lengths: list[float]

    def after(self, round: int) -> int:
        """How many of the entries are of later rounds."""
        return next((at for at, own in enumerate(self.rounds) if own <= round), len(self.rounds))


_NONE = _Record([], torch.empty(0), [], [])


def with_pasts(states: Tensor, pasts: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """The first two arguments of `Reasoner.classify`. A past state of NaN, which another reasoner left, is skipped."""
    lengths, ages = torch.tensor([past.shape[0] for past in pasts])[:, None], torch.arange(HISTORY - 1)
    earlier = torch.where(ages < lengths, len(states) + lengths.cumsum(0) - lengths + ages, -1)
    held = torch.cat([states, *pasts])
    earlier = earlier.masked_fill(held[earlier, 0].isnan(), -1)
    return held.nan_to_num(0), torch.cat([torch.arange(len(states))[:, None], earlier], 1)


class Memory:
    """Each client's states from the last rounds in which it took part, however long ago they were.

    Attributes:
        changed: The clients whose records have changed since its owner set it to an empty set; None if all may have.
    """

    def __init__(self) -> None:
        self._records: dict[str, _Record] = {}
        self._latest = 0  # no record has a later round
        self.changed: set[str] | None = None

    def _note(self, client: str) -> None:
        if self.changed is not None:
            self.changed.add(client)

    def forget(self, round: int) -> None:
        if round > self._latest:
            return
        for client, (rounds, states, scores, lengths) in self._records.items():
            if round in rounds:
                rows = [at for at, own in enumerate(rounds) if own != round]
                self._records[client] = _Record(
                    [rounds[at] for at in rows], states[rows], [scores[at] for at in rows], [lengths[at] for at in rows]
                )
                self._note(client)

    @property
    def clients(self) -> list[str]:
        return list(self._records)

    def __contains__(self, client: str) -> bool:
        return client in self._records

    def drop(self, client: str) -> None:
        self._records.pop(client, None)
        self._note(client)

    def past(self, client: str, round: int) -> Tensor:
        """The client's states before this round, newest first."""
        record = self._records.get(client, _NONE)
        start = record.after(round - 1)
        return record.states[start : start + HISTORY - 1]

    def suspicion(self, client: str, round: int) -> float:
        """The mean of the client's recent scores; a half for a stranger."""
        scores = [score for _, score in self.history(client, round)]
        return sum(scores) / len(scores) if scores else 0.5

    def history(self, client: str, round: int) -> list[tuple[int, float]]:
        """The rounds of `past`, with their scores."""
        record = self._records.get(client, _NONE)
        start = record.after(round - 1)
        return list(zip(record.rounds, record.scores, strict=True))[start : start + HISTORY - 1]

    def last_score(self, client: str, round: int) -> float | None:
        return next((score for _, score in self.history(client, round)), None)

    def conduct(self, client: str, round: int) -> list[tuple[float, float]]:
        """The score and the length in each round of `past`, oldest first."""
        record = self._records.get(client, _NONE)
        start = record.after(round - 1)
        return list(zip(record.scores, record.lengths, strict=True))[start : start + HISTORY - 1][::-1]

    def remember(self, client: str, round: int, state: Tensor, score: float, length: float) -> None:
        """Add a round. `state` is one row."""
        rounds, states, scores, lengths = record = self._records.pop(client, _NONE)
        at = record.after(round)
        self._records[client] = _Record(
            [*rounds[:at], round, *rounds[at:]][:HISTORY],
            torch.cat([states[:at], state, states[at:]] if at else [state, states])[:HISTORY],
            [*scores[:at], score, *scores[at:]][:HISTORY],
            [*lengths[:at], length, *lengths[at:]][:HISTORY],
        )
        self._latest = max(self._latest, round)
        self._note(client)
        if len(self._records) > MOST_CLIENTS:
            self.drop(next(iter(self._records)))

    def state_dict(self, clients: Iterable[str] | None = None) -> dict[str, Any]:
        """Of everyone, or of those among these clients who have a record."""
        names = list(self._records) if clients is None else sorted(self._records.keys() & clients)
        records = [self._records[name] for name in names]
        return {
            "clients": {name: len(record.rounds) for name, record in zip(names, records, strict=True)},
            "rounds": torch.tensor([round for record in records for round in record.rounds], dtype=torch.int64),
            "scores": torch.tensor([score for record in records for score in record.scores], dtype=torch.float64),
            "lengths": torch.tensor([length for record in records for length in record.lengths], dtype=torch.float64),
            "states": torch.cat([_NONE.states, *(record.states for record in records)]),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        parts = (state[name].cpu().split(list(state["clients"].values())) for name in _Record._fields)
        self._records = {
            client: _Record(rounds.tolist(), states.clone(), scores.tolist(), lengths.tolist())
            for client, rounds, states, scores, lengths in zip(state["clients"], *parts, strict=False)
        }
        self._latest = max(state["rounds"].tolist(), default=0)
        self.changed = None
