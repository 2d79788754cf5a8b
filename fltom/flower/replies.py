"""Replies of both of Flower's APIs, in one form."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any

from flwr.app import Array, ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.common import Parameters

from fltom.flower.wire import CLAIM


def as_record(parameters: Parameters) -> ArrayRecord:
    arrays = (Array("", (), parameters.tensor_type, data) for data in parameters.tensors)
    return ArrayRecord({str(position): array for position, array in enumerate(arrays)})


def as_parameters(arrays: ArrayRecord, like: Parameters) -> Parameters:
    return Parameters([array.data for array in arrays.values()], like.tensor_type)


class Reply(ABC):
    """A client's answer. Nothing in it is trusted.

    Attributes:
        original: What the wrapped strategy would have got.
        arrays: Every ArrayRecord in it; there should be one.
        examples: How many the client says it has.
        form: What must be the same for all replies, or the wrapped strategy fails on them.
    """

    original: Any
    client: Hashable
    arrays: list[ArrayRecord]
    claim: Any
    examples: Any
    metrics: dict[str, Any]
    form: Hashable

    @abstractmethod
    def changed(self, examples: float | None, arrays: ArrayRecord | None, metrics: Mapping[str, float]) -> Any:
        """A copy of `original` without the claim, and with whichever of these are given."""

    def fault(self) -> str | None:
        if self.examples is not None and not (isinstance(self.examples, int | float) and self.examples > 0):
            return "its number of examples is not a positive number"
        values = (it for value in self.metrics.values() for it in (value if isinstance(value, list) else [value]))
        return (
            "its metrics are not finite"
            if any(isinstance(it, float) and not math.isfinite(it) for it in values)
            else None
        )


def _form(metrics: dict[str, Any]) -> Hashable:
    kinds = {
        k: len(it) if isinstance(it, list) else isinstance(it, str | bytes) and "text" for k, it in metrics.items()
    }
    return frozenset((key, str(kind)) for key, kind in kinds.items())


class MessageReply(Reply):
    """Of the Message API."""

    def __init__(self, message: Message, weight_key: str) -> None:
        content = message.content
        self.original, self.client, self._weight_key = message, message.metadata.src_node_id, weight_key
        self.arrays = list(content.array_records.values())
        self.claim = content.config_records.get("fltom", ConfigRecord()).get(CLAIM)
        self.metrics = {key: value for record in content.metric_records.values() for key, value in record.items()}
        self.examples = self.metrics.get(weight_key)
        self.form = (frozenset(content.array_records), frozenset(content.metric_records), _form(self.metrics))

    def changed(self, examples: float | None, arrays: ArrayRecord | None, metrics: Mapping[str, float]) -> Message:
        content, given = RecordDict(), {**metrics, **({} if examples is None else {self._weight_key: examples})}
        for name, record in self.original.content.items():
            if isinstance(record, MetricRecord):
                content[name] = MetricRecord({key: given.get(key, it) for key, it in record.items()})
            elif not (isinstance(record, ConfigRecord) and name == "fltom"):
                content[name] = arrays if isinstance(record, ArrayRecord) and arrays is not None else record
        message = copy.copy(self.original)
        message.content = content
        return message


class ResultReply(Reply):
    """Of the older API: a ClientProxy with its FitRes or EvaluateRes."""

    def __init__(self, pair: tuple[Any, Any]) -> None:
        proxy, result = self.original = pair
        self.client, self.examples, self.metrics = proxy.cid, result.num_examples, dict(result.metrics)
        self.arrays = [as_record(result.parameters)] if hasattr(result, "parameters") else []
        self.claim = self.metrics.pop(CLAIM, None)
        self.form = _form(self.metrics)

    def changed(
        self, examples: float | None, arrays: ArrayRecord | None, metrics: Mapping[str, float]
    ) -> tuple[Any, Any]:
        proxy, result = self.original
        count = result.num_examples if examples is None else max(1, int(examples))
        result = replace(result, num_examples=count, metrics={**self.metrics, **metrics})
        if arrays is not None:
            result.parameters = as_parameters(arrays, result.parameters)
        return proxy, result
