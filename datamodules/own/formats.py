"""Which kind of files the user has."""

import hashlib
import warnings
from pathlib import Path
from typing import Any

from fltom.datamodules.files import files_under, with_suffix
from fltom.datamodules.own import images
from fltom.datamodules.own.arrays import list_arrays
from fltom.datamodules.own.folders import list_folder
from fltom.datamodules.own.listing import Listing, Reading
from fltom.datamodules.own.masks import has_masks, list_masks
from fltom.datamodules.own.text import list_text
from fltom.tasks.models.classifiers import Shape

OWN = ("own", "classification")  # two names of one `data.dataset`
TABLES = (".csv", ".tsv", ".tab", ".data")
_SHARED = ("task", "min_samples")


def is_own(dataset: str | None, root: str, task: Any, label_column: Any) -> bool:
    """Digits is the default, and reads no file; so a file, a task or a column beside it means the user's own data."""
    named = task is not None or label_column is not None or Path(root).suffix.lower() in (*TABLES, ".npz", ".txt")
    return dataset in OWN or (dataset in (None, "digits") and named)


def existing(path: Path, flag: str) -> Path:
    if not path.exists():
        raise FileNotFoundError(f"there is no {path}: point {flag} at a folder, a table, a text or an .npz file")
    return path


def _kind(root: Path, has_columns: bool) -> tuple[str, list[Path]]:
    """And the files that are read."""
    if not existing(root, "--data.root").is_dir():
        if root.suffix.lower() in (".xlsx", ".xls", ".ods", ".parquet", ".json", ".gz", ".zip"):
            raise ValueError(f"{root} cannot be read as it is: save it as 'CSV UTF-8'")
        table = has_columns or root.suffix.lower() in TABLES
        return "table" if table else "text" if root.suffix.lower() == ".txt" else "arrays", [root]
    files = files_under(root)
    texts = [it for it in with_suffix(files, ".txt") if it.stem.lower() not in ("readme", "license", "licence")]
    kinds = [("images", with_suffix(files, *images.SUFFIXES)), ("table", with_suffix(files, *TABLES)), ("text", texts)]
    for kind, found in [kinds[1], ("table", texts)] if has_columns else kinds:
        if found:
            return kind, found
    raise ValueError(f"{root} holds no {'CSV or TSV file' if has_columns else 'images, tables or text'}")


def list_files(root: Path, shape: Shape, reading: Reading) -> Listing:
    kind, paths = _kind(root, reading.label_column is not None and root.suffix.lower() != ".npz")
    if kind != "images" and shape != (3, 32, 32):
        warnings.warn(f"data.shape has no effect on {root}: it is for image files", stacklevel=1)
    if kind == "table":
        from fltom.datamodules.own.tables import list_tables  # pandas is slow to import

        reading.allow("a table", *_SHARED, "label_column", "label_threshold", "client_column", "ignore_columns")
        return list_tables(root, paths, reading)
    if kind == "text":
        reading.allow("text", *_SHARED, "sequence_length")
        return list_text(root, paths, reading.sequence_length)
    if kind == "arrays":
        reading.allow("an .npz file", *_SHARED, "inputs", "label_threshold")
        return list_arrays(root, reading)
    reading.allow("a folder of images", *_SHARED)
    if reading.task == "segmentation" or (reading.task is None and has_masks(root)):
        return list_masks(root, shape)
    return list_folder(root, shape)._replace(task=reading.task and "classification")


def digest(root: Path, has_columns: bool = False) -> str:
    """Of the names and contents of the files that are read."""
    found = hashlib.sha256()
    for path in _kind(root, has_columns)[1]:
        found.update(bytes(path.relative_to(root)) + hashlib.sha256(path.read_bytes()).digest())
    return found.hexdigest()
