"""Which kind of files the user has."""

import hashlib
import warnings
from pathlib import Path
from typing import Any

from fltom.datamodules.files import files_under, with_suffix
from fltom.datamodules.own import images
from fltom.datamodules.own.arrays import list_arrays, read_arrays
from fltom.datamodules.own.folders import list_folder
from fltom.datamodules.own.leaf import leaf_files, list_leaf
from fltom.datamodules.own.listing import FEWEST_SAMPLES, Listing, Reading
from fltom.datamodules.own.masks import has_masks, list_masks
from fltom.datamodules.own.sites import DELIMITED, PARQUET, TABLES, UNREAD_TABLES, WORKBOOKS, table_files
from fltom.datamodules.own.text import list_text
from fltom.tasks.models.classifiers import Shape

OWN = ("own", "classification")  # two names of one `data.dataset`
_SHARED = ("task", "min_samples")
_OF_COLUMNS = ("label_column", "label_threshold", "client_column", "ignore_columns")
_OF_CELLS = ("header", "encoding", "separator", "decimal", "sheet")


def is_own(dataset: str | None, root: str, task: Any, label_column: Any) -> bool:
    """Digits is the default, and reads no file; so a file, a task or a column beside it means the user's own data."""
    path = Path(root).expanduser()
    is_file = path.suffix.lower() in (*TABLES, ".npz", ".txt") or (path.suffix != "" and path.is_file())
    return dataset in OWN or (dataset in (None, "digits") and (is_file or task is not None or label_column is not None))


def existing(path: Path, flag: str) -> Path:
    if not path.exists():
        raise FileNotFoundError(f"there is no {path}: point {flag} at a folder, a table, a text or an .npz file")
    return path


def _kind_of_file(path: Path, has_columns: bool) -> str:
    suffix = path.suffix.lower()
    if suffix == ".json" and not has_columns and leaf_files([path]):
        return "leaf"
    if suffix in (*UNREAD_TABLES, ".json", ".gz", ".bz2", ".xz", ".zip"):
        raise ValueError(f"{path} cannot be read as it is: save it as CSV, .xlsx or Parquet")
    if suffix in TABLES or (has_columns and suffix != ".npz"):
        return "table"
    return "text" if suffix == ".txt" else "arrays"


def _kind(root: Path, has_columns: bool) -> tuple[str, list[Path]]:
    """And the files that are read. Those of a table include the images that it may name."""
    if not existing(root, "--data.root").is_dir() or root.suffix.lower() in PARQUET:  # Parquet may be a folder of parts
        return _kind_of_file(root, has_columns), [root]
    files = files_under(root)
    pictures = with_suffix(files, *images.SUFFIXES)
    if has_columns:
        if not (tables := table_files(files)):
            raise ValueError(f"{root} holds no table")
        return "table", tables + pictures if len(pictures) >= FEWEST_SAMPLES else tables
    texts = [path for path in with_suffix(files, ".txt") if path.stem.lower() not in ("readme", "license", "licence")]
    for kind, found in [
        ("leaf", leaf_files(files)),
        ("images", pictures),
        ("table", with_suffix(files, *DELIMITED)),
        ("text", texts),
        ("table", with_suffix(files, *WORKBOOKS, *PARQUET)),
    ]:
        if found:
            return kind, found
    raise ValueError(f"{root} holds no images, tables, text or JSON of LEAF")


def _list_tables(root: Path, paths: list[Path], shape: Shape, reading: Reading) -> Listing:
    from fltom.datamodules.own.tables import list_tables  # pandas is slow to import

    reading.allow("a table", *_SHARED, *_OF_COLUMNS, *_OF_CELLS)
    pictures = with_suffix(paths, *images.SUFFIXES)
    tables = [path for path in paths if path.suffix.lower() not in images.SUFFIXES]
    if not tables:
        raise ValueError(f"{root} is an image: point --data.root at its folder")
    others = [] if tables == [root] else with_suffix(files_under(root), *TABLES, *UNREAD_TABLES, ".txt", ".json")
    if unread := [path.name for path in others if path not in tables]:
        warnings.warn(f"in {root}, these are not read as tables: {', '.join(unread[:5])}", stacklevel=1)
    return list_tables(root, tables, pictures, shape, reading)


def list_files(root: Path, shape: Shape, reading: Reading) -> Listing:
    kind, paths = _kind(root, reading.label_column is not None)
    if shape != (3, 32, 32) and not with_suffix(paths, *images.SUFFIXES):
        warnings.warn(f"data.shape has no effect on {root}: it is for image files", stacklevel=1)
    if kind == "table":
        return _list_tables(root, paths, shape, reading)
    if kind == "text":
        reading.allow("text", *_SHARED, "sequence_length", "encoding")
        return list_text(root, paths, reading)
    if kind == "leaf":
        reading.allow("LEAF's files", *_SHARED, "inputs", "label_threshold")
        return list_leaf(root, paths, reading)
    if kind == "arrays":
        reading.allow("an .npz file", *_SHARED, "inputs", "label_threshold")
        return list_arrays(read_arrays(root), root, reading)
    reading.allow("a folder of images", *_SHARED)
    if reading.task == "segmentation" or (reading.task is None and has_masks(root)):
        return list_masks(root, shape)
    return list_folder(root, shape)._replace(task=reading.task and "classification")


def digest(root: Path, has_columns: bool = False) -> str:
    """Of the names and contents of the files that are read."""
    found = hashlib.sha256()
    for read in _kind(root, has_columns)[1]:
        for path in files_under(read) if read.is_dir() else [read]:
            found.update(bytes(path.relative_to(root)) + hashlib.sha256(path.read_bytes()).digest())
    return found.hexdigest()
