"""A CSV or TSV file, or a folder with one for each site, as inputs, labels and clients."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from fltom.core.limits import check_memory
from fltom.datamodules.own.cells import Cells, find_column, key, read_cells
from fltom.datamodules.own.listing import Column, Inputs, Labels, Listing, Reading, owner_and_split
from fltom.datamodules.own.numbers import ABSENT, as_numbers, decimal_mark, is_missing

MOST_CATEGORIES = 100  # of a text column; the rarer ones count as none
FEW_VALUES = 20  # a column with no more than these may mix numbers and text, as stages 1, 2 and 2a do
_TRUTHS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}


def _listed(columns: Column | list[Column] | None) -> list[Column]:
    return [] if columns is None else columns if isinstance(columns, list) else [columns]


def _spelled_alike(cells: pd.Series) -> pd.Series:
    """Values that differ in case or spacing get the spelling that comes first."""
    keys = cells.map({it: key(it) for it in cells.unique()})
    return cells.groupby(keys).transform("first")


class _Table:
    """The rows of all the files, indexed by file and line."""

    def __init__(self, paths: Sequence[Path], label: Column) -> None:
        self.paths, self._files = paths, [read_cells(path, label) for path in paths]
        self.names = list(self._files[0].rows.columns)
        self.cells = pd.concat(map(self._aligned, paths, self._files), keys=range(len(paths)))
        self._marks = [decimal_mark(column for _, column in it.rows.items()) for it in self._files]

    def _aligned(self, path: Path, file: Cells) -> pd.DataFrame:
        """A column without a name is a row number, as pandas and R write one."""
        ours = {key(name): name for name in self.names if name}
        rows = file.rows.loc[:, file.rows.columns != ""].rename(columns=key)
        if odd := sorted(ours.keys() ^ set(rows.columns)):
            raise ValueError(f"{self.paths[0]} and {path} must have the same columns, and only one has {odd[0]!r}")
        return rows[list(ours)].rename(columns=ours)

    def find(self, wanted: Column, flag: str) -> str:
        return find_column(self.names, wanted, f"data.{flag}", self.paths[0])

    def at(self, marked: pd.Series, name: str) -> str:
        """The first marked cell of a column, and where it is."""
        file, line = marked.idxmax()
        return f"{self.paths[int(file)]}, line {line}: {self.cells[name][marked].iloc[0]!r} in the column {name!r}"

    def numbers(self, name: str) -> pd.Series | None:
        """The column with NaN where a value is missing; or None, if it is text."""
        cells = self.cells[name]
        values = cells.groupby(level=0, group_keys=False).apply(lambda own: self._in_file(own, name))
        present = ~is_missing(cells)
        stray = values.isna() & present
        if not stray.any():
            if (huge := values.abs() > 1e30).any():
                raise ValueError(f"{self.at(huge, name)} is too large")
            return values
        if values.nunique() > FEW_VALUES:
            advice = "mend it, leave it empty, or name the column in --data.ignore_columns"
            raise ValueError(f"{self.at(stray, name)} is not a number, as many others are: {advice}")
        if stray.sum() < present.sum() / 2:
            warnings.warn(f"{self.at(stray, name)} is not a number, so the column is read as text", stacklevel=1)
        return None

    def _in_file(self, cells: pd.Series, name: str) -> pd.Series:
        file = cells.index[0][0]
        mark = decimal_mark([cells]) or self._marks[file] or ("." if self._files[file].delimiter == "," else None)
        values = as_numbers(cells, mark or ".")
        if mark is None and (unclear := values.notna() & (values != as_numbers(cells, ","))).any():
            place = self.at(unclear.reindex(self.cells.index, fill_value=False), name)
            raise ValueError(f"{place} may have decimals or thousands: save the file with commas between its cells")
        return values

    def target(self, name: str) -> pd.Series:
        """Numbers or text, with NaN where it is missing."""
        if (numbers := self.numbers(name)) is not None and numbers.notna().any():
            return numbers
        return _spelled_alike(self.cells[name]).mask(is_missing(self.cells[name], ABSENT))

    def encoded(self, name: str) -> dict[str, pd.Series]:
        """A column as inputs, by their names."""
        cells = self.cells[name]
        if (numbers := self.numbers(name)) is not None:
            gaps = {f"{name} is missing": 1.0 * numbers.isna()} if numbers.isna().any() else {}
            return {name: numbers} | gaps if numbers.notna().any() else {}
        cells = _spelled_alike(cells).mask(is_missing(cells, ABSENT), "")
        counts = cells.value_counts()
        if len(counts) > max(FEW_VALUES, len(cells) / 2):
            warnings.warn(f"the text column {name!r} is skipped, as most of its rows differ", stacklevel=1)
            return {}
        return {f"{name}={it}": 1.0 * (cells == it) for it in sorted(counts.index[:MOST_CATEGORIES])}


def _standardised(table: _Table, names: list[str], train: Tensor) -> Inputs:
    """A missing value becomes the mean. Columns of zeros and ones are only centred, or a rare one would be huge."""
    columns = pd.DataFrame({key: it for name in names for key, it in table.encoded(name).items()})
    if columns.empty:
        raise ValueError(f"{table.paths[0]} has no column left to learn from")
    trained = columns.iloc[train.numpy()]
    mean, std = trained.mean().fillna(0), trained.std()
    std = std.where((std > 0) & ~(columns.isin([0, 1]) | columns.isna()).all(), 1)
    values = torch.tensor(((columns - mean) / std).fillna(0).to_numpy(np.float32)).contiguous()
    return Inputs(values, {"columns": list(columns), "mean": mean.tolist(), "std": std.tolist()})


def _labels(table: _Table, targets: pd.DataFrame, task: str | None) -> Labels:
    for name, column in targets.items():
        if column.dtype.kind != "f" and (len(targets.columns) > 1 or task == "regression"):
            targets[name] = column.str.lower().map(_TRUTHS).fillna(as_numbers(column, "."))
            if (text := targets[name].isna()).any():
                raise ValueError(f"{table.at(text, str(name))} is not a number")
    numeric = all(it.kind == "f" for it in targets.dtypes)
    return Labels(targets.to_numpy(float if numeric else str), list(targets.columns))


def list_tables(root: Path, paths: Sequence[Path], reading: Reading) -> Listing:
    check_memory(
        f"the tables of {root}", 40 * sum(it.stat().st_size for it in paths), torch.device("cpu"), "use fewer rows"
    )
    wanted = _listed(reading.label_column)
    table = _Table(paths, wanted[0] if wanted else 1)
    if not wanted:
        raise ValueError(f"name what to predict with --data.label_column; the columns are {', '.join(table.cells)}")
    labels = [table.find(it, "label_column") for it in wanted]
    client = None if reading.client_column is None else table.find(reading.client_column, "client_column")
    ignored = [table.find(it, "ignore_columns") for it in _listed(reading.ignore_columns)]
    targets = pd.DataFrame({name: table.target(name) for name in labels})
    if (unusable := targets.isna().any(axis=1) | (is_missing(table.cells[client], ABSENT) if client else False)).any():
        if unusable.all():
            raise ValueError(f"no row of {root} has a label{' and a client' * bool(client)}")
        file, line = unusable.idxmax()
        place = f"{unusable.sum():,}, such as line {line} of {paths[int(file)]}"
        warnings.warn(f"rows without a label{' or a client' * bool(client)} are skipped: {place}", stacklevel=1)
        table.cells, targets = table.cells[~unusable], targets[~unusable]
    sites, splits = zip(*(owner_and_split(root, path) for path in paths), strict=True)
    files: Any = table.cells.index.get_level_values(0)
    owners = _spelled_alike(table.cells[client]).tolist() if client else [sites[it] for it in files]
    owners = list(map(int, owners)) if all(it.isdecimal() and str(int(it)) == it for it in set(owners)) else owners
    features = [name for name in table.cells if name not in (*labels, client, *ignored)]
    return Listing(
        lambda train: _standardised(table, list(map(str, features)), train),
        lambda: _labels(table, targets, reading.task),
        [splits[it] for it in files],
        owners if client or len(set(owners)) > 1 else [],
    )
