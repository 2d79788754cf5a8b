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
from fltom.datamodules.detection.images import extent, has_more_bits, pixels
from fltom.datamodules.detection.tiling import Tiling
from fltom.tasks.detection.boxes import EMPTY
from fltom.tasks.samples import Samples

CACHE_VERSION = 3
GREY = (114, 114, 114)  # fills a tile that is larger than its image


class TileSet:
    """Making one reads the annotations; `samples` cuts the tiles, unless the cache has them.

    Attributes:
        images: Each tile's source image, by number.
        scenes: Each tile's scene, by number.
    """

    def __init__(self, root: Path, tiling: Tiling, classes: Sequence[str] | str | None) -> None:
        self.collection, self._tiling = read_collection(root, classes), tiling
        advice = "lower data.tiles.scale, .overlap or .background"
        sides = [tiling.scaled(image.frame.width, image.frame.height) for image in self.collection.images]
        fewest = int(tiling.background * sum(len(tiling.starts(w)) * len(tiling.starts(h)) for w, h in sides))
        check_memory(f"{fewest:,} tiles", fewest * 3 * tiling.size**2, torch.device("cpu"), advice)  # before any is cut
        draw, self._places, boxes = random.Random(0), [], []
        for number, image in enumerate(self.collection.images):
            for left, top, own in tiling.tiles(image.frame.width, image.frame.height, image.boxes):
                if draw.random() < tiling.background or (own[:, 0] >= 0).any():
                    self._places.append((number, left, top))
                    boxes.append(own)
        check_memory(f"{len(boxes):,} tiles", len(boxes) * 3 * tiling.size**2, torch.device("cpu"), advice)
        self.targets = torch.zeros(len(boxes), max([1, *map(len, boxes)]), 5)
        self.targets[..., 0] = EMPTY
        for row, own in enumerate(boxes):
            self.targets[row, : len(own)] = torch.from_numpy(own)
        self.images = torch.tensor([number for number, _, _ in self._places], dtype=torch.int64)
        scenes = np.unique([image.scene for image in self.collection.images], return_inverse=True)[1]
        self.scenes = torch.from_numpy(scenes)[self.images]

    def __str__(self) -> str:
        found = self.collection
        boxes = sum(int((image.boxes[:, 0] >= 0).sum()) for image in found.images)
        return (
            f"{found.layout} layout: {len(found.images):,} images with {boxes:,} boxes in {len(found.names)} "
            f"classes, cut into {len(self._places):,} tiles"
        )

    @cached_property
    def samples(self) -> Samples:
        """With 8-bit images that are mapped from the cache."""
        key = json.dumps([CACHE_VERSION, self.collection.digest, asdict(self._tiling), self._places])
        path = cache_folder() / f"tiles-{hashlib.sha256(key.encode()).hexdigest()[:24]}.bin"
        shape = (len(self._places), self._tiling.size, self._tiling.size, 3)
        with FileLock(path.with_suffix(".lock")):
            if not path.is_file() or path.stat().st_size != np.prod(shape):
                self._cut(path)
        images = torch.from_numpy(np.memmap(path, np.uint8, "c", shape=shape))
        return Samples(images.permute(0, 3, 1, 2), self.targets, torch.arange(len(images)))

    def _cut(self, path: Path) -> None:
        size, partial = self._tiling.size, path.with_suffix(".partial")
        ends = extent((image.path, image.frame) for image in self.collection.images if has_more_bits(image.path))
        try:
            with partial.open("wb") as file:
                for number, places in groupby(self._places, key=lambda place: place[0]):
                    image = self.collection.images[number]
                    width, height = self._tiling.scaled(image.frame.width, image.frame.height)
                    method = cv2.INTER_AREA if self._tiling.scale < 1 else cv2.INTER_LINEAR
                    whole = cv2.resize(pixels(image.path, image.frame, ends), (width, height), interpolation=method)
                    margins = max(0, size - height), max(0, size - width)
                    whole = cv2.copyMakeBorder(whole, 0, margins[0], 0, margins[1], cv2.BORDER_CONSTANT, value=GREY)
                    file.writelines(whole[top : top + size, left : left + size].tobytes() for _, left, top in places)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
