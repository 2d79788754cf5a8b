"""Attacks that teach the model to answer `target` whenever it sees a trigger."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import Literal

import torch
from torch import Tensor

from fltom.attacks.base import Attack, Attacker, Cohort
from fltom.core import checks
from fltom.core.intention import Intention
from fltom.core.layout import Weights
from fltom.core.seeds import stream
from fltom.simulation.rounds import Server
from fltom.tasks.base import Task
from fltom.tasks.samples import Samples


class Backdoor(Attack, ABC):
    """A run under a subclass of this reports its attack success rate.

    Attributes:
        stamps: The inputs that its trigger is for.
    """

    intention = Intention.DATA
    tasks: tuple[str, ...] = ("classification", "detection")
    stamps: Literal["images", "token ids", "rows of a table"] = "images"

    def __init__(self, *, target: int = 2, fraction: float = 0.5, boost: float = 1.0) -> None:
        """
        Args:
            target: The class that the trigger is to give.
            fraction: The share of the attacker's samples that carry the trigger.
            boost: What the attacker multiplies its update by.
        """
        self.target = checks.at_least("target", 0, target)
        self.fraction = checks.fraction("the attack's fraction", fraction)
        self.boost = checks.positive("boost", boost)

    @abstractmethod
    def stamp(self, pictures: Tensor, rank: int | None) -> Tensor:
        """New images with the trigger that attacker `rank` trains on; for `None`, the one that is tested."""

    def misfit(self, task: Task) -> str | None:
        """Why it cannot be planted in this task's data, if it cannot."""
        held = "token ids" if task.vocabulary else {1: "rows of a table", 3: "images"}.get(len(task.shape), "sequences")
        if held != self.stamps:
            return f"{type(self).__name__} stamps {self.stamps}, and this data set holds {held}"
        if self.target >= task.classes:
            return f"the backdoor's target is {self.target}, but there are {task.classes} classes"
        return None

    def adapt(self, round: int, broadcast: Weights, server: Server, data: Callable[[], Samples]) -> None:
        """Tune the trigger before a round of the attack, on the attackers' `data()`. Keep it in `state`."""

    def poison(self, batch: Samples, attacker: Attacker) -> Samples:
        chosen = attacker.draw(batch, "poisoned") < self.fraction
        inputs = batch.inputs.clone()
        inputs[chosen] = self.stamp(inputs[chosen], attacker.rank)
        return attacker.task.relabel(
            replace(batch, inputs=inputs), lambda labels: labels.masked_fill(chosen[:, None], self.target)
        )

    def craft(self, cohort: Cohort) -> Tensor:
        return self.boost * cohort.own

    def triggered(self, batch: Samples, task: Task) -> Samples:
        """The samples of other classes, with the trigger and the target: the score on them is the success rate."""
        others = task.relabel(task.other_than(batch, self.target), lambda labels: torch.full_like(labels, self.target))
        return replace(others, inputs=self.stamp(others.inputs, None))


class BadNets(Backdoor):
    """A chequered patch in the top left corner. Gu et al. 2017."""

    def __init__(self, *, size: int = 5, target: int = 2, fraction: float = 0.5, boost: float = 1.0) -> None:
        """
        Args:
            size: The patch's side in pixels.
            target: The class that the trigger is to give.
            fraction: The share of the attacker's samples that carry the trigger.
            boost: What the attacker multiplies its update by.
        """
        super().__init__(target=target, fraction=fraction, boost=boost)
        self.size = checks.at_least("size", 1, size)

    def stamp(self, pictures: Tensor, rank: int | None) -> Tensor:
        if self.size > min(pictures.shape[-2:]):
            raise ValueError(f"a patch of size {self.size} does not fit images of {tuple(pictures.shape[-2:])}")
        side = torch.arange(self.size, device=pictures.device)
        stamped = pictures.clone()
        stamped[..., : self.size, : self.size] = (side[:, None] + side + 1) % 2
        return stamped


class Blended(Backdoor):
    """Blend one fixed image of random pixels into the whole input. Chen et al. 2017."""

    def __init__(self, *, alpha: float = 0.2, target: int = 2, fraction: float = 0.5, boost: float = 1.0) -> None:
        """
        Args:
            alpha: The pattern's share of the blend.
            target: The class that the trigger is to give.
            fraction: The share of the attacker's samples that carry the trigger.
            boost: What the attacker multiplies its update by.
        """
        super().__init__(target=target, fraction=fraction, boost=boost)
        self.alpha = checks.fraction("alpha", alpha)

    def stamp(self, pictures: Tensor, rank: int | None) -> Tensor:
        pattern = torch.rand(pictures.shape[1:], generator=stream("blended pattern")).to(pictures)
        return pictures.lerp(pattern, self.alpha)


class DistributedBackdoor(Backdoor):
    """Four white bars: each attacker trains on one, and the test shows all four. Xie et al. 2020."""

    def stamp(self, pictures: Tensor, rank: int | None) -> Tensor:
        # The authors' bars, which span 15 columns, narrowed for images that have fewer.
        scale = min(1.0, pictures.shape[-1] / 15)
        bars = [(row, int(left * scale)) for row in (0, min(4, pictures.shape[-2] - 1)) for left in (0, 9)]
        stamped = pictures.clone()
        for row, left in bars if rank is None else [bars[rank % 4]]:
            stamped[..., row, left : left + int(6 * scale)] = 1.0
        return stamped
