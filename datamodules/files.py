"""Listing a user's folder, and reading its text files."""

import math
import os
import re
import warnings
from collections.abc import Iterable
from pathlib import Path

from charset_normalizer import from_bytes

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp")
MOST_PIXELS = 80_000_000
_UNICODE = ("utf_8", "utf_16")
_WINDOWS = "cp1252"  # what Excel saves in Western Europe and the Americas


def files_under(root: Path) -> list[Path]:
    """In a fixed order, and without the hidden files that desktops, archivers and Excel leave."""
    found = []
    for folder, folders, names in os.walk(root, followlinks=True):
        folders[:] = [name for name in folders if not name.startswith((".", "__MACOSX"))]
        found += [Path(folder, name) for name in names if not name.startswith((".", "~$"))]
    return sorted(found)


def with_suffix(files: Iterable[Path], *suffixes: str) -> list[Path]:
    return [path for path in files if path.suffix.lower() in suffixes]


def read_text(path: Path, encoding: str | None = None) -> str:
    """The text, with `\\n` for every line end. `encoding` is that of a file which is not Unicode.

    The library gets one code page to try, since a few names among numbers are too little to tell them apart.
    """
    candidates = [*_UNICODE, encoding or _WINDOWS]
    matches = from_bytes(path.read_bytes(), cp_isolation=candidates, threshold=math.inf, preemptive_behaviour=False)
    match = max(matches, key=lambda match: match.encoding in _UNICODE, default=None)
    if match is None:
        raise ValueError(f"{path} is not UTF-8, UTF-16 or {candidates[-1]} text: give --data.encoding")
    text = str(match)
    if encoding is None and match.encoding not in _UNICODE and (word := re.search(r"\w{,20}[^\0-~]\w{,20}", text)):
        advice = "if that is misspelled, give --data.encoding"
        warnings.warn(f"{path} is read as Windows-1252, in which it holds {word[0]!r}: {advice}", stacklevel=1)
    return text.replace("\r\n", "\n").replace("\r", "\n")
