"""What the wrapper must know of the strategies inside it: their privacy, and what steers or breaks their step."""

from collections.abc import Iterator
from contextlib import contextmanager
from statistics import median_low
from typing import Any

from flwr.app import Array, ArrayRecord
from flwr.common import ndarrays_to_parameters
from flwr.server import strategy as older
from flwr.serverapp.strategy import Bulyan, FedAvgM

from fltom.core.layout import State
from fltom.filter.admitted import is_finite
from fltom.flower.metrics import Metrics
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
        if any(getattr(strategy, "accountant", None) is not None for strategy in self._chain):
            raise ValueError(
                "FLToM cannot enforce around a privacy accountant. Its epsilon assumes that every sampled client is "
                "averaged, and that none has a say in another's part; but a verdict depends on the whole cohort. "
                "Use monitor=True, or let the clients add their own noise"
            )

    @contextmanager
    def sized_for(self, clients: int) -> Iterator[None]:
        """Fit the settings that assume a number of replies to the number that is left, for one aggregation."""
        before = [
            (strategy, name, getattr(strategy, name), highest)
            for strategy in self._chain
            for name, highest in _limits(strategy, clients).items()
        ]
        try:
            for strategy, name, value, highest in before:
                setattr(strategy, name, min(value, highest))
            yield
        finally:
            for strategy, name, value, _ in before:
                setattr(strategy, name, value)

    def adopt(self, arrays: ArrayRecord) -> None:
        """These strategies step a copy of the model that they keep, which would undo a repair in the next round."""
        for strategy in self._chain:
            if isinstance(strategy, FedAvgM):
                strategy.current_arrays = arrays
            elif isinstance(strategy, older.FedAvgM):
                strategy.initial_parameters = ndarrays_to_parameters(arrays.to_numpy_ndarrays())
            elif isinstance(strategy, older.FedOpt):
                strategy.current_weights = arrays.to_numpy_ndarrays()

    def fault(self, reply: Reply) -> str | None:
        loss = reply.metrics.get(self._loss_key) if self._loss_key else None
        negative = isinstance(loss, int | float) and loss < 0
        return f"the strategy weighs by {self._loss_key!r}, which must be at least 0" if negative else None

    def held(self, metrics: Metrics) -> Metrics:
        """These evened metrics, with the one that steers the strategy held near its median."""
        key = self._loss_key
        if key is None or not metrics or not all(isinstance(own.get(key), int | float) for own in metrics.values()):
            return metrics
        usual = median_low(own[key] for own in metrics.values())
        lowest, highest = usual / LOSS_RANGE, usual * LOSS_RANGE
        return {client: own | {key: min(max(own[key], lowest), highest)} for client, own in metrics.items()}


def _limits(strategy: Any, clients: int) -> dict[str, int]:
    """The highest value that each of a strategy's settings may have with so many replies."""
    if hasattr(strategy, "num_sampled_clients"):  # the fewer clients are averaged, the more noise hides one of them
        return {"num_sampled_clients": clients}
    attackers = max(0, (clients - 3) // 4)  # Bulyan refuses a round of fewer than 4 * attackers + 3 replies
    if isinstance(strategy, Bulyan):
        return {"num_malicious_nodes": attackers}
    if isinstance(strategy, older.Bulyan):
        return {"num_malicious_clients": attackers}
    return {}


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
