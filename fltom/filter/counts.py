"""The weights that the adapters give to clients, from counts of examples or steps that nobody can check."""

from collections.abc import Mapping
from statistics import median_low
from typing import Any

from fltom.core import checks

MOST_MEDIANS = 10  # a tighter cap costs a federation of unequal, honest sites several points


def checked_max_weight(max_weight: float | None) -> float | None:
    return None if max_weight is None else checks.finite("max_weight", max_weight, lowest=1)


def capped(counts: Mapping[Any, float], multiple: float) -> dict[Any, float]:
    """Counts that clients report, held to a multiple of their median.

    >>> capped({"a": 10, "b": 20, "c": 10**9}, 2)
    {'a': 10, 'b': 20, 'c': 40}
    """
    most = multiple * median_low(counts.values() or [1])
    return {client: min(count, most) for client, count in counts.items()}


def believed(counts: Mapping[Any, float], max_weight: float | None) -> dict[Any, float]:
    """Each count, up to `max_weight` times the median.

    By default it is up to `MOST_MEDIANS` times the median, and up to all the others together: a client with most of
    the weight would set the bound on its own update.

    >>> believed({"a": 10, "b": 20, "c": 30, "d": 10**9}, None)
    {'a': 10, 'b': 20, 'c': 30, 'd': 60}
    >>> believed({"a": 10, "b": 20, "c": 30, "d": 10**9}, 10)
    {'a': 10, 'b': 20, 'c': 30, 'd': 200}
    """
    if max_weight is not None:
        return capped(counts, max_weight)
    weights = capped(counts, MOST_MEDIANS)
    if len(weights) > 1:
        largest = max(weights, key=weights.__getitem__)
        others = sum(weight for client, weight in weights.items() if client != largest)
        weights[largest] = min(weights[largest], others)
    return weights
