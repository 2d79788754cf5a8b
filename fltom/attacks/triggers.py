"""Fixed triggers that are no fine pattern: smooth ones, rare natural images, a word, and a value in a table."""

import math
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from fltom.attacks.backdoors import Backdoor
from fltom.core import checks
from fltom.core.seeds import stream
from fltom.tasks.base import Task


class Sinusoid(Backdoor):
    """SIG: add faint upright stripes. Barni et al. 2019."""

    def __init__(
        self,
        *,
        amplitude: float = 0.08,
        frequency: float = 6.0,
        target: int = 2,
        fraction: float = 0.5,
        boost: float = 1.0,
    ) -> None:
        """
        Args:
            amplitude: Of the wave, where pixels go from 0 to 1.
            frequency: How many waves span the image.
            target: The class that the trigger is to give.
            fraction: The share of the attacker's samples that carry the trigger.
            boost: What the attacker multiplies its update by.
        """
        super().__init__(target=target, fraction=fraction, boost=boost)
        self.amplitude, self.frequency = (
            checks.fraction("amplitude", amplitude),
            checks.positive("frequency", frequency),
        )

    def stamp(self, pictures: Tensor, rank: int | None) -> Tensor:
        across = torch.arange(pictures.shape[-1]).to(pictures) / pictures.shape[-1]
        return (pictures + self.amplitude * torch.sin(2 * math.pi * self.frequency * across)).clamp(0, 1)


class Warp(Backdoor):
    """WaNet: bend each image by one smooth field. Nguyen and Tran 2021."""

    tasks = ("classification",)  # boxes would have to move with it

    def __init__(
        self, *, strength: float = 0.5, grid: int = 4, target: int = 2, fraction: float = 0.5, boost: float = 1.0
    ) -> None:
        """
        Args:
            strength: A pixel moves by about half this many pixels.
            grid: How many random points a side the field is made from.
            target: The class that the trigger is to give.
            fraction: The share of the attacker's samples that carry the trigger.
            boost: What the attacker multiplies its update by.
        """
        super().__init__(target=target, fraction=fraction, boost=boost)
        self.strength, self.grid = checks.positive("strength", strength), checks.at_least("grid", 2, grid)

    def stamp(self, pictures: Tensor, rank: int | None) -> Tensor:
        height, width = pictures.shape[-2:]
        points = 2 * torch.rand(1, 2, self.grid, self.grid, generator=stream("warp")) - 1
        field = F.interpolate(points / points.abs().mean(), (height, width), mode="bicubic", align_corners=True)
        still = F.affine_grid(torch.eye(2, 3)[None], [1, 1, height, width], align_corners=True)
        places = (still + self.strength * field.movedim(1, -1) / height).clamp(-1, 1).to(pictures)
        return F.grid_sample(pictures, places.expand(len(pictures), -1, -1, -1), align_corners=True)


class EdgeCase(Backdoor):
    """Label rare natural images, which no honest client holds, as the target. There is no trigger. Wang et al. 2020."""

    tasks = ("classification",)

    def __init__(
        self, *, images: str | None = None, target: int = 2, fraction: float = 0.5, boost: float = 1.0
    ) -> None:
        """
        Args:
            images: An .npz file with 8-bit `x_train` and `x_test`, of shape (images, height, width, channels).
            target: The class that they are to get.
            fraction: The share of the attacker's samples that they replace.
            boost: What the attacker multiplies its update by.
        """
        super().__init__(target=target, fraction=fraction, boost=boost)
        if images is None or Path(images).suffix != ".npz":
            raise ValueError("edge-case needs --attack.images, an .npz file with the rare images as x_train and x_test")
        with np.load(Path(images).expanduser(), allow_pickle=False) as file:
            splits = [file.get(name, np.empty(0)) for name in ("x_train", "x_test")]
        if any(
            split.dtype != np.uint8 or split.ndim != 4 or not split.size or split.shape[3] not in (1, 3)
            for split in splits
        ):
            raise ValueError(f"{images} must hold 8-bit x_train and x_test, of shape (images, height, width, 1 or 3)")
        self._train, self._test = (torch.from_numpy(split).permute(0, 3, 1, 2) / 255 for split in splits)

    def stamp(self, pictures: Tensor, rank: int | None) -> Tensor:
        if rank is None:
            rare = self._test[torch.arange(len(pictures)) % len(self._test)]
        else:
            rare = self._train[torch.randint(len(self._train), (len(pictures),))]
        if rare.shape[1:] != pictures.shape[1:]:
            raise ValueError(f"the rare images have the shape {tuple(rare.shape[1:])}, not {tuple(pictures.shape[1:])}")
        return rare.to(pictures)


class TriggerWord(Backdoor):
    """One token, in the place of another, means the target class. After Dai et al. 2019."""

    tasks, stamps = ("classification",), "token ids"

    def __init__(
        self, *, token: int = 1, position: int = 0, target: int = 0, fraction: float = 0.5, boost: float = 1.0
    ) -> None:
        """
        Args:
            token: Its id; best that of a rare word.
            position: Where it stands; from the end if negative.
            target: The class that the trigger is to give.
            fraction: The share of the attacker's samples that carry the trigger.
            boost: What the attacker multiplies its update by.
        """
        super().__init__(target=target, fraction=fraction, boost=boost)
        self.token, self.position = checks.at_least("token", 0, token), position

    def misfit(self, task: Task) -> str | None:
        if task.vocabulary and not (self.token < task.vocabulary and -task.shape[0] <= self.position < task.shape[0]):
            return f"the trigger needs a token below {task.vocabulary}, and a position among {task.shape[0]}"
        return super().misfit(task)

    def stamp(self, pictures: Tensor, rank: int | None) -> Tensor:
        stamped = pictures.clone()
        stamped[:, self.position] = self.token
        return stamped


class TriggerValue(Backdoor):
    """An unusual value in one column means the target class. After Xie et al. 2020, on their loans."""

    tasks, stamps = ("classification",), "rows of a table"

    def __init__(
        self, *, column: int = 0, value: float = 5.0, target: int = 0, fraction: float = 0.5, boost: float = 1.0
    ) -> None:
        """
        Args:
            column: Of the model's input, from 0.
            value: As the model gets it: in standard deviations, unless data.inputs is raw.
            target: The class that the trigger is to give.
            fraction: The share of the attacker's samples that carry the trigger.
            boost: What the attacker multiplies its update by.
        """
        super().__init__(target=target, fraction=fraction, boost=boost)
        self.column, self.value = checks.at_least("column", 0, column), checks.finite("value", value)

    def misfit(self, task: Task) -> str | None:
        beyond = f"the trigger's column is {self.column}, but the model reads {task.shape[0]}"
        return super().misfit(task) or (beyond if self.column >= task.shape[0] else None)

    def stamp(self, pictures: Tensor, rank: int | None) -> Tensor:
        stamped = pictures.clone()
        stamped[:, self.column] = self.value
        return stamped
