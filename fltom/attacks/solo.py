"""Attacks on the weights that need no knowledge of other clients."""

from typing import Literal

from torch import Tensor

from fltom.attacks.base import Attack, Cohort
from fltom.core import checks
from fltom.core.seeds import normal_like

Claim = Literal["matching", "honest"]


class _Noise(Attack):
    def __init__(self, *, std: float, claims: Claim) -> None:
        self.std = checks.finite("std", std, lowest=0)
        self.claims = claims

    def claim(self, cohort: Cohort, beliefs: Tensor) -> Tensor:
        return cohort.own_beliefs if self.claims == "honest" else beliefs


class RandomParameters(_Noise):
    """Send parameters drawn from N(0, std^2), anew each round. FLToM supplement, B.3."""

    def __init__(self, *, std: float = 1.0, claims: Claim = "matching") -> None:
        """
        Args:
            std: The parameters' standard deviation.
            claims: Claim the belief of the weights that are sent, or that of the honestly trained ones.
        """
        super().__init__(std=std, claims=claims)
        self.reads_own = claims == "honest"

    def craft(self, cohort: Cohort) -> Tensor:
        return normal_like(cohort.own, cohort.generator).mul_(self.std).sub_(cohort.parameters)


class GaussianNoise(_Noise):
    """Add noise from N(0, std^2) to the attacker's own parameters. FLToM supplement, A.2.1."""

    def __init__(self, *, std: float = 1.0, claims: Claim = "matching", only: str | None = None) -> None:
        """
        Args:
            std: The noise's standard deviation.
            claims: Claim the belief of the weights that are sent, or that of the honestly trained ones.
            only: A pattern for the names of the parameters that get noise; `model.24.cv2.*` is YOLOv5's box branch.
        """
        super().__init__(std=std, claims=claims)
        self.only = only

    def craft(self, cohort: Cohort) -> Tensor:
        std = self.std if self.only is None else self.std * cohort.named(self.only)
        return normal_like(cohort.own, cohort.generator).mul_(std).add_(cohort.own)


class ScaledUpdate(Attack):
    """Send the attacker's own update times a factor."""

    def __init__(self, *, factor: float = -10.0) -> None:
        """
        Args:
            factor: What the update is multiplied by.
        """
        self.factor = checks.finite("factor", factor)

    def craft(self, cohort: Cohort) -> Tensor:
        return self.factor * cohort.own


class SignFlip(ScaledUpdate):
    """Send the negative of the attacker's own update. ByzFL's sign flip, minus the honest mean, is `ipm` at 1."""

    def __init__(self, *, strength: float = 1.0) -> None:
        """
        Args:
            strength: How long the reversed update is, as a multiple of the true one.
        """
        super().__init__(factor=-checks.positive("strength", strength))
