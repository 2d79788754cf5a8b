"""Image files: their size from the header, and their pixels."""

import warnings
from collections.abc import Iterable
from itertools import starmap
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from PIL import ExifTags, Image

from fltom.datamodules.depth import black_and_white, is_deep
from fltom.datamodules.files import MOST_PIXELS


class Frame(NamedTuple):
    """An image's size as its boxes see it, and whether that is after its EXIF rotation."""

    width: int
    height: int
    rotated: bool


def frame(path: Path, stated: tuple[float, float] | None) -> Frame:
    """Boxes are on the image as a viewer shows it, unless their file states the size from before its rotation."""
    too_large = ValueError(f"{path} has more than {MOST_PIXELS:,} pixels, which is the limit")
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path) as image:
            width, height = image.size
            if width * height > MOST_PIXELS:
                raise too_large
            sideways = image.getexif().get(ExifTags.Base.Orientation, 1) in (5, 6, 7, 8)
            sideways &= image.format != "TIFF"  # whose size Pillow gives after the rotation
    except Image.DecompressionBombError as error:
        raise too_large from error
    except (OSError, ImportError) as error:  # ultralytics makes Pillow look for a plug-in when it fails
        raise ValueError(f"{path} is missing, damaged or not an image") from error
    if sideways and stated == (width, height) and width != height:
        return Frame(width, height, rotated=False)
    return Frame(height, width, rotated=True) if sideways else Frame(width, height, rotated=True)


def _decoded(path: Path, seen: Frame) -> np.ndarray:
    flags = cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH | (0 if seen.rotated else cv2.IMREAD_IGNORE_ORIENTATION)
    decoded = cv2.imdecode(np.fromfile(path, np.uint8), flags)
    if decoded is None or decoded.shape[:2] != (seen.height, seen.width):
        raise ValueError(f"{path} is cut off or damaged")
    return decoded


def has_more_bits(path: Path) -> bool:
    with warnings.catch_warnings(action="ignore"), Image.open(path) as image:
        return is_deep(image)


def extent(images: Iterable[tuple[Path, Frame]]) -> tuple[float, float]:
    """`black_and_white` of these images."""
    ends = np.array([(it.min(), it.max()) for it in starmap(_decoded, images)] or [(0, 255)], float)
    return black_and_white(ends.min(), ends.max())


def pixels(path: Path, seen: Frame, ends: tuple[float, float] = (0, 65535)) -> np.ndarray:
    """Height x width x RGB, of 8 bits. Of an image with more, `ends` are black and white."""
    decoded = _decoded(path, seen)
    if decoded.dtype != np.uint8:
        decoded = np.interp(decoded, ends, (0, 255)).round().astype(np.uint8)
    return cv2.cvtColor(decoded, cv2.COLOR_BGR2RGB)
