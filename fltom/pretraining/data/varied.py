"""Many different tasks from one data set's pre-training split, so that the reasoner learns none in particular."""

from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn import functional as F

from fltom.core.seeds import stream
from fltom.datamodules.federated import FederatedData
from fltom.datamodules.partition import load_splits
from fltom.tasks.base import Task
from fltom.tasks.classification import Classification
from fltom.tasks.multi_label import MultiLabel
from fltom.tasks.samples import Samples
from fltom.tasks.segmentation import Segmentation

SIDE, MASK_SIDE = 14, 8  # small images make a corpus several times cheaper
Form = Literal["pictures", "table"]


@lru_cache(maxsize=4)
def _pool(dataset: str, root: Path) -> Samples:
    (pool,) = load_splits(dataset, root, "pretrain")
    return replace(pool, inputs=F.adaptive_avg_pool2d(pool.inputs, min(SIDE, pool.inputs.shape[-1])))


def clutter(images: Tensor, level: float, generator: torch.Generator) -> Tensor:
    """Small colour images that are as hard as photographs at level 1: moved, tinted, on a busy background."""
    count = len(images)

    def spread(*shape: int) -> Tensor:
        return level * (2 * torch.rand(count, *shape, generator=generator) - 1)

    pose = torch.eye(2, 3) + spread(2, 3) * torch.tensor([0.25, 0.25, 0.3])
    moved = F.grid_sample(images, F.affine_grid(pose, [count, 1, SIDE, SIDE], False), align_corners=False)
    background = F.interpolate(spread(1, 4, 4) * 0.35 + spread(3, 2, 2).mean((2, 3), True) * 0.3, SIDE, mode="bilinear")
    shown = (moved + 0.5 * spread(1, 1, 1).abs() * moved.roll(1, 0)) * (1 - 0.3 * level + 0.4 * spread(3, 1, 1))
    return (shown + 0.3 * level + background + 0.1 * spread(3, SIDE, SIDE)).clamp(0, 1)


def blurred(images: Tensor, detail: int) -> Tensor:
    """With this many details a side. Like large photographs, they then lack the finest patterns."""
    coarse = F.adaptive_avg_pool2d(images, min(detail, images.shape[-1]))
    return F.interpolate(coarse, images.shape[2:], mode="bicubic").contiguous(memory_format=torch.channels_last)


def collages(images: Tensor, labels: Tensor, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    """As many images, with one to four of these in their corners, and the one-hot labels of those."""
    rows = torch.randint(len(images), (len(images), 4), generator=generator)
    ranks = torch.rand(rows.shape, generator=generator).argsort(1)
    shown = ranks <= torch.randint(4, (len(rows), 1), generator=generator)
    corners = F.adaptive_avg_pool2d(images, SIDE // 2)[rows] * shown[..., None, None, None]
    top, bottom = (torch.cat(pair.unbind(1), -1) for pair in corners.chunk(2, 1))
    return torch.cat([top, bottom], -2), (labels[rows] * shown[..., None]).amax(1)


def as_table(images: Tensor, generator: torch.Generator) -> Tensor:
    """Rows of 16 to 128 standardised features, some of them skewed."""
    pixels, width = images.flatten(1), 2 ** int(torch.randint(4, 8, (), generator=generator))
    features = (pixels - pixels.mean(0)) @ torch.randn(pixels.shape[1], width, generator=generator)
    features[:, ::2] = features[:, ::2].relu()
    return (features - features.mean(0)) / (features.std(0) + 1e-6)


class VariedData(FederatedData):
    """A task cut from the pre-training split: its own classes, difficulty and size. It has no test set."""

    shares_root = True

    def __init__(
        self,
        *,
        task: str,
        classes: int,
        samples: int,
        difficulty: float,
        label_noise: float,
        form: Form,
        lopsided: float = 0,
        detail: int | None = None,
        **options: Any,
    ) -> None:
        """`lopsided`: the classes' frequencies fall as this power of their rank. `detail`: see `blurred`."""
        super().__init__(**options)
        self.task_name, self.form, self.lopsided, self.detail = task, form, lopsided, detail
        self.classes, self.samples, self.difficulty, self.label_noise = classes, samples, difficulty, label_noise

    def class_names(self) -> list[str]:
        """Its classes are merged and shuffled, so they have none."""
        return []

    def load(self) -> tuple[Task, Samples, Samples]:
        pool = _pool(self.dataset, self.root)
        generator = stream(self.seed, "variation")
        # Fewer than ten classes come from dropping some and merging others; more, from turning the images.
        used = int(torch.randint(min(self.classes, 10), 11, (), generator=generator))
        renamed = torch.randperm(10, generator=generator)[pool.targets]
        rows = (renamed < used).nonzero()[:, 0]
        if self.lopsided:
            frequencies = (1.0 + torch.randperm(self.classes, generator=generator)) ** -self.lopsided
            rows = rows[frequencies[renamed[rows] % self.classes].multinomial(self.samples, True, generator=generator)]
        else:
            rows = rows[torch.randperm(len(rows), generator=generator)]
            rows = rows[torch.arange(self.samples) % len(rows)]
        images, labels = pool.inputs[rows], renamed[rows] % self.classes
        turns = torch.randint(max(1, self.classes // 10), (len(rows),), generator=generator)
        for turn in range(1, 4):
            images[turns == turn] = images[turns == turn].rot90(turn, (2, 3))
        noisy = torch.rand(len(rows), generator=generator) < self.label_noise
        labels = torch.where(noisy, torch.randint(self.classes, (len(rows),), generator=generator), labels + 10 * turns)
        if self.task_name == "segmentation":  # class 0 is the background
            images = F.adaptive_avg_pool2d(images, MASK_SIDE)
            masks = (1 + labels[:, None, None]) * (images[:, 0] > 0.2)
            train = Samples(
                images + 0.1 * self.difficulty * torch.randn(images.shape, generator=generator), masks, pool.ids[rows]
            )
            return Segmentation(tuple(images.shape[1:]), self.classes + 1), train, train[:0]
        if self.task_name == "multi-label":
            images, labels = collages(images, F.one_hot(labels, self.classes).float(), generator)
        if self.difficulty:
            images = clutter(images, self.difficulty, generator).contiguous(memory_format=torch.channels_last)
        if self.detail:
            images = blurred(images, self.detail)
        train = Samples(as_table(images, generator) if self.form == "table" else images, labels, pool.ids[rows])
        kind = MultiLabel if self.task_name == "multi-label" else Classification
        return kind(tuple(train.inputs.shape[1:]), self.classes), train, train[:0]
