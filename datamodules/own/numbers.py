"""Numbers as spreadsheets write them: with a decimal comma, thousands marks, a currency or a percent sign."""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd

from fltom.datamodules.own.listing import Mark

ABSENT = ("", "?", "na", "n/a", "n.a.", "#n/a", "nan", "null")
MISSING = (*ABSENT, "none", "-", "--", ".", "\N{EN DASH}", "\N{EM DASH}")  # among words, these may mean something

_SWAPPED = str.maketrans(".,", ",.")
_SIGN = re.compile(r" *[$€£¥%] *|(?<=[-+(]) +")
_THOUSANDS = re.compile(r"^[+-]?[1-9]\d{0,2}(?:[, '\N{RIGHT SINGLE QUOTATION MARK}]\d{3})+(?!\d)")


def is_missing(cells: pd.Series, marks: tuple[str, ...] = MISSING) -> pd.Series:
    return cells.str.lower().isin(marks)


def as_numbers(cells: pd.Series, decimal: Mark) -> pd.Series:
    """NaN where a cell is no number with this decimal mark. The other mark, a space or `'` may set thousands apart.

    >>> as_numbers(pd.Series(["1.234,5 €", "(2)", "50%", "1.5"]), ",").tolist()
    [1234.5, -2.0, 0.5, nan]
    """
    codes, distinct = pd.factorize(cells)
    written = pd.Series(distinct, dtype=object).str.normalize("NFKC").str.replace("\N{MINUS SIGN}", "-")
    plain = written.str.translate(_SWAPPED) if decimal == "," else written
    plain = plain.str.replace(_SIGN, "", regex=True).str.replace(r"^\((.+)\)$", r"-\1", regex=True)
    plain = plain.str.replace(_THOUSANDS, lambda whole: re.sub(r"[^\d+-]", "", whole[0]), regex=True)
    values = pd.to_numeric(plain, errors="coerce").astype(float).replace([np.inf, -np.inf], np.nan)
    values = values.mask(written.str.endswith("%"), values / 100)
    return pd.Series(values.to_numpy()[codes], cells.index)


def are_numbers(cells: Iterable[str]) -> pd.Series:
    """With either decimal mark."""
    written = pd.Series(list(cells), dtype=object)
    return as_numbers(written, ".").notna() | as_numbers(written, ",").notna()


def _shown_mark(readings: dict[Mark, pd.Series]) -> Mark | None:
    """The mark with which more of a column's cells are numbers. 12 and 1,234 are numbers with both."""
    if readings["."].count() == readings[","].count():
        return None
    return max(readings, key=lambda mark: readings[mark].count())


def read_numbers(cells: pd.DataFrame, decimal: Mark | None, *, plain: bool) -> tuple[pd.DataFrame, pd.DataFrame]:
    """One file's numbers, and which of them are ambiguous, as 1,234 is where nothing shows the decimal mark.

    Args:
        decimal: The user's mark. Without it a column has the mark that it shows, or else the one that the others do.
        plain: The file's kind implies a point, as commas between cells do. That settles 1.234, but not 1,234.
    """
    marks: tuple[Mark, ...] = (decimal,) if decimal else (".", ",")
    readings = {name: {mark: as_numbers(column, mark) for mark in marks} for name, column in cells.items()}
    own_marks = {name: decimal or _shown_mark(columns) for name, columns in readings.items()}
    filled = (cells != "").sum()
    shown = {mark for name, mark in own_marks.items() if mark and 2 * readings[name][mark].count() > filled[name]}
    common = shown.pop() if len(shown) == 1 else None
    values, ambiguous = {}, {}
    for name, by_mark in readings.items():
        mark = own_marks[name] or common
        values[name] = by_mark[mark or "."]
        ambiguous[name] = pd.Series(False, cells.index)
        if mark is None:
            differs = values[name].notna() & by_mark[","].notna() & (values[name] != by_mark[","])
            ambiguous[name] = differs & cells[name].str.contains(",") if plain else differs
    return pd.DataFrame(values), pd.DataFrame(ambiguous)
