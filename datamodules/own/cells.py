"""The cells of one table: a text file, a workbook's sheet or Parquet."""

import warnings
import zipfile
import zlib
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import pyarrow as pa  # type: ignore[import-untyped]
import pyarrow.dataset  # type: ignore[import-untyped]
import torch

from fltom.core.limits import check_memory
from fltom.datamodules.own.delimited import Rows, read_rows
from fltom.datamodules.own.header import as_table, headings, key, lines_naming
from fltom.datamodules.own.listing import Reading, listed
from fltom.datamodules.own.numbers import read_numbers
from fltom.datamodules.own.sites import PARQUET, WORKBOOKS


class Cells(NamedTuple):
    """Three frames of one shape, whose index is the line in the file.

    Attributes:
        numbers: NaN where a cell is no number.
        ambiguous: Where a number would be another with the other decimal mark.
    """

    text: pd.DataFrame
    numbers: pd.DataFrame
    ambiguous: pd.DataFrame


def _check_room(path: Path, needed: float) -> None:
    check_memory(f"the table {path}", needed, torch.device("cpu"), "use fewer rows")


def _as_text(values: pd.DataFrame) -> pd.DataFrame:
    return values.astype(str).mask(values.isna(), "").apply(lambda column: column.str.strip())


def _typed(text: pd.DataFrame, is_number: pd.DataFrame, reading: Reading) -> Cells:
    """What a file stores as a number has no decimal mark to doubt. Its other cells may be numbers typed as text."""
    numbers, ambiguous = read_numbers(text.mask(is_number, ""), reading.decimal, plain=True)
    stored = text.where(is_number).apply(pd.to_numeric, errors="coerce").astype(float)
    return Cells(text, numbers.mask(is_number, stored), ambiguous)


def _rows(sheet: pd.DataFrame) -> Rows:
    return dict(enumerate(_as_text(sheet).to_numpy().tolist(), 1))


def _chosen_sheet(sheets: dict[str, pd.DataFrame], reading: Reading, path: Path) -> pd.DataFrame:
    """The one that the user names, or the only one that has the label's column."""
    if reading.sheet is not None:
        named = [name for name in sheets if key(name) == key(reading.sheet)]
        named += [name for place, name in enumerate(sheets, 1) if place == reading.sheet]
        if not named:
            raise ValueError(f"data.sheet is {reading.sheet!r}, and the sheets of {path} are {', '.join(sheets)}")
        return sheets[named[0]]
    filled = [name for name, sheet in sheets.items() if not sheet.empty]
    candidates = [name for name in filled if lines_naming(_rows(sheets[name].head(200)), reading.first_label)] or filled
    if len(candidates) > 1:
        raise ValueError(f"{path} has the sheets {', '.join(candidates)}: choose one with --data.sheet")
    return sheets[candidates[0]] if candidates else pd.DataFrame()


def _read_workbook(path: Path, reading: Reading) -> Cells:
    try:
        with zipfile.ZipFile(path) as archive:
            _check_room(path, 8 * sum(member.file_size for member in archive.infolist()))
        with warnings.catch_warnings(action="ignore"):  # they are about styles
            sheets = pd.read_excel(path, None, header=None, dtype=object, na_filter=False, engine="openpyxl")
    except (zipfile.BadZipFile, zlib.error, KeyError, SyntaxError, OSError) as error:
        raise ValueError(f"{path} is damaged, has a password, or is not an .xlsx workbook: {error}") from error
    sheet = _chosen_sheet(sheets, reading, path)
    text = as_table(_rows(sheet), reading, path)
    is_number = sheet.iloc[text.index - 1, : text.shape[1]].map(lambda cell: type(cell) in (int, float))
    return _typed(text, pd.DataFrame(is_number.to_numpy(), text.index, text.columns), reading)


def _read_parquet(path: Path, reading: Reading) -> Cells:
    try:
        stored = pyarrow.dataset.dataset(path, partitioning="hive")
        _check_room(path, 150 * stored.count_rows() * len(stored.schema))
        ignored = set(map(key, listed(reading.ignore_columns)))
        for field in stored.schema:
            if pa.types.is_nested(field.type) and key(field.name) not in ignored:
                advice = "give each value a column, or name it in --data.ignore_columns"
                raise ValueError(f"{path}: the column {field.name!r} holds several values in a cell: {advice}")
        values = pd.read_parquet(path, dtype_backend="numpy_nullable")
    except (pa.ArrowException, OSError) as error:
        raise ValueError(f"{path} is damaged, or is not a Parquet file: {error}") from error
    if values.empty:
        raise ValueError(f"{path} holds no rows")
    values = values.reset_index([name for name in values.index.names if name is not None and name not in values])
    values.index, values.columns = range(1, len(values) + 1), headings([str(name).strip() for name in values], path)
    is_number = pd.DataFrame({name: column.dtype.kind in "iuf" for name, column in values.items()}, values.index)
    return _typed(_as_text(values), is_number, reading)


def read_cells(path: Path, reading: Reading) -> Cells:
    if path.suffix.lower() in WORKBOOKS:
        return _read_workbook(path, reading)
    if path.suffix.lower() in PARQUET:
        return _read_parquet(path, reading)
    _check_room(path, 40 * path.stat().st_size)
    rows, separator = read_rows(path, reading)
    text = as_table(rows, reading, path)
    return Cells(text, *read_numbers(text, reading.decimal, plain=separator == ","))
