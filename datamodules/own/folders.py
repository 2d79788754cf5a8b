"""Images in folders: `CLASS/`, or `CLIENT/CLASS/`, with or without `train/` and `test/` above the classes."""

import unicodedata
import warnings
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

from fltom.core.limits import check_memory
from fltom.datamodules.files import IMAGE_SUFFIXES, MOST_PIXELS, files_under, with_suffix
from fltom.datamodules.own.listing import Listing
from fltom.tasks.models.classifiers import Shape

_SPLITS = {"train": "train", "training": "train", "test": "test", "testing": "test"}
_SPLITS |= dict.fromkeys(("val", "valid", "validation"), "val")


def images_under(root: Path) -> list[Path]:
    if not (found := with_suffix(files_under(root), *IMAGE_SUFFIXES, ".gif", ".ppm", ".pgm", ".jfif")):
        raise ValueError(f"{root} holds no images")
    return found


def _pixels(path: Path, shape: Shape) -> np.ndarray:
    too_large = ValueError(f"{path} has more than {MOST_PIXELS:,} pixels, which is the limit")
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path) as stored:
            if stored.width * stored.height > MOST_PIXELS:
                raise too_large
            image = ImageOps.exif_transpose(stored)
            if image.mode.startswith("I"):  # 16 bits, which `convert` would clip
                image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
            image = image.convert("L" if shape[0] == 1 else "RGB")
            return np.atleast_3d(np.asarray(ImageOps.fit(image, (shape[2], shape[1]), Image.Resampling.BILINEAR)))
    except Image.DecompressionBombError as error:
        raise too_large from error
    except (OSError, SyntaxError, ImportError) as error:
        raise ValueError(f"{path} is damaged, or is not an image") from error


def read_images(paths: Sequence[Path], shape: Shape) -> Tensor:
    """Each scaled to cover the shape, and cut to it about its centre."""
    check_memory(f"{len(paths):,} images", 9.0 * len(paths) * np.prod(shape), torch.device("cpu"), "lower data.shape")
    return torch.from_numpy(np.stack([_pixels(path, shape) for path in paths])).permute(0, 3, 1, 2) / 255


def list_folder(root: Path, shape: Shape) -> Listing:
    places, splits = {}, {}
    for path in images_under(root):
        folders = [unicodedata.normalize("NFC", name) for name in path.relative_to(root).parts[:-1]]
        splits[path] = next((_SPLITS[name.lower()] for name in folders[:-1] if name.lower() in _SPLITS), "")
        places[path] = [name for name in folders[:-1] if name.lower() not in _SPLITS] + folders[-1:]
    depths = Counter(len(place) for place in places.values() if place)
    if not depths:
        raise ValueError(f"the images lie in {root} itself: put each in a folder that is named for its class")
    depth = depths.most_common(1)[0][0]
    if any(splits.values()):  # images that lie in `test/` itself have no class
        places = {path: [] if place[-1:] and place[-1].lower() in _SPLITS else place for path, place in places.items()}
    paths = [path for path, place in places.items() if len(place) >= depth]
    if stray := [path for path, place in places.items() if len(place) < depth]:
        warnings.warn(f"images in no class's folder are skipped: {len(stray):,}, such as {stray[0]}", stacklevel=1)
    owners = ["/".join(places[path][: depth - 1]) for path in paths]
    return Listing(
        lambda: read_images(paths, shape),
        [places[path][depth - 1] for path in paths],
        [splits[path] for path in paths],
        owners if len(set(owners)) > 1 else [],
    )
