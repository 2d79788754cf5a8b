"""Images that a table names, as a `metadata.csv` of file names and labels does."""

import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from fltom.datamodules.own.images import SUFFIXES
from fltom.datamodules.own.table import Table


def _spelled(name: str) -> str:
    return unicodedata.normalize("NFC", name).replace("\\", "/").removeprefix("./")


def _by_name(images: Sequence[Path]) -> dict[str, list[Path]]:
    """A table may give an image's name with or without its suffix, and with any number of its folders."""
    found = defaultdict(list)
    for image in images:
        for parts in (image.parts, image.with_suffix("").parts):
            for start in range(len(parts)):
                found[_spelled("/".join(parts[start:]))].append(image)
    return dict(found)


def _nearest(namesakes: Sequence[Path], name: str, table: Path) -> Path | None:
    """The one image that a row can mean. Sites and splits may use the same names, each in its own folder."""
    beside = [image for image in namesakes if _spelled(str(image)) == _spelled(str(table.parent / name))]
    below = [image for image in namesakes if table.parent in image.parents]
    in_its_folder = [image for image in below if table.stem in image.relative_to(table.parent).parts]
    return next((found[0] for found in (beside, in_its_folder, below, namesakes) if len(found) == 1), None)


def named_images(table: Table, columns: Sequence[str], images: Sequence[Path]) -> list[Path] | None:
    """Each row's image, if one of these columns names the images."""
    if not images:
        return None
    by_name = _by_name(images)
    files = table.cells.index.get_level_values(0)
    distinct = {column: set(zip(files, table.cells[column], strict=True)) for column in columns}
    counts = {column: sum(_spelled(cell) in by_name for _, cell in distinct[column]) for column in columns}
    if 2 * max(counts.values(), default=0) <= min(len(images), len(table.cells)):
        return None
    column = max(counts, key=lambda column: counts[column])
    names = table.cells[column].map(_spelled)
    found = [_nearest(by_name.get(name, []), name, table.paths[file]) for (file, _), name in names.items()]
    paths = pd.Series(found, names.index, dtype=object)
    if paths.isna().any():
        raise ValueError(f"{table.at(paths.isna(), column)} names no image, or several")
    if paths.duplicated().any():
        raise ValueError(f"{table.at(paths.duplicated(), column)} names an image that an earlier row has")
    return paths.tolist()


def refuse_unread_images(table: Table, columns: Sequence[str]) -> None:
    """A table that names images is seldom meant to be learned from without them."""
    for column in columns:
        names = table.cells[column]
        is_image = names.str.lower().str.endswith(SUFFIXES)
        folder, first = table.paths[0].parent, _spelled(names.iloc[0])
        if is_image.all() and any((place / first).is_file() for place in (folder, *folder.glob("*/"))):
            advice = "point --data.root at the folder that holds both, or name the column in --data.ignore_columns"
            raise ValueError(f"{table.at(is_image, column)} is an image: {advice}")
