"""What the wrapper must know of the strategies inside it: their privacy, and what steers or breaks their step."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from statistics import median_low
from typing import Any

from flwr.app import Array, ArrayRecord

from fltom.core.layout import State
from fltom.filter.admitted import is_finite
from fltom.flower.replies import Reply
from fltom.flower.wire import Keys

LOSS_RANGE = 10  # times the median, either way. q-FedAvg weighs by a power of the loss, and divides by another


class Wrapped:
    """A strategy, and those that it wraps in turn, as Flower's wrappers for differential privacy do."""

    def __init__(self, strategy: Any) -> None:
        self._chain = [strategy]
        while (inner := getattr(self._chain[-1], "strategy", None)) is not None and inner not in self._chain:
            self._chain.append(inner)
        self.weight_key: str = getattr(self._chain[-1], "weighted_by_key", "num-examples")
        self._loss_key: str | None = getattr(self._chain[-1], "train_loss_key", None)

    def refuse_accountant(self) -> None:
        if any(getattr(it, "accountant", None) is not None for it in self._chain):
            raise ValueError(
                "FLToM cannot enforce around a privacy accountant. Its epsilon assumes that every sampled client is "
                "averaged, and that none has a say in another's part; but a verdict depends on the whole cohort. "
                "Use monitor=True, or let the clients add their own noise"
            )

    @contextmanager
    def noise_for(self, clients: int) -> Iterator[None]:
        """The fewer clients are averaged, the more noise hides one of them."""
        private = [(it, it.num_sampled_clients) for it in self._chain if hasattr(it, "num_sampled_clients")]
        try:
            for strategy, sampled in private:
                strategy.num_sampled_clients = min(sampled, clients)
            yield
        finally:
            for strategy, sampled in private:
                strategy.num_sampled_clients = sampled

    def fault(self, reply: Reply) -> str | None:
        loss = reply.metrics.get(self._loss_key, 0) if self._loss_key else 0
        sound = isinstance(loss, int | float) and loss >= 0
        return None if sound else f"the strategy weighs by {self._loss_key!r}, which must be a number of at least 0"

    def held_metrics(self, replies: Sequence[Reply]) -> list[Mapping[str, float]]:
        """For each reply, the metrics that steer the strategy, held near the others'."""
        key = self._loss_key
        if key is None or not replies or any(key not in it.metrics for it in replies):
            return [{}] * len(replies)
        usual = median_low(it.metrics[key] for it in replies)
        return [{key: min(max(it.metrics[key], usual / LOSS_RANGE), usual * LOSS_RANGE)} for it in replies]


def checked_result(arrays: ArrayRecord, keys: Keys, broadcast: State) -> ArrayRecord | None:
    """None if it is not finite. A variance that momentum or noise took below zero keeps its broadcast value."""
    if set(arrays) != keys.names.keys():  # the strategy has a layout of its own
        return arrays
    state = keys.state(arrays)
    if not is_finite(state, broadcast):
        return None
    mended = {
        key: Array(state[name].where(state[name] >= 0, broadcast[name].abs().to(state[name])).numpy())
        for key, name in keys.names.items()
        if name.endswith("running_var") and (state[name] < 0).any()
    }
    return ArrayRecord({**arrays, **mended}) if mended else arrays
