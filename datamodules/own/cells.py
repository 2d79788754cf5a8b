"""The cells of a CSV or TSV file, as text."""

import csv
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from fltom.datamodules.files import read_text
from fltom.datamodules.own.listing import Column
from fltom.datamodules.own.numbers import is_number

DELIMITERS = "\t;|,"  # a comma last, since it may also be a decimal mark
LOOKED_AT = 50  # lines, for the delimiter and the header


class Cells(NamedTuple):
    """The index of `rows` is their line in the file. Without a header, the columns are named 1, 2 and so on."""

    rows: pd.DataFrame
    delimiter: str


def key(name: object) -> str:
    """What two spellings of one name share."""
    return " ".join(unicodedata.normalize("NFKC", str(name)).casefold().split()).removesuffix(".")


def _form(text: str) -> tuple[str, int]:
    """The delimiter that gives the most lines the same number of cells, and that number."""
    lines, found = [it for it in text.split("\n", LOOKED_AT)[:LOOKED_AT] if it.strip()], []
    for delimiter in DELIMITERS:
        widths = Counter(len(row) for row in csv.reader(lines, delimiter=delimiter) if len(row) > 1)
        found += [(count, delimiter, width) for width, count in widths.most_common(1)]
    return max(found, key=lambda it: it[0], default=(0, ",", 1))[1:]


def _header(rows: pd.DataFrame, label: Column) -> int | None:
    """The line that names the label's column, so a title above it does no harm; or a first full one without numbers."""
    top = rows.head(LOOKED_AT)
    if isinstance(label, str) and (naming := (top.map(key) == key(label)).any(axis=1)).any():
        return int(naming.idxmax())
    filled = (top != "").sum(axis=1)
    first = int((filled > filled.max() / 2).idxmax())
    cells = [it for it in top.loc[first] if it]
    counted = len(cells) > 2 and cells == list(map(str, range(len(cells))))  # as pandas names columns that have no name
    return None if any(map(is_number, cells)) and not counted else first


def read_cells(path: Path, label: Column) -> Cells:
    text = read_text(path)
    if "\0" in text or not text.strip():
        raise ValueError(f"{path} is empty, or is not UTF-8 text")
    try:
        delimiter, width = _form(text)
        options = {
            "header": None,
            "dtype": str,
            "na_filter": False,
            "skip_blank_lines": False,
            "skipinitialspace": True,
        }
        # With room for one cell more, a row that is too long shows, and does not shift the others.
        rows = pd.read_csv(io.StringIO(text), sep=delimiter, names=range(width + 1), index_col=False, **options)
    except (csv.Error, pd.errors.ParserError) as error:
        raise ValueError(f"{path} is not a table with the same number of cells in each row: {error}") from error
    rows = rows.apply(lambda column: column.str.strip()).set_axis(rows.index + 1)
    filled = (rows != "").sum(axis=1)
    remarks = ((filled == 0) | (rows[0].str.startswith(("#", "sep=")) & (2 * filled <= width))).cummin()
    rows = rows[(filled > 0) & ~remarks]
    if rows.empty:
        raise ValueError(f"{path} holds no rows")
    swallowing = rows.apply(
        lambda it: it.str.contains("\n") & (it.str.count(re.escape(delimiter)) >= max(1, width - 1))
    )
    if swallowing.any(axis=None):
        raise ValueError(f'{path}, line {swallowing.any(axis=1).idxmax()}: a cell opens a " and takes in the next rows')
    header, names = _header(rows, label), [str(place + 1) for place in rows.columns]
    if header is not None:
        given = rows.loc[header]
        rows = rows[(rows.index > header) & (rows != given).any(axis=1)]  # files that were joined repeat their header
        names = [unicodedata.normalize("NFC", it) for it in given]
        written = next(islice(csv.reader(io.StringIO(text), delimiter=delimiter), header - 1, None))
        if len(written) == width - 1 and (rows[width - 1] != "").all():  # R gives its row names no heading
            names = ["", *names[:-1]]
    if rows.empty:
        raise ValueError(f"{path} has a header and no rows")
    if (extra := rows[width] != "").any() and (header is None or not names[width]):
        raise ValueError(
            f"{path}, line {extra.idxmax()}: it has more than {width} cells; quote a cell that holds {delimiter!r}"
        )
    if twice := [name for name, count in Counter(map(key, filter(None, names))).items() if count > 1]:
        raise ValueError(f"{path} has two columns named {twice[0]!r}")
    rows = rows.set_axis(names, axis=1)
    return Cells(rows if header is not None and names[width] else rows.iloc[:, :width], delimiter)


def find_column(names: Sequence[str], wanted: Column, flag: str, path: Path) -> str:
    """By name, or else by position from 1."""
    found = [name for name in names if key(name) == key(wanted)]
    if not found and isinstance(wanted, int) and 1 <= wanted <= len(names):
        return names[wanted - 1]
    if not found:
        raise ValueError(f"{flag} is {wanted!r}, and the columns of {path} are {', '.join(filter(None, names))}")
    return found[0]
