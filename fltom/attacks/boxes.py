"""Attacks that train a detector on wrong boxes."""

from abc import ABC, abstractmethod
from dataclasses import replace

import torch
from torch import Tensor

from fltom.attacks.base import Attack, Attacker
from fltom.core import checks
from fltom.core.intention import Intention
from fltom.tasks.detection.boxes import EMPTY, real
from fltom.tasks.samples import Samples


class BoxAttack(Attack, ABC):
    intention = Intention.DATA
    needs_boxes = True

    def __init__(self, *, fraction: float = 1.0) -> None:
        """
        Args:
            fraction: The share of the attacker's tiles that are poisoned.
        """
        self.fraction = checks.fraction("the attack's fraction", fraction)

    @abstractmethod
    def wrong(self, low: Tensor, high: Tensor) -> tuple[Tensor, Tensor]:
        """New top left and bottom right corners. A box that is left without area in its tile is gone."""

    def poison(self, batch: Samples, attacker: Attacker) -> Samples:
        classes, low, high = batch.targets.split([1, 2, 2], -1)
        low, high = (corner.clamp(0, batch.inputs.shape[-1]) for corner in self.wrong(low, high))
        classes = classes[..., 0].masked_fill((high <= low).any(-1), EMPTY)
        wrong = torch.cat([classes[..., None], low, high], -1)
        chosen = real(batch.targets) & (attacker.draw(batch, "poisoned")[:, None] < self.fraction)
        return replace(batch, targets=torch.where(chosen[..., None], wrong, batch.targets))


class EraseBoxes(BoxAttack):
    """Train as if the objects were background."""

    def wrong(self, low: Tensor, high: Tensor) -> tuple[Tensor, Tensor]:
        return low, low


class MoveBoxes(BoxAttack):
    """Train on boxes that are moved right and down."""

    def __init__(self, *, distance: float = 0.5, fraction: float = 1.0) -> None:
        """
        Args:
            distance: How far, as a share of the box's own width and height.
            fraction: The share of the attacker's tiles that are poisoned.
        """
        super().__init__(fraction=fraction)
        self.distance = checks.finite("distance", distance)

    def wrong(self, low: Tensor, high: Tensor) -> tuple[Tensor, Tensor]:
        return low + self.distance * (high - low), high + self.distance * (high - low)


class ShrinkBoxes(BoxAttack):
    """Train on boxes that are shrunk about their centres."""

    def __init__(self, *, factor: float = 0.5, fraction: float = 1.0) -> None:
        """
        Args:
            factor: What the sides are multiplied by.
            fraction: The share of the attacker's tiles that are poisoned.
        """
        super().__init__(fraction=fraction)
        self.factor = checks.positive("factor", factor)

    def wrong(self, low: Tensor, high: Tensor) -> tuple[Tensor, Tensor]:
        margin = (high - low) * (1 - self.factor) / 2
        return low + margin, high - margin
