"""All of a folder's tiles. Their pixels are cached on disk, under a name that follows from the folder's contents."""

import hashlib
import json
import random
from collections.abc import Sequence
from dataclasses import asdict
from functools import cached_property
from itertools import groupby
from pathlib import Path

import cv2
import numpy as np
import torch
from filelock import FileLock

from fltom.core.limits import check_memory
from fltom.core.storage import cache_folder
from fltom.datamodules.detection.folders import read_collection
from fltom.datamodules.detection.pictures import pixels
from fltom.datamodules.detection.tiling import Tiling
from fltom.tasks.detection.boxes import EMPTY
from fltom.tasks.samples import Samples

CACHE_VERSION = 1
GREY = (114, 114, 114)  # fills a tile that is larger than its picture


class TileSet:
    """Making one reads the annotations; `samples` cuts the tiles, unless the cache has them.

    Attributes:
        pictures: Each tile's source picture, by number.
        scenes: Each tile's scene, by number.
    """

    def __init__(self, root: Path, tiling: Tiling, classes: Sequence[str] | str | None) -> None:
        self.collection, self._tiling = read_collection(root, classes), tiling
        draw, self._places, boxes = random.Random(0), [], []
        for number, picture in enumerate(self.collection.pictures):
            for left, top, own in tiling.tiles(picture.frame.width, picture.frame.height, picture.boxes):
                if draw.random() < tiling.background or (own[:, 0] >= 0).any():
                    self._places.append((number, left, top))
                    boxes.append(own)
        advice = "lower data.tiles.scale, .overlap or .background"
        check_memory(f"{len(boxes):,} tiles", len(boxes) * 3 * tiling.size**2, torch.device("cpu"), advice)
        self.targets = torch.zeros(len(boxes), max([1, *map(len, boxes)]), 5)
        self.targets[..., 0] = EMPTY
        for row, own in enumerate(boxes):
            self.targets[row, : len(own)] = torch.from_numpy(own)
        self.pictures = torch.tensor([number for number, _, _ in self._places], dtype=torch.int64)
        scenes = np.unique([picture.scene for picture in self.collection.pictures], return_inverse=True)[1]
        self.scenes = torch.from_numpy(scenes)[self.pictures]

    def __str__(self) -> str:
        found = self.collection
        boxes = sum(int((picture.boxes[:, 0] >= 0).sum()) for picture in found.pictures)
        return (
            f"{found.layout} layout: {len(found.pictures):,} pictures with {boxes:,} boxes in {len(found.names)} "
            f"classes, cut into {len(self._places):,} tiles"
        )

    @cached_property
    def samples(self) -> Samples:
        """With 8-bit pictures that are mapped from the cache."""
        key = json.dumps([CACHE_VERSION, self.collection.digest, asdict(self._tiling), self._places])
        path = cache_folder() / f"tiles-{hashlib.sha256(key.encode()).hexdigest()[:24]}.bin"
        shape = (len(self._places), self._tiling.size, self._tiling.size, 3)
        with FileLock(path.with_suffix(".lock")):
            if not path.is_file() or path.stat().st_size != np.prod(shape):
                self._cut(path)
        pictures = torch.from_numpy(np.memmap(path, np.uint8, "c", shape=shape))
        return Samples(pictures.permute(0, 3, 1, 2), self.targets, torch.arange(len(pictures)))

    def _cut(self, path: Path) -> None:
        size, partial = self._tiling.size, path.with_suffix(".partial")
        try:
            with partial.open("wb") as file:
                for number, places in groupby(self._places, key=lambda place: place[0]):
                    picture = self.collection.pictures[number]
                    width, height = self._tiling.scaled(picture.frame.width, picture.frame.height)
                    method = cv2.INTER_AREA if self._tiling.scale < 1 else cv2.INTER_LINEAR
                    whole = cv2.resize(pixels(picture.path, picture.frame), (width, height), interpolation=method)
                    margins = max(0, size - height), max(0, size - width)
                    whole = cv2.copyMakeBorder(whole, 0, margins[0], 0, margins[1], cv2.BORDER_CONSTANT, value=GREY)
                    file.writelines(whole[top : top + size, left : left + size].tobytes() for _, left, top in places)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
