"""The rows of a text file whose cells are set apart by a separator."""

import csv
import re
import warnings
from collections.abc import Sequence
from pathlib import Path

from fltom.datamodules.files import read_text
from fltom.datamodules.own.listing import Column, Reading

SEPARATORS = "\t;|,"  # a comma comes last, since it may also be a decimal mark
LOOKED_AT = 50  # rows, for the header
_SAMPLE = 200_000  # characters that show the separator
_QUOTED = re.compile(r'"[^"]*"|\'')
_NUMBER = re.compile(r"(?:^|[\s;|,])-?\d[\d.]*(?:$|[\s;|,])")

Rows = dict[int, list[str]]  # each row's cells, by the line on which it begins


def _sample(text: str, label: Column | None) -> str:
    """Lines that are rows, as the library expects: no title, comment or footnote, and no line break in quotes."""
    lines = text[:_SAMPLE].split("\n")
    if isinstance(label, str):
        cell = re.compile(rf'(^|[{SEPARATORS}])[ "]*{re.escape(label)}[ "]*($|[{SEPARATORS}])', re.IGNORECASE)
        start = next((place for place, line in enumerate(lines[:LOOKED_AT]) if cell.search(line)), 0)
    else:
        start = next((place for place, line in enumerate(lines[:-1][:5]) if not line.strip()), 0)  # it ends a title
    unquoted = _QUOTED.sub("", "\n".join(lines[start:])).split("\n")
    rows = [line for line in unquoted if any(mark in line for mark in SEPARATORS) and not line.startswith("sep=")]
    rows = [row for row in rows if not row.startswith("#")] or rows
    return "\n".join(rows[:-2] if len(rows) > 4 else rows)


def find_separator(text: str, label: Column | None = None, among: str = SEPARATORS) -> str | None:
    sniffer = csv.Sniffer()
    sniffer.preferred = list(among)
    try:
        return sniffer.sniff(_sample(text, label), among).delimiter
    except csv.Error:
        return None


def _separator(text: str, reading: Reading, path: Path) -> str:
    if reading.separator:
        return "\t" if reading.separator == "tab" else reading.separator
    if (separator := find_separator(text, reading.first_label)) is None:
        raise ValueError(f"no separator gives the rows of {path} the same number of cells: give --data.separator")
    # A column's name shows whether the separator is right, and a column's position does not.
    if isinstance(reading.first_label, int) and (
        other := find_separator(text, among=SEPARATORS.replace(separator, ""))
    ):
        advice = f"{other!r} would also fit, so give --data.separator"
        warnings.warn(f"{path} is read with {separator!r} between its cells: {advice}", stacklevel=1)
    return separator


def has_rows_of_numbers(text: str) -> bool:
    """Whether most lines hold a number, as those of a table do and those of prose do not."""
    lines = [line for line in text[:_SAMPLE].splitlines() if line.strip()]
    return sum(bool(_NUMBER.search(line)) for line in lines) > max(2, len(lines) / 2)


def _is_stray_quote(lines: Sequence[str], separator: str, width: int) -> bool:
    """Whether one row of `width` cells spans these lines by mistake, and not because a note has a line break."""
    try:
        list(csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True))
    except csv.Error:
        return True
    return all(line.count(separator) - line.count(separator + " ") == width - 1 for line in lines)


def read_rows(path: Path, reading: Reading) -> tuple[Rows, str]:
    """The rows, and their separator."""
    text = read_text(path, reading.encoding)
    if "\0" in text or not text.strip():
        raise ValueError(f"{path} is empty, or is not text")
    separator = _separator(text, reading, path)
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    lines = [line + "\n" for line in text.split("\n")]
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows, start = {}, 0
    for row in reader:
        spanned = lines[start : reader.line_num]
        if len(spanned) > 1 and _is_stray_quote(spanned, separator, len(row)):
            raise ValueError(f'{path}, line {start + 1}: a cell opens a " and takes in the next rows')
        rows[start + 1] = [cell.strip() for cell in row]
        start = reader.line_num
    return rows, separator
