"""What every reader returns, and the pieces that they share."""

import math
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from fltom.datamodules.files import IMAGE_SUFFIXES, read_text, with_suffix


class Box(NamedTuple):
    """`name` is the class, or None for a region that is ignored."""

    name: str | None
    left: float
    top: float
    right: float
    bottom: float


@dataclass(frozen=True)
class Annotated:
    """One image and its boxes.

    Attributes:
        boxes: None if it has no annotation.
        scene: Images of one scene stay in one split. By default each is a scene of its own.
        relative: The boxes are in shares of the image's sides, and not in pixels.
        stated: The width and height that the annotation gives.
    """

    path: Path
    boxes: list[Box] | None
    scene: str | None = None
    relative: bool = False
    stated: tuple[float, float] | None = None


@dataclass(frozen=True)
class Folder:
    """What a reader found. `orphans` are annotation files that have no image."""

    layout: str
    names: list[str]
    images: list[Annotated]
    orphans: list[Path] = field(default_factory=list)


def nearest(candidates: Sequence[Path], other: Path) -> Path:
    """Of files with one name, the one whose folders are most like the other file's."""

    def likeness(path: Path) -> tuple[int, int]:
        return len({*path.parents} & {*other.parents}), len({*path.parent.parts} & {*other.parent.parts})

    return max(candidates, key=likeness)


def paired(files: Sequence[Path], annotations: Sequence[Path]) -> tuple[dict[Path, Path | None], list[Path]]:
    """Each image's annotation file, by name; and the annotation files that no image is named like."""
    images = with_suffix(files, *IMAGE_SUFFIXES)
    # Masks and previews are images too, so a folder that is named for the images wins.
    named = [
        image
        for image in images
        if any(part.lower().startswith(("images", "jpegimages")) for part in image.parts[-3:-1])
    ]
    images = named or images
    by_stem, namesakes = defaultdict(list), defaultdict(list)
    for path in annotations:
        by_stem[path.stem].append(path)
    for path in images:
        namesakes[path.stem].append(path)

    def own(image: Path) -> Path | None:
        return next(
            (
                annotation
                for annotation in by_stem.get(image.stem, [])
                if nearest(namesakes[annotation.stem], annotation) == image
            ),
            None,
        )

    return {image: own(image) for image in images}, [
        annotation for annotation in annotations if annotation.stem not in namesakes
    ]


def lines(path: Path) -> Iterator[tuple[str, str]]:
    """Each line that is not blank, after the words that name it in an error."""
    text = read_text(path)
    return ((f"{path}, line {at}", line.strip()) for at, line in enumerate(text.split("\n"), 1) if line.strip())


def class_name(given: object) -> str:
    """Without the differences that no reader sees, which would make two classes of one."""
    return unicodedata.normalize("NFC", str(given)).strip()


def numbers(values: Iterable[Any], place: str) -> list[float]:
    found = []
    for value in values:
        try:
            found.append(float(value))
        except (TypeError, ValueError):
            found.append(math.nan)
        if not math.isfinite(found[-1]):
            raise ValueError(f"{place}: {value!r:.40} is not a number")
    return found
