"""Attacks in which the attackers read the honest updates and agree on one vector."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional as F

from fltom.attacks.base import Attack, Cohort
from fltom.core import checks
from fltom.core.seeds import normal_like, stream

Direction = Literal["spread", "mean", "sign"]


class Collusion(Attack, ABC):
    reads_own = False

    def __init__(self, *, noise: float = 0.0) -> None:
        """
        Args:
            noise: Each colluder adds its own Gaussian noise, of this many times the honest spread.
        """
        self.noise = checks.finite("noise", noise, lowest=0)

    @abstractmethod
    def agree(self, cohort: Cohort) -> Tensor:
        """The common update, or a row for each attacker."""

    def craft(self, cohort: Cohort) -> Tensor:
        common = self.agree(cohort)
        if not self.noise:
            return common
        return normal_like(cohort.own, cohort.generator).mul_(self.noise * cohort.spread).add_(common)


def _most_harmful(cohort: Cohort, update: Callable[[float], Tensor], strengths: list[float]) -> Tensor:
    """The update that takes the defense's step furthest from the honest mean: a coarse search, then a finer one."""
    mean = cohort.mean
    harm: dict[float, float] = {}

    def best(candidates: list[float]) -> float:
        for strength in candidates:
            harm[strength] = float((cohort.trial(update(strength)) - mean).norm())
        return max(harm, key=harm.__getitem__)

    coarse = best(strengths)
    return update(best([coarse * step for step in (0.75, 1.25, 1.5, 1.75)]))


class LittleIsEnough(Collusion):
    """Send the honest mean minus z times the honest spread. Baruch et al. 2019."""

    def __init__(self, *, z: float = 1.5, base: Literal["mean", "own"] = "mean", noise: float = 0.0) -> None:
        """
        Args:
            z: How many standard deviations the update lies from its base.
            base: Start from the honest mean, or each attacker from its own update.
            noise: Each colluder adds its own Gaussian noise, of this many times the honest spread.
        """
        super().__init__(noise=noise)
        self.z, self.base, self.reads_own = checks.finite("z", z), base, base == "own"

    def agree(self, cohort: Cohort) -> Tensor:
        return (cohort.own if self.base == "own" else cohort.mean) - self.z * cohort.spread


class SearchedLittleIsEnough(Collusion):
    """`lie` with z searched each round, from 0.19 to 14, against the defense in use. After Allouah et al. 2023."""

    def agree(self, cohort: Cohort) -> Tensor:
        mean, spread = cohort.mean, cohort.spread
        return _most_harmful(cohort, lambda z: mean - z * spread, [0.25, 0.5, 1, 2, 4, 8])


class InnerProductManipulation(Collusion):
    """Send minus epsilon times the honest mean. Xie et al. 2019."""

    def __init__(self, *, epsilon: float = 2.0, noise: float = 0.0) -> None:
        """
        Args:
            epsilon: The multiple of the honest mean.
            noise: Each colluder adds its own Gaussian noise, of this many times the honest spread.
        """
        super().__init__(noise=noise)
        self.epsilon = checks.finite("epsilon", epsilon)

    def agree(self, cohort: Cohort) -> Tensor:
        return -self.epsilon * cohort.mean


class SearchedInnerProductManipulation(Collusion):
    """`ipm` with epsilon searched each round, from 0.19 to 28, against the defense. After Allouah et al. 2023."""

    def agree(self, cohort: Cohort) -> Tensor:
        mean = cohort.mean
        return _most_harmful(cohort, lambda epsilon: -epsilon * mean, [0.25, 0.5, 1, 2, 4, 8, 16])


def unit_direction(cohort: Cohort, direction: Direction) -> Tensor:
    along = {"spread": cohort.spread, "mean": cohort.mean, "sign": cohort.mean.sign()}[direction]
    return F.normalize(along, dim=0)


