"""What the reasoner remembers of each client."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fltom.reasoner.network import HISTORY

MOST_CLIENTS = 100_000  # beyond that, the one who has been away longest is forgotten


class _Record(NamedTuple):
    """A client's last rounds, newest first."""

    rounds: list[int]
    states: Tensor
    scores: list[float]

    def after(self, round: int) -> int:
        """How many of the entries are of later rounds."""
        return next((at for at, own in enumerate(self.rounds) if own <= round), len(self.rounds))


_NONE = _Record([], torch.empty(0), [])


class Memory:
    """Each client's states from the last rounds in which it took part, however long ago they were."""

    def __init__(self) -> None:
        self._records: dict[str, _Record] = {}

    def forget(self, round: int) -> None:
        for client, (rounds, states, scores) in self._records.items():
            if round in rounds:
                rows = [at for at, own in enumerate(rounds) if own != round]
                self._records[client] = _Record([rounds[at] for at in rows], states[rows], [scores[at] for at in rows])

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
        record = self._records.get(client, _NONE)
        return next(iter(record.scores[record.after(round - 1) :]), None)

    def scores_of_previous(self, round: int) -> dict[str, float]:
        """By client, those of the last round before this one."""
        entries = [
            (record.rounds[at], client, record.scores[at])
            for client, record in self._records.items()
            if (at := record.after(round - 1)) < len(record.rounds)
        ]
        last = max((own for own, _, _ in entries), default=None)
        return {client: score for own, client, score in entries if own == last}

    def recall(self, clients: Sequence[str], round: int, states: Tensor) -> tuple[Tensor, Tensor]:
        """The arguments of `Reasoner.classify`, given the clients' states in this round."""
        pasts = [self.past(client, round) for client in clients]
        lengths, ages = torch.tensor([past.shape[0] for past in pasts])[:, None], torch.arange(HISTORY - 1)
        earlier = torch.where(ages < lengths, len(clients) + lengths.cumsum(0) - lengths + ages, -1)
        return torch.cat([states, *pasts]), torch.cat([torch.arange(len(clients))[:, None], earlier], 1)

    def remember(self, client: str, round: int, state: Tensor, score: float) -> None:
        """Add a round. `state` is one row."""
        rounds, states, scores = record = self._records.pop(client, _NONE)
        at = record.after(round)
        self._records[client] = _Record(
            [*rounds[:at], round, *rounds[at:]][:HISTORY],
            torch.cat([states[:at], state, states[at:]] if at else [state, states])[:HISTORY],
            [*scores[:at], score, *scores[at:]][:HISTORY],
        )
        if len(self._records) > MOST_CLIENTS:
            del self._records[next(iter(self._records))]

    def state_dict(self) -> dict[str, Any]:
        records = self._records.values()
        return {
            "clients": {client: len(record.rounds) for client, record in self._records.items()},
            "rounds": torch.tensor([round for record in records for round in record.rounds], dtype=torch.int64),
            "scores": torch.tensor([score for record in records for score in record.scores], dtype=torch.float64),
            "states": torch.cat([_NONE.states, *(record.states for record in records)]),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        parts = (state[name].cpu().split(list(state["clients"].values())) for name in _Record._fields)
        self._records = {
            client: _Record(rounds.tolist(), states.clone(), scores.tolist())
            for client, rounds, states, scores in zip(state["clients"], *parts, strict=False)
        }
