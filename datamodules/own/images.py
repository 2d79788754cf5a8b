"""Image files, brought to one shape."""

import math
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps

from fltom.core.limits import check_memory
from fltom.datamodules.depth import black_and_white, is_deep, raw_mode
from fltom.datamodules.files import IMAGE_SUFFIXES, MOST_PIXELS, files_under, with_suffix
from fltom.datamodules.own.listing import Inputs
from fltom.datamodules.transparency import on_backdrop
from fltom.tasks.models.classifiers import Shape

SUFFIXES = (*IMAGE_SUFFIXES, ".gif", ".ppm", ".pgm", ".jfif")
_UNREAD = (".heic", ".heif", ".avif", ".jxl", ".jp2", ".dcm")
_OTHER_BYTE = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}


def images_under(root: Path) -> list[Path]:
    files = files_under(root)
    if not (found := with_suffix(files, *SUFFIXES)):
        raise ValueError(f"{root} holds no images")
    names, folders = {path.stem for path in found}, {path.parent.parent for path in found}
    for path in with_suffix(files, *_UNREAD):
        if path.stem not in names and path.parent.parent in folders:
            raise ValueError(f"{path} cannot be read as it is: save it as PNG or JPEG, or move it away")
    return found


@contextmanager
def opened(path: Path) -> Iterator[Any]:
    too_large = ValueError(f"{path} has more than {MOST_PIXELS:,} pixels, which is the limit")
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path) as stored:
            if stored.width * stored.height > MOST_PIXELS:
                raise too_large
            yield stored
    except Image.DecompressionBombError as error:
        raise too_large from error
    except (OSError, SyntaxError, ImportError) as error:
        raise ValueError(f"{path} is damaged, or is not an image") from error


def _deep_values(path: Path, upright: Image.Image, mode: str) -> np.ndarray:
    """Height x width x 1 or 3. Of 16-bit colour Pillow reads the high bytes, so it is read again for the low."""
    values = np.atleast_3d(np.asarray(upright, np.float32))[..., :3]
    if upright.mode[0] in "IF":
        return values
    if not mode.startswith("RGB"):
        raise ValueError(f"{path} holds pixels of the kind {mode}: save it as grey or RGB")
    with opened(path) as again:
        other = mode[:-1] + _OTHER_BYTE[mode[-1]]
        again.tile = [
            tile._replace(args=other if isinstance(tile.args, str) else (other, *tile.args[1:])) for tile in again.tile
        ]
        return 256 * values + np.asarray(ImageOps.exif_transpose(again))[..., :3]


def _pixels(path: Path, shape: Shape) -> tuple[np.ndarray, tuple[float, float] | None]:
    """Height x width x channels; and for more than 8 bits, the least and the greatest value."""

    def fitted(image: Image.Image) -> np.ndarray:
        return np.atleast_3d(np.asarray(ImageOps.fit(image, (shape[2], shape[1]), Image.Resampling.BILINEAR)))

    with opened(path) as stored:
        deep, mode = is_deep(stored), raw_mode(stored)
        upright = ImageOps.exif_transpose(stored)
        drawing = on_backdrop(upright)
        if drawing or not deep:
            return fitted((drawing or upright).convert("L" if shape[0] == 1 else "RGB")), None
        values = _deep_values(path, upright, mode)
    if not np.isfinite(values).all():
        raise ValueError(f"{path} holds a value that is not finite")
    planes = np.dstack([fitted(Image.fromarray(plane)) for plane in values.transpose(2, 0, 1)])
    planes = planes if planes.shape[2] == shape[0] else planes.mean(2, keepdims=True).repeat(shape[0], 2)
    return planes, (float(values.min()), float(values.max()))


def read_images(paths: Sequence[Path], shape: Shape) -> Inputs:
    """From 0 to 1. Each is scaled to cover the shape, and cut to it about its centre."""
    check_memory(f"{len(paths):,} images", 9.0 * len(paths) * math.prod(shape), torch.device("cpu"), "lower data.shape")
    pixels, ranges = zip(*(_pixels(path, shape) for path in paths), strict=True)
    stored, deep = (
        torch.from_numpy(np.stack(pixels)).permute(0, 3, 1, 2),
        [row for row, own in enumerate(ranges) if own],
    )
    images = stored / 255
    if not deep:
        return Inputs(images, {})
    black, white = black_and_white(min(ranges[row][0] for row in deep), max(ranges[row][1] for row in deep))
    images[deep] = (stored[deep] - black) / (white - black)
    return Inputs(images, {"black": black, "white": white})
