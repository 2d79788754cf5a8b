"""A detection task for the corpus."""

from typing import Any, Literal

import torch

from fltom.datamodules.detection.division import split_rows
from fltom.datamodules.federated import FederatedData
from fltom.tasks.samples import Samples


def turned(tiles: Samples, turns: int) -> Samples:
    """The tiles and their boxes after this many quarter turns to the left."""
    targets, side = tiles.targets, tiles.inputs.shape[-1]
    for _ in range(turns):
        classes, left, top, right, bottom = targets.unbind(-1)
        targets = torch.stack([classes, top, side - right, bottom, side - left], -1)
    images = tiles.inputs.rot90(turns, (2, 3)).contiguous(memory_format=torch.channels_last)
    return Samples(images, targets, tiles.ids)


class VariedTiles(FederatedData):
    """One split, with no test set. Turned, the tiles of the pre-training split are new to a head start."""

    def __init__(self, *, split: Literal["pretrain", "train"], turns: int, **options: Any) -> None:
        super().__init__(**options)
        self.split, self.turns = split, turns

    def setup(self, stage: str) -> None:
        self.divide_tiles(split_rows(self.tileset.scenes)[self.split])
        self.shards, self.test = [turned(shard, self.turns) for shard in self.shards], self.shards[0][:0]
