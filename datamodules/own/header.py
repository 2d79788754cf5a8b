"""Finding the table among a file's rows: its header, the title above it, and rows that do not fit."""

import re
import unicodedata
import warnings
from collections import Counter
from collections.abc import Sequence
from itertools import compress, islice
from pathlib import Path

import pandas as pd

from fltom.datamodules.own.delimited import LOOKED_AT, Rows
from fltom.datamodules.own.listing import Column, Reading
from fltom.datamodules.own.numbers import are_numbers


def key(name: object) -> str:
    """What two spellings of one name share."""
    return " ".join(unicodedata.normalize("NFKC", str(name)).casefold().split()).removesuffix(".")


def is_unnamed(name: str) -> bool:
    """pandas gives a column without a heading such a name, and writes it when the table is saved again."""
    return re.fullmatch(r"unnamed: \d+(\.\d+)*", key(name)) is not None


def headings(given: Sequence[str], path: Path) -> list[str]:
    if twice := [name for name, count in Counter(map(key, filter(None, given))).items() if count > 1]:
        raise ValueError(f"{path} has two columns named {twice[0]!r}")
    names = [unicodedata.normalize("NFC", name) for name in given]
    return [name or f"Unnamed: {place}" + ".0" * (f"Unnamed: {place}" in names) for place, name in enumerate(names)]


def lines_naming(rows: Rows, label: Column | None) -> list[int]:
    """Those near the top that hold the label column's name."""
    top = islice(((line, row) for line, row in rows.items() if any(row)), LOOKED_AT)
    return [line for line, row in top if isinstance(label, str) and key(label) in map(key, row)]


def _filled(row: Sequence[str]) -> int:
    return sum(map(bool, row))


def _reach(row: Sequence[str]) -> int:
    """The position, from 1, of the last cell that is filled."""
    return max((place for place, cell in enumerate(row, 1) if cell), default=0)


def _header_line(rows: Rows, reading: Reading) -> int | None:
    """The line that names the label's column; or else the first full one, unless it holds data."""
    if reading.header is False:
        return None
    label = reading.first_label
    top = dict(islice(rows.items(), LOOKED_AT))
    most = max(map(_filled, top.values()))
    full = [line for line, row in top.items() if 2 * _filled(row) > most]
    if naming := lines_naming(top, label):
        return min(naming, key=lambda line: line not in full)
    first = rows[full[0]]
    cells = [cell for cell in first if cell]
    if reading.header or (len(cells) > 2 and cells == list(map(str, range(len(cells))))):  # as pandas counts columns
        return full[0]
    if are_numbers(cells).any():
        return None
    place = slice(label - 1, label) if isinstance(label, int) else slice(0)
    is_a_class = any(first[place]) and any(row[place] == first[place] and row != first for row in rows.values())
    return None if is_a_class else full[0]


def _without_comments(rows: Rows, width: int) -> Rows:
    """Those at the top, that is. Further down, a cell may begin with `#`."""
    for line, row in rows.items():
        if not (row[0].startswith(("#", "sep=")) and (2 * _filled(row) <= width or len(row) != width)):
            return {later: cells for later, cells in rows.items() if later >= line}
    return {}


def _without_remarks(rows: Rows, width: int, path: Path) -> Rows:
    """A remark is a lone cell, or a short line above or below the table, of words with which no real row begins."""
    full = [line for line, row in rows.items() if len(row) >= width and any(row[1:])]
    if not full:
        return rows
    starts = {rows[line][0] for line in full}
    outside = [line for line, row in rows.items() if not any(row[1:]) or not full[0] <= line <= full[-1]]
    cells = list({cell for line in outside for cell in rows[line]})
    numbers = set(compress(cells, are_numbers(cells)))
    remarks = {line for line in outside if rows[line][0] not in starts and numbers.isdisjoint(rows[line])}
    if remarks:
        place = f"{len(remarks):,}, such as line {min(remarks)} of {path}"
        warnings.warn(f"lines that hold only a remark are skipped: {place}", stacklevel=1)
    return {line: row for line, row in rows.items() if line not in remarks}


def _check_widths(rows: Rows, usual: int, names: Sequence[str], path: Path) -> None:
    """A cell too few or too many would shift the others. Empty cells after the last column do no harm."""
    needed = _reach(names)
    for line, row in rows.items():
        if len(row) == usual == len(names):
            continue
        if _reach(row) > needed:
            raise ValueError(f"{path}, line {line}: it has more than {needed} cells; quote one that holds a separator")
        if _reach(row) < needed and len(row) < max(usual, needed):
            raise ValueError(f"{path}, line {line}: it lacks a cell; leave one empty where a value is missing")


def as_table(rows: Rows, reading: Reading, path: Path) -> pd.DataFrame:
    """The cells below the header, indexed by line. Without a header, the columns are named 1, 2 and so on."""
    rows = {line: row for line, row in rows.items() if any(row)}
    widths = Counter(len(row) for row in rows.values() if len(row) > 1)
    usual = max(widths, key=lambda width: widths[width], default=1)
    if not (rows := _without_comments(rows, usual)):
        raise ValueError(f"{path} holds no rows")
    header = _header_line(rows, reading)
    if header is None:
        names = [str(place + 1) for place in range(max(_reach(row[:usual]) for row in rows.values()))]
    else:
        names = rows[header]  # files that were joined repeat it
        rows = {line: row for line, row in rows.items() if line > header and row != names}
    if not (rows := _without_remarks(rows, usual, path)):
        raise ValueError(f"{path} has a header and no rows")
    has_row_names = len(names) == usual - 1 and len({row[0] for row in rows.values()}) == len(rows)
    if header is not None and has_row_names and all(row[-1] for row in rows.values()):  # R gives them no heading
        names = ["", *names]
    _check_widths(rows, usual, names, path)
    padding = [""] * len(names)
    cells = [(row + padding)[: len(names)] for row in rows.values()]
    return pd.DataFrame(cells, index=list(rows), columns=headings(names, path), dtype=str)
