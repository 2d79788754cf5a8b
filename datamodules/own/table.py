"""The rows of all of a user's tables, and each column as numbers or as text."""

import re
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from fltom.datamodules.own.cells import read_cells
from fltom.datamodules.own.header import is_unnamed, key
from fltom.datamodules.own.listing import Column, Reading
from fltom.datamodules.own.numbers import ABSENT, is_missing

FEW_VALUES = 20  # a column with no more than these may mix numbers and text, as stages 1, 2 and 2a do
_MEND = "mend it, leave it empty, or name the column in --data.ignore_columns"
_WITH_UNIT = re.compile(r"^[-+]?\d[\d.,]* ?((?:[^\W\d]|°)[^\s\d]{0,11}\d?)$")
_SUMMARY = re.compile(r"(.* )?(sub)?totals?( \(.*\))?:?|(sum|mean|average):?")


class Table:
    """Its frames are indexed by file and line."""

    def __init__(self, paths: Sequence[Path], reading: Reading) -> None:
        self.paths = paths
        files = [read_cells(path, reading) for path in paths]
        self._first_names = list(files[0].text.columns)
        named = {key(name) for name in self._first_names if not is_unnamed(name)}
        spellings: dict[str, str] = {}
        for path, file in zip(paths, files, strict=True):
            if odd := sorted(named ^ {key(name) for name in file.text if not is_unnamed(name)}):
                raise ValueError(f"{paths[0]} and {path} must have the same columns, and only one has {odd[0]!r}")
            for frame in file:
                frame.columns = [spellings.setdefault(key(name), name) for name in frame.columns]
        self._files_names = [list(file.text.columns) for file in files]
        text, numbers, ambiguous = (pd.concat(frames, keys=range(len(paths))) for frames in zip(*files, strict=True))
        self.cells, self._numbers, self._ambiguous = text.fillna(""), numbers, ambiguous.eq(True)

    def find(self, wanted: Column, option: str) -> str:
        """A column by its name, or else by its position from 1."""
        if found := [name for name in self.cells if key(name) == key(wanted)]:
            return found[0]
        if isinstance(wanted, int) and 1 <= wanted <= len(self._first_names):
            return self._first_names[wanted - 1]
        raise ValueError(f"data.{option} is {wanted!r}, and the columns of {self.paths[0]} are {', '.join(self.cells)}")

    def at(self, marked: pd.Series, name: str) -> str:
        """The first marked cell of a column, and where it is."""
        file, line = marked.idxmax()
        return f"{self.paths[int(file)]}, line {line}: {self.cells[name][marked].iloc[0]!r} in the column {name!r}"

    def keep(self, rows: pd.Series) -> None:
        self.cells, self._numbers, self._ambiguous = self.cells[rows], self._numbers[rows], self._ambiguous[rows]

    def inputs_among(self, names: Sequence[str]) -> list[str]:
        """Those with a name. Columns without one number the rows if they come first, or hold notes in the margin."""
        for file, own_names in enumerate(self._files_names):
            first_named = next((place for place, name in enumerate(own_names) if not is_unnamed(name)), 0)
            for name in filter(is_unnamed, own_names[first_named:]):
                in_file = self.cells.index.get_level_values(0) == file
                filled = (self.cells[name] != "") & in_file
                if name in names and 2 * filled.sum() > in_file.sum():
                    advice = "give it one, or name it in --data.ignore_columns"
                    raise ValueError(f"{self.at(filled, name)} has no heading: {advice}")
        return [name for name in names if not is_unnamed(name)]

    def refuse_summaries(self) -> None:
        """A file's last row is no sample if it is called a total or a mean, or if its numbers are the others' sums."""
        for file, cells in self.cells.groupby(level=0):
            name = (cells.iloc[-1] != "").idxmax()
            caption = cells[name].iloc[-1]
            is_called_so = _SUMMARY.fullmatch(key(caption)) and (cells[name] == caption).sum() == 1
            numbers = self._numbers.loc[file]
            above, last = numbers.iloc[:-1], numbers.iloc[-1]
            is_sum = np.isclose(above.sum(), last, rtol=1e-3) & ((above.abs() > 0).sum() > 2) & (last != 0)
            if is_called_so or is_sum.sum() > max(1, last.count() / 2):
                place = f"{self.paths[file]}, line {cells.index[-1][1]}"
                raise ValueError(f"{place}: the row {caption!r} sums up the others; delete it, and any like it")

    def text(self, name: str) -> pd.Series:
        """Empty where it is missing. Values that differ in case or spacing get the spelling that comes first."""
        cells, spellings = self.cells[name], dict[str, str]()
        alike = cells.map({cell: spellings.setdefault(key(cell), cell) for cell in cells.unique()})
        return alike.mask(is_missing(cells, ABSENT), "")

    def numbers(self, name: str, *, strict: bool = False) -> pd.Series | None:
        """The column with NaN where a value is missing; or None, if it is text.

        Args:
            strict: Refuse a word among numbers also where the column has few values.
        """
        values, present = self._numbers[name], ~is_missing(self.cells[name])
        stray = values.isna() & present
        if not stray.any():
            if (ambiguous := self._ambiguous[name]).any():
                raise ValueError(f"{self.at(ambiguous, name)} may have decimals or thousands: give --data.decimal")
            if (huge := values.abs() > 1e30).any():
                raise ValueError(f"{self.at(huge, name)} is too large")
            return values
        if values.nunique() > FEW_VALUES:
            raise ValueError(f"{self.at(stray, name)} is not a number, as many others are: {_MEND}")
        self._refuse_units(name, present)
        if stray.sum() < present.sum() / 2:
            if strict:
                advice = "mend it, or give --data.task classification if it is a class"
                raise ValueError(f"{self.at(stray, name)} is not a number, as most others are: {advice}")
            warnings.warn(f"{self.at(stray, name)} is not a number, so the column is read as text", stacklevel=1)
        return None

    def _refuse_units(self, name: str, present: pd.Series) -> None:
        """Quantities such as `12 mg` would become categories, or be skipped. A few doses do well as categories."""
        distinct = self.cells[name][present].unique()
        units = {cell: match[1].lower() for cell in distinct if (match := _WITH_UNIT.match(key(cell)))}
        if len(units) > max(FEW_VALUES, len(distinct) / 2) and len(set(units.values())) <= 5:
            advice = "move the unit to the heading, or name the column in --data.ignore_columns"
            raise ValueError(f"{self.at(self.cells[name].isin(list(units)), name)} is a number with a unit: {advice}")
