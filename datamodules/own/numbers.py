"""Numbers as spreadsheets write them: with a decimal comma, thousands separators, a currency or a percent sign."""

import re
from collections.abc import Iterable

import pandas as pd

ABSENT = ("", "?", "na", "n/a", "n.a.", "#n/a", "nan", "null")
MISSING = (*ABSENT, "none", "-", "--", ".", "\N{EN DASH}", "\N{EM DASH}")  # among words, these may mean something

_SIGNS = "[$€£¥% '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{RIGHT SINGLE QUOTATION MARK}]"
_WRITTEN = {
    mark: rf"[+-]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[{group}]\d{{3}})+)(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][+-]?\d+)?"
    for mark, group in (".,", ",.")
}


def _bare(cells: pd.Series) -> pd.Series:
    cells = cells.str.normalize("NFKC").str.replace(_SIGNS, "", regex=True).str.replace("\N{MINUS SIGN}", "-")
    return cells.str.replace(r"^\((.+)\)$", r"-\1", regex=True)


def is_number(cell: str) -> bool:
    return any(re.fullmatch(pattern, re.sub(_SIGNS, "", cell)) for pattern in _WRITTEN.values())


def is_missing(cells: pd.Series, marks: tuple[str, ...] = MISSING) -> pd.Series:
    return cells.str.lower().isin(marks)


def _readable(cells: pd.Series) -> tuple[pd.Series, pd.Series]:
    """Which are numbers with a decimal point, and which with a decimal comma. 12 and 1,234 are both."""
    bare = _bare(cells.drop_duplicates())
    return bare.str.fullmatch(_WRITTEN["."]), bare.str.fullmatch(_WRITTEN[","])


def decimal_mark(columns: Iterable[pd.Series]) -> str | None:
    """The one with which more of these cells are numbers, if either."""
    lead = sum(int(point.sum()) - int(comma.sum()) for point, comma in map(_readable, columns))
    return "." if lead > 0 else "," if lead < 0 else None


def as_numbers(cells: pd.Series, mark: str) -> pd.Series:
    """NaN where a cell is no number."""
    bare = _bare(cells)
    plain = bare.where(bare.str.fullmatch(_WRITTEN[mark])).str.replace("," if mark == "." else ".", "")
    values = pd.to_numeric(plain.str.replace(",", "."), errors="coerce").astype(float)
    return values.where(~cells.str.endswith("%"), values / 100)
