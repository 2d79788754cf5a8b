"""YOLO text: a `data.yaml`, and for `images/NAME.jpg` a `labels/NAME.txt` with rows of class, centre and size."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fltom.core.yaml_text import read_yaml_file
from fltom.datamodules.detection.annotations import Annotated, Box, Folder, lines, numbers
from fltom.datamodules.files import IMAGE_SUFFIXES, files_under, with_suffix


def read_boxes(path: Path, names: dict[int, str]) -> list[Box]:
    """A row that holds a polygon gives the box around it."""
    boxes = []
    for place, line in lines(path):
        label, *values = numbers(line.replace(",", " ").split() or [line], place)
        if label not in names:
            raise ValueError(f"{place}: the class {label:g} is not among the {len(names)} names")
        if len(values) < 4 or len(values) % 2 or max(map(abs, values)) > 1.5:
            raise ValueError(f"{place}: a row is a class, then x, y, width and height as shares of the image")
        xs, ys = values[::2], values[1::2]
        if len(values) == 4:
            corners = xs[0] - xs[1] / 2, ys[0] - ys[1] / 2, xs[0] + xs[1] / 2, ys[0] + ys[1] / 2
        else:
            corners = min(xs), min(ys), max(xs), max(ys)
        boxes.append(Box(names[int(label)], *corners))
    return boxes


def _listed(settings: dict[str, Any], file: Path) -> set[Path]:
    """The images of every split. Exports often name a `path` of another machine, or begin with a needless `../`."""
    found: set[Path] = set()
    for split in ("train", "val", "test"):
        given = settings.get(split) or []
        for entry in (str(path).replace("\\", "/") for path in (given if isinstance(given, list) else [given])):
            places = [file.parent / str(settings.get("path") or "") / entry, file.parent / entry.removeprefix("../")]
            place = next((place for place in [*places, file.parent / entry] if place.exists()), None)
            if place is None and split == "train":
                raise FileNotFoundError(f"{file} names {entry} for training, and there is no {places[1]}")
            if place and place.is_dir():
                found |= set(with_suffix(files_under(place), *IMAGE_SUFFIXES))
            elif place:
                found |= {place.parent / line.replace("\\", "/") for _, line in lines(place)}
    return found


def _label_file(image: Path, labels: dict[Path, Path]) -> Path | None:
    parts = list(image.with_suffix("").parts)
    for at in reversed(range(len(parts) - 1)):
        if parts[at].lower() == "images":
            return labels.get(Path(*parts[:at], "labels", *parts[at + 1 :])) or labels.get(Path(*parts))
    return labels.get(Path(*parts))


def read(root: Path, files: Sequence[Path]) -> Folder | None:
    candidates = with_suffix(files, ".yaml", ".yml")
    for file in sorted(candidates, key=lambda path: (len(path.parts), path.stem.lower() != "data")):
        settings = read_yaml_file(file)
        if isinstance(settings, dict) and "train" in settings and settings.keys() & {"names", "nc"}:
            break
    else:
        return None
    given = settings.get("names") or range(settings.get("nc") or 0)
    pairs = given.items() if isinstance(given, dict) else enumerate(given)
    names = {int(numbers([number], f"{file}, under names")[0]): str(name) for number, name in pairs}
    images = sorted(_listed(settings, file))
    folders = {part for path in images for part in path.parents if part.name.lower() == "images"}
    beside = [path for folder in folders for path in files_under(folder.with_name("labels"))]
    labels = {path.with_suffix(""): path for path in with_suffix([*files, *beside], ".txt")}
    owned = {image: _label_file(image, labels) for image in images}
    orphans = sorted(set(with_suffix(beside, ".txt")) - set(owned.values()))
    found = [Annotated(path, read_boxes(own, names) if own else None, relative=True) for path, own in owned.items()]
    ordered = list(dict.fromkeys(name for _, name in sorted(names.items())))
    return Folder("YOLO", ordered, found, [path for path in orphans if path.name != "classes.txt"])
