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
from fltom.datamodules.transparency import on_backdrop

SIDEWAYS = (5, 6, 7, 8)  # the EXIF orientations that swap the axes
FLIPPED = {2: (1,), 3: (0, 1), 4: (0,), 6: (1,), 7: (0, 1), 8: (0,)}  # the axes that each reverses after that


class Frame(NamedTuple):
    """An image's size as its boxes see it, and the EXIF orientation to apply to get there."""

    width: int
    height: int
    orientation: int


def frame(path: Path, stated: tuple[float, float] | None) -> Frame:
    """Boxes are on the image as a viewer shows it, unless their file states the size from before its rotation."""
    too_large = ValueError(f"{path} has more than {MOST_PIXELS:,} pixels, which is the limit")
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path) as image:
            width, height = image.size
            if width * height > MOST_PIXELS:
                raise too_large
            # Pillow and OpenCV both turn a TIFF unasked.
            orientation = 1 if image.format == "TIFF" else image.getexif().get(ExifTags.Base.Orientation, 1)
    except Image.DecompressionBombError as error:
        raise too_large from error
    except (OSError, ImportError) as error:  # ultralytics makes Pillow look for a plug-in when it fails
        raise ValueError(f"{path} is missing, damaged or not an image") from error
    if orientation not in SIDEWAYS:
        return Frame(width, height, orientation)
    if stated == (width, height) and width != height:
        return Frame(width, height, orientation=1)
    return Frame(height, width, orientation)


def _drawing(path: Path) -> Image.Image | None:
    with warnings.catch_warnings(action="ignore"), Image.open(path) as image:
        return on_backdrop(image)


def _decoded(path: Path, seen: Frame) -> np.ndarray:
    # Before 4.13, which needs NumPy 2, OpenCV does not read a WebP's orientation.
    flags = cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH | cv2.IMREAD_IGNORE_ORIENTATION
    decoded = cv2.imdecode(np.fromfile(path, np.uint8), flags)
    if decoded is not None and (drawing := _drawing(path)):
        decoded = np.asarray(drawing)[..., ::-1]
    if decoded is not None and seen.orientation in SIDEWAYS:
        decoded = decoded.swapaxes(0, 1)
    if decoded is None or decoded.shape[:2] != (seen.height, seen.width):
        raise ValueError(f"{path} is cut off or damaged")
    return np.ascontiguousarray(np.flip(decoded, FLIPPED.get(seen.orientation, ())))


def has_more_bits(path: Path) -> bool:
    with warnings.catch_warnings(action="ignore"), Image.open(path) as image:
        return is_deep(image)


def extent(images: Iterable[tuple[Path, Frame]]) -> tuple[float, float]:
    """`black_and_white` of these images."""
    ends = np.array([(pixels.min(), pixels.max()) for pixels in starmap(_decoded, images)] or [(0, 255)], float)
    return black_and_white(ends.min(), ends.max())


def pixels(path: Path, seen: Frame, ends: tuple[float, float] = (0, 65535)) -> np.ndarray:
    """Height x width x RGB, of 8 bits. Of an image with more, `ends` are black and white."""
    decoded = _decoded(path, seen)
    if decoded.dtype != np.uint8:
        decoded = np.interp(decoded, ends, (0, 255)).round().astype(np.uint8)
    return cv2.cvtColor(decoded, cv2.COLOR_BGR2RGB)
