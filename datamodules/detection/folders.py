"""Recognising a folder's layout, and cleaning its boxes."""

import hashlib
import os
import re
import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fltom.datamodules.detection import coco, visdrone, voc, yolo
from fltom.datamodules.detection.annotations import Annotated, Folder
from fltom.datamodules.detection.images import Frame, frame
from fltom.datamodules.files import files_under
from fltom.tasks.detection.boxes import IGNORED

VDZS = (
    "airplane baseballfield bridge chimney dam Expressway-Service-area Expressway-toll-station golffield harbor "
    "overpass ship stadium storagetank tenniscourt trainstation vehicle"
)
_BACKGROUND = re.compile("background|negative", re.IGNORECASE)


class Image(NamedTuple):
    """`boxes` is `(count, 5)`: the class's number, and corners that lie within the frame."""

    path: Path
    scene: str
    frame: Frame
    boxes: np.ndarray


@dataclass(frozen=True)
class Collection:
    """A folder's images. `remarks` counts what was dropped or missing."""

    layout: str
    names: list[str]
    images: list[Image]
    remarks: Counter[str]

    @cached_property
    def digest(self) -> str:
        """Of the images' contents, the boxes and the scenes, wherever the folder lies."""
        digest = hashlib.sha256(repr(self.names).encode())
        for image in self.images:
            digest.update(hashlib.sha256(image.path.read_bytes()).digest())
            digest.update(repr((image.scene, image.frame)).encode() + image.boxes.tobytes())
        return digest.hexdigest()


def _recognised(root: Path) -> Folder:
    if not root.is_dir():
        raise FileNotFoundError(f"there is no folder {root}: point --data.root at the images and their annotations")
    files = files_under(root)
    for reader in (yolo, visdrone, voc, coco):
        if (found := reader.read(root, files)) is not None:
            if not found.images:
                raise ValueError(f"{root} holds {found.layout} annotations, but no images for them")
            return found
    raise ValueError(
        f"{root} holds no layout that FLToM knows: images with VisDrone's annotations/NAME.txt, with VOC's NAME.xml, "
        "with YOLO's data.yaml, or with COCO's JSON"
    )


def _unlabelled_folders(root: Path, images: Sequence[Annotated]) -> set[Path]:
    """Those with no annotation at all, as a test split often is. As background, their objects would count as none."""
    labelled = {image.path.parent for image in images if image.boxes is not None}
    unlabelled = {image.path.parent for image in images} - labelled
    return {folder for folder in unlabelled if not _BACKGROUND.search(os.path.relpath(folder, root))}


def _cleaned(image: Annotated, seen: Frame, numbers: dict[str, int], remarks: Counter[str]) -> np.ndarray:
    given = image.boxes or []
    rows = [(numbers.get(box.name or "", IGNORED), *box[1:]) for box in dict.fromkeys(given)]
    boxes, sides = np.array(rows, np.float64).reshape(-1, 5), [seen.width, seen.height] * 2
    boxes[:, 1:] = np.clip(boxes[:, 1:] * (sides if image.relative else 1), 0, sides)
    sound = (boxes[:, 3:] > boxes[:, 1:3]).all(1)
    remarks["images with no annotation, kept as background"] += image.boxes is None
    remarks["boxes with no area, dropped"] += int((~sound).sum())
    remarks["repeated boxes, dropped"] += len(given) - len(rows)
    return boxes[sound].astype(np.float32)


def read_collection(root: Path, keep: Sequence[str] | str | None = None) -> Collection:
    """Read any known layout. If `keep` lists classes, or is `vdzs`, boxes of the others become ignored regions."""
    folder = _recognised(root)
    names = folder.names if keep is None else VDZS.split() if keep == "vdzs" else list(dict.fromkeys(keep))
    spelled = {name.lower(): number for number, name in enumerate(names)}
    numbers = {
        name: names.index(name) if name in names else spelled[name.lower()]
        for name in folder.names
        if name.lower() in spelled
    }
    present = {name.lower() for name in folder.names}
    if keep not in (None, "vdzs") and (unknown := [name for name in names if name.lower() not in present]):
        raise ValueError(f"data.classes names {unknown[0]!r}, and {root} has only {', '.join(folder.names)}")
    remarks = Counter({"annotation files with no image, skipped": len(folder.orphans)})
    unlabelled = _unlabelled_folders(root, folder.images)
    images = []
    for position, image in enumerate(folder.images):
        if image.path.parent in unlabelled:
            remarks["images in a folder with no annotations, skipped"] += 1
            continue
        seen = frame(image.path, image.stated)
        boxes = _cleaned(image, seen, numbers, remarks)
        images.append(Image(image.path, image.scene or f"image {position}", seen, boxes))
    if not any((image.boxes[:, 0] >= 0).any() for image in images):
        raise ValueError(f"{root} has the {folder.layout} layout, and no box to learn from")
    if remarks["boxes with no area, dropped"] > sum(len(image.boxes) for image in images):
        raise ValueError(
            f"most boxes in {root} have no area, or lie outside their image: they are not {folder.layout}'s"
        )
    if +remarks:
        warnings.warn(
            f"in {root}: " + "; ".join(f"{what}: {count:,}" for what, count in (+remarks).items()), stacklevel=1
        )
    return Collection(folder.layout, names, images, +remarks)
