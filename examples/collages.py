"""Writes images of up to four of scikit-learn's digits, for `multi-label.yaml` and `segmentation.yaml`.

Usage: collages.py FOLDER. It gets `collages.npz`, with the digits that each image shows, and `collages/`, with masks.
"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.datasets import load_digits

CORNERS = [(0, 0), (0, 8), (8, 0), (8, 8)]


def collages(rows, random):
    """An image and its mask, in which 0 is the background and a digit is itself plus one."""
    image, mask = np.zeros((2, 16, 16), np.uint8)
    for corner in random.permutation(4)[: random.integers(1, 5)]:
        (top, left), (pixels, digit) = CORNERS[corner], rows[random.integers(len(rows))]
        image[top : top + 8, left : left + 8] = 255 * pixels / 16
        mask[top : top + 8, left : left + 8] = (digit + 1) * (pixels > 4)
    return image, mask


def write(folder, counts=(3000, 500)):
    """No digit of a test image is in a training image."""
    digits, random, arrays = load_digits(), np.random.default_rng(0), {}
    rows = list(zip(digits.images, digits.target, strict=True))
    for split, own, count in zip(("train", "test"), (rows[:1400], rows[1400:]), counts, strict=True):
        images, masks = map(np.stack, zip(*(collages(own, random) for _ in range(count)), strict=True))
        arrays |= {f"x_{split}": images, f"y_{split}": (masks[..., None] == np.arange(1, 11)).any((1, 2))}
        for kind, stack in (("images", images), ("masks", masks)):
            (place := folder / "collages" / split / kind).mkdir(parents=True, exist_ok=True)
            for number, pixels in enumerate(stack):
                Image.fromarray(pixels).save(place / f"{number:04}.png")
    np.savez_compressed(folder / "collages.npz", **arrays)


if __name__ == "__main__":
    write(Path(sys.argv[1]))
