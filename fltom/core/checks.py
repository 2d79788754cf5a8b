"""Checks of users' options, each with a message that names the option."""

import math


def fraction(name: str, value: float) -> float:
    if not 0 <= value <= 1:
        raise ValueError(f"{name} must be a fraction from 0 to 1, not {value}")
    return value


def decay(name: str, value: float) -> float:
    if not 0 <= value < 1:
        raise ValueError(f"{name} must be at least 0 and below 1, not {value}")
    return value


def at_least(name: str, lowest: int, value: int) -> int:
    if value < lowest:
        raise ValueError(f"{name} must be at least {lowest}, not {value}")
    return value


def finite(name: str, value: float, *, lowest: float = -math.inf) -> float:
    if not (math.isfinite(value) and value >= lowest):
        bound = f" of at least {lowest}" if math.isfinite(lowest) else ""
        raise ValueError(f"{name} must be a finite number{bound}, not {value}")
    return value


def positive(name: str, value: float) -> float:
    if not 0 < value < math.inf:
        raise ValueError(f"{name} must be a positive number, not {value}")
    return value
