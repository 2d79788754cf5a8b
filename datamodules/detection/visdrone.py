"""VisDrone-DET: `images/NAME.jpg`, and `annotations/NAME.txt` with rows of left,top,width,height,score,class,..."""

from collections.abc import Sequence
from pathlib import Path

from fltom.datamodules.detection.annotations import Annotated, Box, Folder, lines, numbers, paired
from fltom.datamodules.files import with_suffix

NAMES = ["pedestrian", "people", "bicycle", "car", "van", "truck", "tricycle", "awning-tricycle", "bus", "motor"]


def read_boxes(path: Path) -> list[Box]:
    """Classes 0 (ignored region) and 11 (others), and rows with score 0, are ignored regions."""
    boxes = []
    for place, line in lines(path):
        row = numbers(line.rstrip(", \t").split(","), place)
        if len(row) not in range(6, 9) or row[5] not in range(12):
            raise ValueError(f"{place}: a row is left,top,width,height,score,class,... with a class from 0 to 11")
        left, top, width, height, score, label = row[:6]
        name = NAMES[int(label) - 1] if score and 1 <= label <= 10 else None
        boxes.append(Box(name, left, top, left + width, top + height))
    return boxes


def read(root: Path, files: Sequence[Path]) -> Folder | None:
    texts = [path for path in with_suffix(files, ".txt") if path.parent.name.lower() == "annotations"]
    if not texts:
        return None
    pairs, orphans = paired(files, texts)
    # Frames that share the first part of their name show one scene.
    images = [Annotated(path, read_boxes(own) if own else None, _scene(path)) for path, own in pairs.items()]
    return Folder("VisDrone", NAMES, images, orphans)


def _scene(path: Path) -> str | None:
    first = path.stem.partition("_")[0]
    return first if first.isdigit() else None