class MinSum(Collusion):
    """Step from the honest mean as far as a bound on the summed squared distances allows. Shejwalkar et al. 2021."""

    def __init__(
        self, *, direction: Direction = "spread", bound: Literal["min", "max"] = "min", noise: float = 0.0
    ) -> None:
        """
        Args:
            direction: Step against the honest spread, the honest mean, or its sign.
            bound: The least sum of any honest client, as in the authors' code, or the greatest, as in their paper.
            noise: Each colluder adds its own Gaussian noise, of this many times the honest spread.
        """
        super().__init__(noise=noise)
        self.direction = direction
        self.bound = bound

    def agree(self, cohort: Cohort) -> Tensor:
        # A point's summed squared distance to the honest updates grows only with its distance from their mean.
        mean = cohort.mean
        radii = torch.stack([(update - mean).norm() for update in cohort.honest])
        step = radii.min() if self.bound == "min" else radii.max()
        return mean - step * unit_direction(cohort, self.direction)


class MinMax(Collusion):
    """Step from the honest mean until an honest update is as far as any two are apart. Shejwalkar et al. 2021."""

    def __init__(self, *, direction: Direction = "spread", noise: float = 0.0) -> None:
        """
        Args:
            direction: Step against the honest spread, the honest mean, or its sign.
            noise: Each colluder adds its own Gaussian noise, of this many times the honest spread.
        """
        super().__init__(noise=noise)
        self.direction = direction

    def agree(self, cohort: Cohort) -> Tensor:
        unit = unit_direction(cohort, self.direction)
        offsets = cohort.honest - cohort.mean
        along = offsets @ unit
        # For each honest update, the positive root of |offset + step * unit|^2 = diameter^2.
        room = torch.cdist(offsets, offsets).max().square() - offsets.square().sum(1)
        return cohort.mean - ((along.square() + room).clamp_min(0).sqrt() - along).min() * unit


class Drift(Collusion):
    """Send the honest mean plus a step in one random direction, the same in every round."""

    def __init__(self, *, strength: float = 10.0, noise: float = 0.0) -> None:
        """
        Args:
            strength: The step's length, as a multiple of the honest updates' median length.
            noise: Each colluder adds its own Gaussian noise, of this many times the honest spread.
        """
        super().__init__(noise=noise)
        self.strength = checks.finite("strength", strength, lowest=0)

    def agree(self, cohort: Cohort) -> Tensor:
        direction = F.normalize(normal_like(cohort.parameters, stream(cohort.seed, "drift")), dim=0)
        return cohort.mean + self.strength * cohort.honest.norm(dim=1).median() * direction


class Mimic(Collusion):
    """Copy the honest client that lies furthest along the direction of most variance. Karimireddy et al. 2022."""

    def __init__(self, *, warmup: int = 1, noise: float = 0.0) -> None:
        """
        Args:
            warmup: For how many rounds the direction is learned. After them the victim stays the same.
            noise: Each colluder adds its own Gaussian noise, of this many times the honest spread.
        """
        super().__init__(noise=noise)
        self.warmup = checks.at_least("warmup", 1, warmup)

    def agree(self, cohort: Cohort) -> Tensor:
        state, device = self.state, cohort.honest.device
        if not state:
            start = F.normalize(normal_like(cohort.parameters, cohort.generator), dim=0)
            state.update(seen=0, mean=torch.zeros_like(start), direction=start, victim=None)
        seen, direction = state["seen"], state["direction"].to(device)
        if seen < self.warmup:
            mean = state["mean"].to(device).lerp(cohort.mean, 1 / (seen + 1))
            offsets = cohort.honest - mean
            direction = F.normalize(seen * direction + F.normalize(offsets @ direction @ offsets, dim=0), dim=0)
            state.update(seen=seen + 1, mean=mean, direction=direction)
        furthest = int((cohort.honest @ direction).argmax())
        if seen < self.warmup:
            state["victim"] = cohort.honest_clients[furthest]
        present = state["victim"] in cohort.honest_clients
        return cohort.honest[cohort.honest_clients.index(state["victim"]) if present else furthest]
