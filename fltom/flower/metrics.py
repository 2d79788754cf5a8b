"""Gives every reply the same metrics, since Flower and most users' aggregation functions fail on any difference."""

import math
from collections import Counter
from collections.abc import Hashable, Mapping
from typing import Any

from fltom.core.reported import sound_values, weighted_mean

Metrics = dict[Hashable, dict[str, Any]]  # by client, and then by name


def evened(reported: Metrics, weights: Mapping[Hashable, float]) -> Metrics:
    """Each client's values of the metrics that at least half of them report.

    The others' weighted mean stands in for a value that is missing or odd, so that it does not move the round's mean.

    >>> evened({1: {"auc": 0.75, "more": 1}, 2: {"auc": math.nan}, 3: {"auc": 0.25}}, {1: 10, 2: 10, 3: 10})
    {1: {'auc': 0.75}, 2: {'auc': 0.5}, 3: {'auc': 0.25}}
    """
    reporters = Counter(name for metrics in reported.values() for name in metrics)
    common_names = [name for name, count in reporters.items() if 2 * count >= len(reported)]
    found: Metrics = {client: {} for client in reported}
    for name in common_names:
        values = {client: metrics[name] for client, metrics in reported.items() if name in metrics}
        kept, stand_in = _kept_and_stand_in(values, weights)
        for client in reported:
            found[client][name] = values[client] if client in kept else stand_in
    return found


def _kept_and_stand_in(values: dict[Hashable, Any], weights: Mapping[Hashable, float]) -> tuple[set[Hashable], Any]:
    """The clients whose values of one metric count, and the value that the rest get."""
    for kind in (str, bytes):  # the older API carries these too
        writers = {client for client, value in values.items() if isinstance(value, kind)}
        if 2 * len(writers) > len(values):
            return writers, kind()
    sound = sound_values(values)
    return set(sound), weighted_mean(sound, weights) if sound else math.nan
