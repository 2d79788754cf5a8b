"""The few kinds of distribution that the prior is made of. Each is called with the run's random generator."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from random import Random
from typing import Generic, TypeAlias, TypeVar

Value = TypeVar("Value", covariant=True)
Option = TypeVar("Option")

Distribution: TypeAlias = Callable[[Random], Value]


@dataclass(frozen=True)
class OneOf(Generic[Value]):
    """Equally likely, unless there are `weights`."""

    options: Sequence[Value]
    weights: Sequence[float] | None = None

    def __call__(self, random: Random) -> Value:
        return random.choices(self.options, self.weights)[0]


def weighted(*pairs: tuple[float, Option]) -> OneOf[Option]:
    """
    >>> weighted((0, "never"), (3, "always"))(Random())
    'always'
    """
    return OneOf([option for _, option in pairs], [weight for weight, _ in pairs])


def always(value: Option) -> OneOf[Option]:
    return OneOf([value])


@dataclass(frozen=True)
class Uniform:
    low: float
    high: float

    def __call__(self, random: Random) -> float:
        return round(random.uniform(self.low, self.high), 2)


@dataclass(frozen=True)
class LogUniform:
    low: float
    high: float

    def __call__(self, random: Random) -> float:
        return round(math.exp(random.uniform(math.log(self.low), math.log(self.high))), 5)


@dataclass(frozen=True)
class Chance:
    probability: float

    def __call__(self, random: Random) -> bool:
        return random.random() < self.probability


NEVER, ALWAYS = Chance(0), Chance(1)
