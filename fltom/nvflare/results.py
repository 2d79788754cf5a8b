"""What a site sends in a round, and the model and metrics that NVFlare gets back."""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from nvflare.apis.fl_constant import FLMetaKey
from nvflare.app_common.abstract.fl_model import FLModel, ParamsType
from nvflare.app_common.aggregators.weighted_aggregation_helper import WeightedAggregationHelper
from torch import Tensor

from fltom.core.layout import State
from fltom.core.reported import sound_values, weighted_mean
from fltom.filter.uploads import Unreadable, described

Results = Mapping[str, FLModel]  # by the site's name

LARGEST_COUNT = 1e30  # so that its products are finite

_log = logging.getLogger("fltom")


def as_tensor(value: Any) -> Tensor:
    value = value.materialize() if hasattr(value, "materialize") else value  # under `enable_tensor_disk_offload`
    return value if isinstance(value, Tensor) else torch.tensor(np.asarray(value))


def counts_in(results: Results, key: str) -> dict[str, float]:
    """By site, the positive number under this key of its `meta`, if there is one."""
    counts = {}
    for site, result in results.items():
        try:
            count = float(result.meta.get(key))
        except (TypeError, ValueError, OverflowError, RuntimeError):
            continue
        if 0 < count < LARGEST_COUNT:
            counts[site] = count
    return counts


def refuse_processed(results: Results) -> None:
    """Raise if the job encrypts or quantizes its uploads. A few sites that do so are merely rejected."""
    algorithms = [name for result in results.values() if (name := result.meta.get(FLMetaKey.PROCESSED_ALGORITHM))]
    if 2 * len(algorithms) > len(results):
        raise ValueError(
            f"FLToM must see each site's update, and these are processed by {algorithms[0]!r:.40}. For quantized "
            "ones, give the server a ModelDequantizer filter. For encrypted ones, use NVFlare's own aggregator"
        )


def upload_of(result: FLModel, state: State, exclude_vars: str | None) -> dict[str, Tensor] | Unreadable:
    """The tensors that a site sends, with any differences added to the global state."""
    try:
        names = [name for name in result.params if not (exclude_vars and re.search(exclude_vars, name))]
        sent = {name: as_tensor(result.params[name]) for name in names}
        if result.params_type == ParamsType.DIFF:
            for name in names:
                if name in state and sent[name].shape == state[name].shape:  # the filter names any other as a fault
                    sent[name] = state[name] + sent[name]
        return sent
    except Exception as error:
        return Unreadable(f"its arrays cannot be read: {described(error)}")


def unchanged_model() -> FLModel:
    return FLModel(params_type=ParamsType.DIFF, params={})


def commonly_sent(admitted: Results, uploads: Mapping[str, Any]) -> list[str]:
    """The names of the tensors that at least half of the admitted sites sent."""
    senders = Counter(name for site in admitted for name in uploads[site])
    return [name for name, count in senders.items() if 2 * count >= len(admitted)]


def as_sent(aggregate: State, broadcast: Mapping[str, Any], admitted: Results, uploads: Mapping[str, Any]) -> FLModel:
    """The aggregate in the form that most admitted sites used: those tensors alone, and whole or as differences.

    NVFlare's own aggregator does the same. FedOpt needs differences, and a layer that the sites keep to themselves
    must not be sent back to them.
    """
    common = commonly_sent(admitted, uploads)
    params = {name: aggregate[name] for name in broadcast if name in common or not admitted}
    kinds = Counter(result.params_type for result in admitted.values())
    kind = ParamsType.DIFF if kinds[ParamsType.DIFF] >= kinds[ParamsType.FULL] else ParamsType.FULL
    if kind == ParamsType.DIFF:  # where a mask holds -inf on purpose, the difference is NaN
        params = {name: (tensor - as_tensor(broadcast[name])).nan_to_num() for name, tensor in params.items()}
    arrays = {name: tensor.numpy() for name, tensor in params.items() if not isinstance(broadcast[name], Tensor)}
    return FLModel(params_type=kind, params=params | arrays)


def plain_mean(results: Results, weights: Mapping[str, float], exclude_vars: str | None) -> FLModel:
    """The model that NVFlare would have made without FLToM, by its own code."""
    mean = WeightedAggregationHelper(exclude_vars)
    for site, result in results.items():
        try:
            mean.add(result.params, weights[site], site, result.current_round)
        except Exception as error:  # NVFlare's controller too logs it and goes on
            _log.error(f"the upload of {site} cannot be averaged: {described(error)}")
    return FLModel(params_type=next(iter(results.values())).params_type, params=mean.get_result())


def mean_metrics(results: Results, weights: Mapping[str, float]) -> dict[str, Any]:
    """The mean of each metric's sound values, be they numbers, arrays or tensors."""
    reported: dict[str, dict[str, Any]] = defaultdict(dict)
    for site, result in results.items():
        if weights[site] > 0:
            for name, value in (result.metrics or {}).items():
                reported[name][site] = value
    sound = {name: sound_values(values) for name, values in reported.items()}
    return {name: weighted_mean(values, weights) for name, values in sound.items() if values}
