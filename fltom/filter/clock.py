"""Which round it is, and each round's challenge."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from fltom.core.layout import State
from fltom.core.seeds import derive, secret_seed
from fltom.core.storage import digest


def _digest(state: State) -> str:
    return digest(state[name] for name in sorted(state))


class Clock:
    """
    Attributes:
        round: The highest that was screened.
    """

    def __init__(self, seed: int | None) -> None:
        """A seed that is given wins over a saved one."""
        self.round, self._is_given = 0, seed is not None
        self._seed = secret_seed() if seed is None else int(seed)
        self._announced: dict[int, int] = {}  # by round: the challenges that were given out before the seed changed
        self._broadcast: str | None = None  # the digest of the global state in `round`

    def seed_for(self, purpose: str, round: int) -> int:
        return derive(self._seed, purpose, round)

    def challenge(self, round: int) -> int:
        return self._announced.get(round, self.seed_for("challenge", round))

    def was_broadcast(self, global_state: State) -> bool:
        """Whether the clients trained from this state in `round`."""
        return _digest(global_state) == self._broadcast

    def advance(self, round: int, global_state: State) -> None:
        if round >= self.round:
            self.round, self._broadcast = round, _digest(global_state)

    def skip_to(self, round: int) -> None:
        """Rounds up to this one were played without this clock."""
        if round > self.round:
            self.round, self._broadcast = round, None

    @contextmanager
    def playing(self, round: int | None) -> Iterator[int]:
        """Gives the round's number. After an error, that round is still to be played."""
        before = self.round, self._broadcast
        try:
            yield self.round + 1 if round is None else round
        except BaseException:
            self.round, self._broadcast = before
            raise

    def state_dict(self) -> dict[str, Any]:
        announced = list(map(list, self._announced.items()))
        return {"round": self.round, "broadcast": self._broadcast, "seed": self._seed, "announced": announced}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.round, self._broadcast = state["round"], state["broadcast"]
        if not self._is_given:
            self._seed, self._announced = state["seed"], dict(state["announced"])
