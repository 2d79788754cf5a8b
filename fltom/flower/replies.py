"""Replies of both of Flower's APIs, in one form."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from flwr.app import Array, ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.common import Parameters

from fltom.filter.uploads import Unreadable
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
        metrics: Without the claim.
        form: What must be the same for all replies, or the wrapped strategy fails on them.
    """

    original: Any
    client: Hashable
    arrays: list[ArrayRecord]
    claim: Any
    examples: Any
    metrics: dict[str, Any]
    form: Hashable = None

    @abstractmethod
    def unclaimed(self) -> Any:
        """`original`, without the claim."""

    @abstractmethod
    def changed(self, examples: float, metrics: Mapping[str, Any], arrays: ArrayRecord | None = None) -> Any:
        """A copy of `original`, without the claim, in which these replace its own."""

    def fault(self) -> Unreadable | None:
        """Why it cannot be weighed, if so."""
        if self.examples == 0:
            return Unreadable("it has no examples", blamed=False)
        if self.examples is not None and not (isinstance(self.examples, int | float) and 0 < self.examples < math.inf):
            return Unreadable("its number of examples is not a positive number")
        return None


class MessageReply(Reply):
    """Of the Message API."""

    def __init__(self, message: Message, weight_key: str) -> None:
        content = message.content
        self.original, self.client, self._weight_key = message, message.metadata.src_node_id, weight_key
        self.arrays = list(content.array_records.values())
        self.claim = content.config_records.get("fltom", ConfigRecord()).get(CLAIM)
        self.metrics = {key: value for record in content.metric_records.values() for key, value in record.items()}
        self.examples = self.metrics.pop(weight_key, None)
        self.form = (frozenset(content.array_records), frozenset(content.metric_records), self.examples is None)

    def unclaimed(self) -> Message:
        records = dict(self.original.content)
        if self.claim is not None:
            del records["fltom"]
        message = copy.copy(self.original)
        message.content = RecordDict(records)
        return message

    def changed(self, examples: float, metrics: Mapping[str, Any], arrays: ArrayRecord | None = None) -> Message:
        message = self.unclaimed()
        content = message.content
        if arrays is not None:
            (name,) = content.array_records
            content[name] = arrays
        values = dict(metrics) if self.examples is None else {**metrics, self._weight_key: examples}
        own_names = {*self.metrics, self._weight_key}
        for name, record in list(content.metric_records.items()):
            # A metric stays in the record that held it. One that the client left out goes into each.
            content[name] = MetricRecord({key: values[key] for key in values if key in record or key not in own_names})
        return message


class ResultReply(Reply):
    """Of the older API: a ClientProxy with its FitRes or EvaluateRes."""

    def __init__(self, pair: tuple[Any, Any]) -> None:
        proxy, result = self.original = pair
        self.client, self.examples, self.metrics = proxy.cid, result.num_examples, dict(result.metrics)
        self.arrays = [as_record(result.parameters)] if hasattr(result, "parameters") else []
        self.claim = self.metrics.pop(CLAIM, None)

    def unclaimed(self) -> tuple[Any, Any]:
        proxy, result = self.original
        return proxy, replace(result, metrics=self.metrics)

    def changed(
        self, examples: float, metrics: Mapping[str, Any], arrays: ArrayRecord | None = None
    ) -> tuple[Any, Any]:
        proxy, result = self.original
        result = replace(result, num_examples=max(1, int(examples)), metrics=dict(metrics))
        if arrays is not None:
            result.parameters = as_parameters(arrays, result.parameters)
        return proxy, result

    def fault(self) -> Unreadable | None:
        _, result = self.original
        if not math.isfinite(getattr(result, "loss", 0)):
            return Unreadable("its loss is not finite", blamed=False)
        return super().fault()


def are_one_sum(replies: Sequence[Reply]) -> bool:
    """Whether secure aggregation made them. Flower's workflows put the one object that holds the mean into each."""
    results = [reply.original[1] for reply in replies if isinstance(reply, ResultReply)]
    return len(results) > 1 and all(result.parameters is results[0].parameters for result in results)
