"""The server's side."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from logging import INFO
from statistics import median_low
from typing import Any

from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.common import FitIns, Parameters, log
from flwr.server.strategy import Strategy as OlderStrategy
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Strategy
from torch import nn

from fltom.belief.inputs import Proxy
from fltom.core import checks
from fltom.core.intention import Verdict
from fltom.filter.guard import FLToMFilter
from fltom.filter.uploads import Unreadable
from fltom.flower.replies import MessageReply, Reply, ResultReply, as_record
from fltom.flower.wire import CHALLENGE, Keys

STEPS = "num-steps"  # the metric in which a client may say how many it took


class FLToMStrategy(Strategy, OlderStrategy):
    """Wraps a strategy of either API, and passes on only the admitted replies: clipped, and with cleaned buffers.

    Attributes:
        guard: The `FLToMFilter`, to calibrate, save or load.
        verdicts: The last round's, by node id.
    """

    def __init__(
        self,
        strategy: Strategy | OlderStrategy,
        model: nn.Module,
        proxy: Proxy,
        *,
        names: Sequence[str] | None = None,
        max_weight: float = 1.0,
        **options: Any,
    ) -> None:
        """
        Args:
            strategy: The one that samples the clients and aggregates.
            model: See `FLToMFilter.pretrained`, also for `proxy` and `options`.
            names: What arrays that come by position are called in the model's state dict. By default they are that
                whole dict, the parameters, or the trainable ones: whichever has as many.
            max_weight: No client counts for more examples than this many times the median.
        """
        self.strategy: Any = strategy
        self.guard = FLToMFilter.pretrained(model, proxy, **options)
        self.verdicts: dict[Hashable, Verdict] = {}
        self._model, self._names = model, names
        self._form: Hashable = None  # of the last round's replies
        self._max_weight = checks.finite("max_weight", max_weight, lowest=1)

    def _announce(self, round: int, arrays: ArrayRecord) -> int:
        self._keys = Keys(self._model, list(arrays), self._names)
        self._global = self._keys.state(arrays)
        return self.guard.challenge(round)

    def _decoded(self, reply: Reply) -> Any:
        if len(reply.arrays) != 1:
            return Unreadable(f"its reply holds {len(reply.arrays)} ArrayRecords, not one")
        try:
            return Unreadable(fault) if (fault := reply.fault()) else self._keys.state(reply.arrays[0])
        except Exception as error:  # NumPy's reader fails in many ways on bytes that are no array
            return Unreadable(f"its arrays cannot be read: {error}")

    def _screened(self, round: int, replies: Sequence[Reply]) -> tuple[list[Any], dict[str, Any]]:
        """What the wrapped strategy gets, and the round's rates."""
        uploads = {reply.client: self._decoded(reply) for reply in replies}
        readable = [reply for reply in replies if not isinstance(uploads[reply.client], Unreadable)]
        usual = _usual(readable, self._form)
        self._form, outvoted = usual[0].form if usual else self._form, 2 * len(usual) > len(readable)
        for reply in set(readable) - set(usual):
            uploads[reply.client] = Unreadable("its records or metrics are unlike the rest", blamed=outvoted)
        claims = {reply.client: reply.claim for reply in usual}
        sizes = {reply.client: reply.examples for reply in usual}
        steps = {reply.client: reply.metrics[STEPS] for reply in usual if STEPS in reply.metrics}
        found = self.guard.screen(self._global, uploads, beliefs=claims, round=round, sizes=sizes, steps=steps)
        self.verdicts = found
        for client, verdict in found.items():
            if verdict.reason:
                log(INFO, "FLToM %s node %s: %s", "would drop" if verdict.admitted else "drops", client, verdict.reason)
        if self.guard.monitor:
            passed = [reply.changed(reply.examples, None) if reply.claim else reply.original for reply in replies]
        else:
            admitted = [reply for reply in usual if found[reply.client].admitted]
            weights = {reply.client: count for reply, count in zip(admitted, self._counts(admitted), strict=True)}
            cleaned = self.guard.sanitize(self._global, uploads, found, weights=weights)
            kept = [reply for reply in usual if reply.client in cleaned]
            passed = self._capped(kept, [self._keys.record(cleaned[reply.client]) for reply in kept])
        flagged, total = sum(bool(verdict.reason) for verdict in found.values()), max(1, len(found))
        return passed, {
            "fltom-admitted": len(passed),
            "fltom-rejected": len(found) - len(passed),
            "fltom-rejected-share": (len(found) - len(passed)) / total,
            "fltom-flagged-share": flagged / total,
            "fltom-mean-score": sum(verdict.score for verdict in found.values()) / total,
        }

    def _counts(self, replies: Sequence[Reply]) -> list[float]:
        counts = [reply.examples or 1 for reply in replies]
        most = self._max_weight * median_low(counts or [1])
        return [min(count, most) for count in counts]

    def _capped(self, replies: Sequence[Reply], arrays: Sequence[ArrayRecord | None]) -> list[Any]:
        return [it.changed(count, own) for it, count, own in zip(replies, self._counts(replies), arrays, strict=True)]

    def _split(self, replies: Iterable[Message]) -> tuple[list[Reply], list[Message]]:
        """The answers, and the errors, which are the wrapped strategy's business."""
        messages, inner = list(replies), getattr(self.strategy, "strategy", self.strategy)
        key = getattr(inner, "weighted_by_key", "num-examples")
        return [MessageReply(it, key) for it in messages if not it.has_error()], [
            it for it in messages if it.has_error()
        ]

    # The Message API

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> list[Message]:
        seed = self._announce(server_round, arrays)
        messages = list(self.strategy.configure_train(server_round, arrays, config, grid))
        for message in messages:
            configs = message.content.config_records
            name = next(iter(configs), "config")
            configs[name] = ConfigRecord({**configs.get(name, {}), CHALLENGE: seed})
        return messages

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        answers, errors = self._split(replies)
        passed, rates = self._screened(server_round, answers)
        arrays, metrics = self.strategy.aggregate_train(server_round, passed + errors) if passed else (None, None)
        return arrays, MetricRecord({**(metrics or {}), **rates})

    def summary(self) -> None:
        log(INFO, "\t├──> FLToM: threshold %.3g%s", self.guard.threshold, ", monitor only" * self.guard.monitor)
        self.strategy.summary()

    # The older API

    def initialize_parameters(self, client_manager: Any) -> Parameters | None:
        return self.strategy.initialize_parameters(client_manager)

    def configure_fit(self, server_round: int, parameters: Parameters, client_manager: Any) -> list[tuple[Any, FitIns]]:
        seed = self._announce(server_round, as_record(parameters))
        chosen = self.strategy.configure_fit(server_round, parameters, client_manager)
        return [(client, FitIns(ins.parameters, {**ins.config, CHALLENGE: seed})) for client, ins in chosen]

    def aggregate_fit(self, server_round: int, results: Any, failures: Any) -> tuple[Parameters | None, dict[str, Any]]:
        passed, rates = self._screened(server_round, list(map(ResultReply, results)))
        parameters, metrics = self.strategy.aggregate_fit(server_round, passed, failures) if passed else (None, {})
        return parameters, {**metrics, **rates}

    def evaluate(self, server_round: int, parameters: Parameters) -> Any:
        return self.strategy.evaluate(server_round, parameters)

    # Both

    def configure_evaluate(self, server_round: int, *args: Any, **options: Any) -> Any:
        return self.strategy.configure_evaluate(server_round, *args, **options)

    def aggregate_evaluate(self, server_round: int, replies: Any = (), failures: Any = (), results: Any = ()) -> Any:  # type: ignore[override]
        """Scores cannot be screened, but one that is malformed is left out, and none gains weight by its count."""
        older, given = not isinstance(self.strategy, Strategy), [*replies, *results]
        if not self.guard.monitor:
            answers, errors = ([ResultReply(it) for it in given], []) if older else self._split(given)
            usual = _usual([reply for reply in answers if not reply.fault()])
            given = self._capped(usual, [None] * len(usual)) + errors
        return self.strategy.aggregate_evaluate(server_round, given, *([failures] if older else []))


def _usual(replies: Sequence[Reply], before: Hashable = None) -> list[Reply]:
    """The replies that have the commonest form; of two as common, the form that they had before."""
    counts = Counter(reply.form for reply in replies)
    form = max(counts, key=lambda it: (counts[it], it == before), default=None)
    return [reply for reply in replies if reply.form == form]
