"""Many different tasks from one data set's pre-training split, so that the reasoner learns none in particular."""

from functools import lru_cache
from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn import functional as F

from fltom.core.seeds import stream
from fltom.datamodules.federated import FederatedData
from fltom.datamodules.partition import load_splits
from fltom.tasks.base import Task
from fltom.tasks.classification import Classification
from fltom.tasks.samples import Samples

SIDE = 14  # small images make a corpus several times cheaper
PROXY = 256
Form = Literal["pictures", "table", "words"]

_cached_splits = lru_cache(maxsize=4)(load_splits)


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


def as_table(images: Tensor, generator: torch.Generator) -> Tensor:
    """Rows of 16 to 128 standardised features, some of them skewed."""
    pixels, width = images.flatten(1), 2 ** int(torch.randint(4, 8, (), generator=generator))
    features = (pixels - pixels.mean(0)) @ torch.randn(pixels.shape[1], width, generator=generator)
    features[:, ::2] = features[:, ::2].relu()
    return ((features - features.mean(0)) / (features.std(0) + 1e-6) / 4 + 0.5)[:, None, None]


def as_words(images: Tensor, generator: torch.Generator) -> Tensor:
    """Sparse bags of words, in which a word is a pixel's place and rough value. A few words are common, most rare."""
    levels = (4 * images.mean(1).flatten(1)).long().clamp(0, 3)
    commonness = 1 / (3 + torch.randperm(levels.shape[1], generator=generator))
    places = torch.multinomial(commonness.expand(len(levels), -1), 16, generator=generator)
    bags = torch.full((len(levels), 4 * levels.shape[1]), 0.5)
    return bags.scatter_(1, 4 * places + levels.gather(1, places), 0.75)[:, None, None]


class VariedData(FederatedData):
    """A task cut from the pre-training split: its own classes, difficulty and size. It has no test set."""

    def __init__(
        self, *, classes: int, samples: int, difficulty: float, label_noise: float, form: Form, **options: Any
    ) -> None:
        super().__init__(**options)
        self.form = form
        self.classes, self.samples, self.difficulty, self.label_noise = classes, samples, difficulty, label_noise

    def load(self) -> tuple[Task, Samples, Samples]:
        (pool,) = _cached_splits(self.dataset, self.root, "pretrain")
        generator = stream(self.seed, "variation")
        # Fewer than ten classes come from dropping some and merging others; more, from turning the images.
        used = int(torch.randint(min(self.classes, 10), 11, (), generator=generator))
        renamed = torch.randperm(10, generator=generator)[pool.targets]
        rows = (renamed < used).nonzero()[:, 0]
        rows = rows[torch.randperm(len(rows), generator=generator)]
        rows = rows[torch.arange(self.samples if self.difficulty else min(self.samples, len(rows))) % len(rows)]
        images, labels = pool.inputs[rows], renamed[rows] % self.classes
        turns = torch.randint(max(1, self.classes // 10), (len(rows),), generator=generator)
        for turn in range(1, 4):
            images[turns == turn] = images[turns == turn].rot90(turn, (2, 3))
        noisy = torch.rand(len(rows), generator=generator) < self.label_noise
        labels = torch.where(noisy, torch.randint(self.classes, (len(rows),), generator=generator), labels + 10 * turns)
        if images.shape[-1] > SIDE:
            images = F.adaptive_avg_pool2d(images, SIDE)
        if self.difficulty:
            images = clutter(images, self.difficulty, generator).contiguous(memory_format=torch.channels_last)
        if self.form != "pictures":
            images = {"table": as_table, "words": as_words}[self.form](images, generator)
        train = Samples(images, labels, pool.ids[rows])
        self._proxy = min(PROXY, len(train) // 4)
        return Classification(tuple(images.shape[1:]), self.classes), train, train[:0]
