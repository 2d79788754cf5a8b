"""The metrics that clients report beside their uploads. One may be missing, not finite, or unlike the others'."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor


def _numbers(value: Any) -> Tensor | None:
    """A number, list, array or tensor as a tensor. None if it is anything else, or is not finite."""
    try:
        numbers = torch.as_tensor(value, dtype=torch.float64).detach().cpu()
    except (TypeError, ValueError, OverflowError, RuntimeError):
        return None
    return numbers if numbers.isfinite().all() else None


def sound_values(values: Mapping[Any, Any]) -> dict[Any, Tensor]:
    """By client, the values of one metric that can be averaged: those that are finite and have the commonest shape.

    >>> list(sound_values({"a": 0.5, "b": float("nan"), "c": [1, 2], "d": "text", "e": torch.tensor(1)}))
    ['a', 'e']
    """
    finite = {client: numbers for client, value in values.items() if (numbers := _numbers(value)) is not None}
    shapes = Counter(numbers.shape for numbers in finite.values())
    usual_shape = max(shapes, key=shapes.__getitem__, default=None)
    return {client: numbers for client, numbers in finite.items() if numbers.shape == usual_shape}


def weighted_mean(values: Mapping[Any, Tensor], weights: Mapping[Any, float]) -> Any:
    """As a float, or a list of them.

    >>> weighted_mean(sound_values({"a": 1.0, "b": 5.0}), {"a": 3, "b": 1})
    2.0
    """
    total = sum(weights[client] for client in values)
    return torch.stack([value * (weights[client] / total) for client, value in values.items()]).sum(0).tolist()
