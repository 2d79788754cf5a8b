"""Attacks that train a regression on wrong targets, which the simulator holds standardised."""

from abc import ABC, abstractmethod
from dataclasses import replace

import torch
from torch import Tensor

from fltom.attacks.base import Attack, Attacker
from fltom.core import checks
from fltom.core.intention import Intention
from fltom.tasks.samples import Samples


class TargetAttack(Attack, ABC):
    intention, tasks = Intention.DATA, ("regression",)

    def __init__(self, *, fraction: float = 1.0) -> None:
        """
        Args:
            fraction: The share of the attacker's samples that are poisoned.
        """
        self.fraction = checks.fraction("the attack's fraction", fraction)

    @abstractmethod
    def wrong(self, targets: Tensor) -> Tensor:
        """The targets that a poisoned sample gets."""

    def poison(self, batch: Samples, attacker: Attacker) -> Samples:
        chosen = attacker.draw(batch, "poisoned")[:, None] < self.fraction
        return replace(batch, targets=torch.where(chosen, self.wrong(batch.targets), batch.targets))


class MirrorTargets(TargetAttack):
    """Train on targets that are mirrored about the federation's mean."""

    def wrong(self, targets: Tensor) -> Tensor:
        return -targets


class BiasTargets(TargetAttack):
    """Train on targets that are all moved by the same amount."""

    def __init__(self, *, size: float = 1.0, fraction: float = 1.0) -> None:
        """
        Args:
            size: The amount, in standard deviations of the federation's targets.
            fraction: The share of the attacker's samples that are poisoned.
        """
        super().__init__(fraction=fraction)
        self.size = checks.finite("size", size)

    def wrong(self, targets: Tensor) -> Tensor:
        return targets + self.size
