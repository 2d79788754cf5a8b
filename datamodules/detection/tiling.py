"""Where an image's tiles lie, and which boxes each one holds. It needs no image library."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from fltom.core import checks
from fltom.tasks.detection.boxes import IGNORED

THINNEST = 2  # pixels that a cut must leave of a side


@dataclass(frozen=True)
class Tiling:
    """How images become overlapping square tiles.

    Args:
        size: A tile's side in pixels, after scaling: a multiple of 32.
        scale: What the images' sides are multiplied by first.
        overlap: The least share of a tile that its neighbour also shows.
        visible: A cut box is dropped if less than this share of it is left.
        background: The share of the tiles without any object that is kept.
    """

    size: int = 320
    scale: float = 1.0
    overlap: float = 0.2
    visible: float = 0.4
    background: float = 1.0

    def __post_init__(self) -> None:
        if self.size < 64 or self.size % 32:
            raise ValueError(f"data.tiles.size must be a multiple of 32, and at least 64, not {self.size}")
        if not 0 <= self.overlap <= 0.9 or not 0 < self.scale <= 4:
            raise ValueError("data.tiles.overlap must be from 0 to 0.9, and data.tiles.scale above 0 and at most 4")
        checks.fraction("data.tiles.visible", self.visible)
        checks.fraction("data.tiles.background", self.background)

    def scaled(self, width: int, height: int) -> tuple[int, int]:
        return max(1, round(width * self.scale)), max(1, round(height * self.scale))

    def starts(self, length: int) -> list[int]:
        """Evenly spread, from one edge to the other.

        >>> Tiling(size=64, overlap=0.25).starts(150), Tiling(size=64).starts(50)
        ([0, 43, 86], [0])
        """
        room = max(0, length - self.size)
        return np.linspace(0, room, math.ceil(room / (self.size * (1 - self.overlap))) + 1).round().astype(int).tolist()

    def tiles(self, width: int, height: int, boxes: np.ndarray) -> Iterator[tuple[int, int, np.ndarray]]:
        """Each tile's left and top in the scaled image, and its boxes."""
        across, down = self.scaled(width, height)
        corners = boxes[:, 1:] * np.array([across / width, down / height] * 2, np.float32)
        sides = np.minimum(corners[:, 2:] - corners[:, :2], self.size)  # no tile can show more of a large box
        for top in self.starts(down):
            for left in self.starts(across):
                cut = np.clip(corners - np.array([left, top] * 2, np.float32), 0, self.size)
                left_over = cut[:, 2:] - cut[:, :2]
                solid = (left_over >= np.minimum(0.99 * sides, THINNEST)).all(1)
                solid &= left_over.prod(1) >= 0.999 * self.visible * sides.prod(1)
                kept = (left_over > 0).all(1) & (solid | (boxes[:, 0] == IGNORED))
                yield left, top, np.column_stack([boxes[:, 0], cut])[kept]
