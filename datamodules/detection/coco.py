"""COCO JSON: files that list `images`, `annotations` and `categories`."""

import json
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath
from typing import Any

from fltom.datamodules.detection.annotations import Annotated, Box, Folder, class_name, nearest, numbers
from fltom.datamodules.files import with_suffix


def _locate(name: str, file: Path, by_name: dict[str, list[Path]]) -> Path:
    parts = PureWindowsPath(name).parts  # it takes both kinds of slash
    candidates = by_name.get(parts[-1])
    if not candidates:
        raise FileNotFoundError(f"{file} lists the image {name}, which is nowhere under the root")
    candidates = [path for path in candidates if path.parts[-len(parts) :] == parts] or candidates
    # As in COCO itself, where instances_val2017.json is about the folder val2017.
    return nearest([path for path in candidates if path.parent.name in file.stem] or candidates, file)


def _images(file: Path, content: dict[str, Any], by_name: dict[str, list[Path]]) -> list[Annotated]:
    """A crowd is an ignored region."""
    names = {category["id"]: class_name(category["name"]) for category in content["categories"]}
    boxes: dict[Any, list[Box]] = {image["id"]: [] for image in content["images"]}
    for position, entry in enumerate(content["annotations"], 1):
        place = f"{file}, annotation {position}"
        if entry.get("image_id") not in boxes or entry.get("category_id") not in names:
            raise ValueError(f"{place}: its image_id or its category_id is not listed")
        if len(entry.get("bbox") or ()) != 4:
            raise ValueError(f"{place}: its bbox must be [left, top, width, height]")
        left, top, width, height = numbers(entry["bbox"], place)
        name = None if entry.get("iscrowd") or entry.get("ignore") else names[entry["category_id"]]
        boxes[entry["image_id"]].append(Box(name, left, top, left + width, top + height))
    return [
        Annotated(
            _locate(image["file_name"], file, by_name),
            boxes[image["id"]],
            stated=(image.get("width"), image.get("height")),
        )
        for image in content["images"]
    ]


def read(root: Path, files: Sequence[Path]) -> Folder | None:
    by_name = defaultdict(list)
    for path in files:
        by_name[path.name].append(path)
    names: dict[str, None] = {}
    images: dict[Path, Annotated] = {}
    for file in with_suffix(files, ".json"):
        if file.name.startswith(("captions_", "person_keypoints_")):  # COCO's other tasks, on the same images
            continue
        try:
            content = json.loads(file.read_bytes())
        except ValueError as error:
            raise ValueError(f"{file} is not valid JSON: {error}") from error
        if isinstance(content, dict) and content.keys() >= {"images", "annotations", "categories"}:
            try:
                for image in _images(file, content, by_name):
                    first = images.setdefault(image.path, image)
                    if set(first.boxes or ()) != set(image.boxes or ()):
                        raise ValueError(f"{file} gives {image.path} other boxes than an earlier entry: keep one")
                categories = sorted(content["categories"], key=lambda category: category["id"])
                names |= {class_name(category["name"]): None for category in categories}
            except (KeyError, TypeError, AttributeError) as error:
                raise ValueError(f"{file} is not COCO JSON: an entry is malformed, or lacks a key ({error})") from error
    return Folder("COCO", list(names), [images[path] for path in sorted(images)]) if images else None
