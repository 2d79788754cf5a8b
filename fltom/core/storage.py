"""Files that are whole or absent, and tensor files that say what they hold."""

import csv
import glob
import hashlib
import json
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import psutil
import safetensors.torch
from platformdirs import user_cache_dir
from safetensors import SafetensorError, safe_open
from torch import Tensor

PRIVATE = 0o600  # the mode of a file that only its owner may read
# Spreadsheets skip spaces before a formula, and some take the full-width signs too. A negative number is no formula.
_FORMULA = re.compile(r"(?!-[\d.]+\Z)(?:[\t\r]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20])")


def cache_folder() -> Path:
    """For what can be made again: the user's cache, or `FLTOM_CACHE`."""
    folder = Path(os.environ.get("FLTOM_CACHE") or user_cache_dir("fltom")).expanduser()
    folder.mkdir(parents=True, exist_ok=True)
    return folder


@contextmanager
def replacing(path: Path, *, private: bool = False) -> Iterator[Path]:
    """An empty file that takes this one's place in one step, so that a kill or a full disk never leaves half of it.

    A file keeps its mode, and a link its target. A new `private` file is for its owner alone.
    """
    target = path.resolve()
    _remove_abandoned(target)
    partial = target.with_name(f".{target.name}.{os.getpid()}.partial")
    try:
        partial.unlink(missing_ok=True)
        partial.touch(PRIVATE if private else 0o666)
        yield partial
        if target.exists():
            shutil.copymode(target, partial)
        partial.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        partial.unlink(missing_ok=True)


def _remove_abandoned(path: Path) -> None:
    """Delete what processes that were killed had written towards this file."""
    for partial in path.parent.glob(f".{glob.escape(path.name)}.*.partial"):
        process = partial.suffixes[-2][1:]
        if process.isdecimal() and not psutil.pid_exists(int(process)):
            partial.unlink(missing_ok=True)


def write_whole(path: Path, content: bytes | str, *, private: bool = False) -> None:
    """Write the file by `replacing` it."""
    with replacing(path, private=private) as partial:
        partial.write_bytes(content.encode() if isinstance(content, str) else content)


def write_json(path: Path, content: Any) -> None:
    write_whole(path, json.dumps(content, indent=2, allow_nan=False) + "\n")


def read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise ValueError(f"{path} is empty, cut off or not a JSON object: {error}") from error


def write_rows(path: Path, rows: Iterable[Iterable[Any]], encoding: str = "utf-8") -> None:
    """Write CSV. Text that a spreadsheet would run as a formula, such as `+rn`, gets a leading apostrophe."""

    def inert(value: Any) -> Any:
        return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value

    lines: list[str] = []
    # The writer quotes a cell for the characters of its own line end alone, so that must have both.
    csv.writer(SimpleNamespace(write=lines.append), lineterminator="\r\n").writerows(map(inert, row) for row in rows)
    write_whole(path, "".join(f"{line[:-2]}\n" for line in lines).encode(encoding))


def write_csv(path: Path, columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> None:
    write_rows(path, [columns, *(map(row.get, columns) for row in rows)])


def read_csv(path: Path) -> list[dict[str, str]]:
    """Read what `write_csv` wrote."""

    def plain(text: str) -> str:
        return text[1:] if text.startswith("'") and _FORMULA.match(text[1:]) else text

    with path.open(newline="", encoding="utf-8-sig") as file:
        header, *rows = [list(map(plain, row)) for row in csv.reader(file) if any(row)] or [[]]
    if any(len(row) != len(header) for row in rows):
        raise ValueError(f"{path} has a row with more or fewer cells than its header")
    return [dict(zip(header, row, strict=True)) for row in rows]


def packed_tensors(tensors: Mapping[str, Tensor], *, kind: str, version: int, **about: Any) -> bytes:
    """A safetensors file whose metadata names its kind and format version."""
    header = json.dumps({"kind": kind, "format_version": version, **about})
    copies = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()}
    return safetensors.torch.save(copies, {"fltom": header})


def save_tensors(path: Path, tensors: Mapping[str, Tensor], *, kind: str, version: int, **about: Any) -> None:
    write_whole(path, packed_tensors(tensors, kind=kind, version=version, **about))


def load_tensors(path: Path, *, kind: str, version: int) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """Read what `save_tensors` wrote: the tensors and the metadata."""
    if not path.is_file():
        raise FileNotFoundError(f"there is no {kind} file at {path}")
    try:
        with safe_open(path, framework="pt") as file:
            about = json.loads((file.metadata() or {}).get("fltom", "{}"))
            if about.get("kind") != kind:
                raise ValueError(f"{path} is not a FLToM {kind} file")
            check_version(path, about.get("format_version"), version)
            return {name: file.get_tensor(name) for name in file.keys()}, about  # noqa: SIM118 (not a dict)
    except SafetensorError as error:
        raise ValueError(f"{path} is cut off, or is not a safetensors file: {error}") from error


def check_version(source: object, found: object, supported: int) -> None:
    """A release reads its own version and every earlier one."""
    if found not in range(1, supported + 1):
        raise ValueError(f"{source} has format version {found}, and this release reads up to version {supported}")


def digest(tensors: Iterable[Tensor], *words: str, most: int | None = 1024) -> str:
    """A short hash of the words, and of each tensor's shape and `most` of its values, in any precision."""
    found = hashlib.sha256("\n".join(words).encode())
    for tensor in tensors:
        values = tensor.detach().reshape(-1)[:: max(1, tensor.numel() // most) if most else 1]
        found.update(str(tuple(tensor.shape)).encode())
        found.update(values.cpu().float().contiguous().numpy().data)
    return found.hexdigest()[:16]
