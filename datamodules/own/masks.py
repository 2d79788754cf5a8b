"""Masks beside images: `images/NAME` and `masks/NAME`, or `NAME` and `NAME_mask`."""

import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from fltom.datamodules.own.images import images_under, opened, read_images
from fltom.datamodules.own.listing import SPLITS, Labels, Listing
from fltom.datamodules.transparency import on_backdrop
from fltom.tasks.base import UNLABELLED
from fltom.tasks.models.classifiers import Shape

MOST_CLASSES = 255
_IMAGES = {"images", "image", "imgs", "img", "jpegimages"}
_MASKS = {"masks", "mask", "labels", "annotations", "segmentationclass"}
_SUFFIX = re.compile(r"[_.-](mask|label|seg|segmentation)$", re.IGNORECASE)

Key = tuple[tuple[str, ...], str]  # the folders that name a client or a split, and the name


def _by_key(root: Path) -> tuple[dict[Key, Path], dict[Key, Path]]:
    found: tuple[dict[Key, Path], dict[Key, Path]] = {}, {}
    for path in images_under(root):
        *folders, name = (unicodedata.normalize("NFC", part) for part in path.relative_to(root).with_suffix("").parts)
        is_mask = bool(_SUFFIX.search(name) or _MASKS.intersection(map(str.lower, folders)))
        found[is_mask][
            tuple(folder for folder in folders if folder.lower() not in _IMAGES | _MASKS), _SUFFIX.sub("", name)
        ] = path
    return found


def has_masks(root: Path) -> bool:
    images, masks = _by_key(root)
    return 2 * len(images.keys() & masks.keys()) > len(images)


def _mask(path: Path, image: Path, shape: Shape, by_colour: bool) -> np.ndarray:
    """Its values, cut as the image is. A colour is its 24 bits, above all grey values."""
    with opened(image) as stored:
        width, height = ImageOps.exif_transpose(stored).size if stored.getexif() else stored.size
    with opened(path) as stored:
        if stored.format == "JPEG":
            raise ValueError(f"{path} is a JPEG, which blurs the classes at every edge: save the masks as PNG")
        mask = ImageOps.exif_transpose(stored)
        mask = mask.convert("RGB") if by_colour and mask.mode == "P" else mask
        if mask.mode in ("LA", "RGBA"):
            mask.putalpha(mask.getchannel("A").point(lambda alpha: 255 * (alpha > 127)))  # a soft edge is no class
            mask = on_backdrop(mask, tolerance=0) or mask
    if abs(mask.width * height - mask.height * width) > max(width, height):
        raise ValueError(f"{path} is {mask.width} x {mask.height}, and its image is {width} x {height}")
    values = np.asarray(ImageOps.fit(mask, (shape[2], shape[1]), Image.Resampling.NEAREST)).astype(np.int64)
    if values.ndim == 2 or values.shape[2] < 3:
        return np.atleast_3d(values)[..., 0] * (255 if mask.mode == "1" else 1)
    red, green, blue = values[..., :3].transpose(2, 0, 1)
    return np.where((red == green) & (green == blue), red, 1 << 24 | red << 16 | green << 8 | blue)


def numbered_masks(masks: np.ndarray, source: Path) -> Labels:
    """Each value is a class. Below 0 it marks what is not labelled, and so does 255 beside classes in a row."""
    values = np.unique(masks[masks >= 0])
    if not 1 < len(values) <= MOST_CLASSES or (values != values.round()).any():
        raise ValueError(
            f"the masks of {source} hold {len(values):,} values, and need 2 to 255 whole ones: the classes"
        )
    values = values[:-1] if values[-1] == 255 and len(values) > 2 and values[1] - values[0] == 1 else values
    numbers = np.where((masks >= 0) & (masks <= values[-1]), np.searchsorted(values, masks), UNLABELLED)
    return Labels(
        numbers, [f"#{value & 0xFFFFFF:06x}" if value >> 24 else value for value in values.astype(int).tolist()]
    )


def _palette(path: Path) -> bytes | None:
    with opened(path) as stored:
        return bytes(stored.getpalette()) if stored.mode == "P" else None


def _read_masks(root: Path, pairs: Sequence[tuple[Path, Path]], shape: Shape) -> Labels:
    by_colour = len({_palette(mask) for _, mask in pairs} - {None}) > 1  # an index then differs from file to file
    return numbered_masks(np.stack([_mask(mask, image, shape, by_colour) for image, mask in pairs]), root)


def list_masks(root: Path, shape: Shape) -> Listing:
    images, masks = _by_key(root)
    # A test split is often published without its masks.
    unlabelled = {folders for folders, _ in images} - {folders for folders, _ in masks}
    images = {
        key: image for key, image in images.items() if not (key[0] in unlabelled and "test" in map(str.lower, key[0]))
    }
    for lone, lacks in ((images.keys() - masks.keys(), "mask"), (masks.keys() - images.keys(), "image")):
        if lone:
            layout = "give images/NAME with masks/NAME, or NAME with NAME_mask"
            raise ValueError(f"{(images | masks)[min(lone)]} has no {lacks}, as {len(lone):,} in all: {layout}")
    splits = [
        next((SPLITS[folder.lower()] for folder in folders if folder.lower() in SPLITS), "") for folders, _ in images
    ]
    owners = ["/".join(folder for folder in folders if folder.lower() not in SPLITS) for folders, _ in images]
    return Listing(
        lambda _: read_images(list(images.values()), shape),
        lambda: _read_masks(root, [(image, masks[key]) for key, image in images.items()], shape),
        splits,
        owners if len(set(owners)) > 1 else [],
        "segmentation",
    )
