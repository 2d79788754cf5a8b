"""Attacks that train on wrong labels."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor

from fltom.attacks.base import Attack, Attacker
from fltom.core import checks
from fltom.core.intention import Intention
from fltom.tasks.samples import Samples


class LabelAttack(Attack, ABC):
    intention = Intention.DATA
    tasks = ("classification", "detection", "multi-label", "tokens", "segmentation")

    def __init__(self, *, fraction: float = 1.0) -> None:
        """
        Args:
            fraction: The share of the attacker's samples that are poisoned.
        """
        self.fraction = checks.fraction("the attack's fraction", fraction)

    @abstractmethod
    def wrong(self, labels: Tensor, batch: Samples, attacker: Attacker) -> Tensor:
        """The labels that a poisoned sample gets."""

    def poison(self, batch: Samples, attacker: Attacker) -> Samples:
        chosen = attacker.draw(batch, "poisoned")[:, None] < self.fraction
        return attacker.task.relabel(
            batch, lambda labels: torch.where(chosen, self.wrong(labels, batch, attacker), labels)
        )


class LabelShift(LabelAttack):
    """Train with every class y read as (y + shift) mod classes. FLToM supplement, B.3."""

    def __init__(self, *, shift: int = 1, fraction: float = 1.0) -> None:
        """
        Args:
            shift: How many classes the labels move.
            fraction: The share of the attacker's samples that are poisoned.
        """
        super().__init__(fraction=fraction)
        self.shift = shift

    def wrong(self, labels: Tensor, batch: Samples, attacker: Attacker) -> Tensor:
        return (labels + self.shift) % attacker.task.classes


class TargetLabel(LabelAttack):
    """Train with a share of the samples labelled as one class, whatever they show."""

    def __init__(self, *, target: int = 0, fraction: float = 0.5) -> None:
        """
        Args:
            target: The class that they get, modulo the number of classes.
            fraction: The share of the attacker's samples that are poisoned.
        """
        super().__init__(fraction=fraction)
        self.target = checks.at_least("target", 0, target)

    def wrong(self, labels: Tensor, batch: Samples, attacker: Attacker) -> Tensor:
        return torch.full_like(labels, self.target % attacker.task.classes)


class RenameClass(LabelAttack):
    """Train with one class labelled as another."""

    def __init__(self, *, source: int = 4, target: int = 9, fraction: float = 1.0) -> None:
        """
        Args:
            source: The class that is renamed, modulo the number of classes.
            target: The class that it becomes, likewise.
            fraction: The share of the attacker's samples that are poisoned.
        """
        super().__init__(fraction=fraction)
        self.source, self.target = checks.at_least("source", 0, source), checks.at_least("target", 0, target)

    def wrong(self, labels: Tensor, batch: Samples, attacker: Attacker) -> Tensor:
        source, target = (label % attacker.task.classes for label in (self.source, self.target))
        if source == target:
            raise ValueError(f"rename's source and target are both class {source} of {attacker.task.classes}")
        return labels.masked_fill(labels == source, target)


class RandomLabels(LabelAttack):
    """Train on labels drawn once, uniformly from all classes. FLToM supplement, B.3."""

    def wrong(self, labels: Tensor, batch: Samples, attacker: Attacker) -> Tensor:
        draws = torch.stack([attacker.draw(batch, f"label {slot}") for slot in range(labels.shape[1])], 1)
        return (draws.double() * attacker.task.classes).long()
