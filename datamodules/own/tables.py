"""A table, or a folder with one for each site, as inputs, labels and clients."""

import warnings
from collections.abc import Sequence
from pathlib import Path

import pandas as pd
from torch import Tensor

from fltom.datamodules.own.columns import standardised
from fltom.datamodules.own.images import read_images
from fltom.datamodules.own.listing import Inputs, Labels, Listing, Reading, listed
from fltom.datamodules.own.named_images import named_images, refuse_unread_images
from fltom.datamodules.own.numbers import as_numbers
from fltom.datamodules.own.sites import owners_and_splits
from fltom.datamodules.own.table import Table
from fltom.tasks.models.classifiers import Shape

_TRUTHS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}


def _target(table: Table, name: str, task: str | None) -> pd.Series:
    """Numbers or text, with NaN where it is missing."""
    numbers = table.numbers(name, strict=task is None)
    if numbers is not None and numbers.notna().any():
        return numbers
    text = table.text(name)
    return text.mask(text == "")


def _labels(table: Table, targets: pd.DataFrame, task: str | None) -> Labels:
    for name, column in targets.items():
        if column.dtype.kind != "f" and (len(targets.columns) > 1 or task == "regression"):
            targets[name] = column.str.lower().map(_TRUTHS).fillna(as_numbers(column, "."))
            if (text := targets[name].isna()).any():
                raise ValueError(f"{table.at(text, str(name))} is not a number")
    numeric = all(dtype.kind == "f" for dtype in targets.dtypes)
    return Labels(targets.to_numpy(float if numeric else str), list(targets.columns))


def _usable_rows(table: Table, labelled: pd.Series, client: str | None, root: Path) -> pd.Series:
    usable = labelled & (table.text(client) != "") if client else labelled
    if not labelled.any():
        raise ValueError(f"no row of {root} has a label")
    if client and 2 * usable.sum() < labelled.sum():
        advice = "name the client in every row, and merge no cells"
        raise ValueError(f"{table.at(labelled & ~usable, client)} is no client, as in most rows: {advice}")
    if not usable.all():
        file, line = (~usable).idxmax()
        place = f"{(~usable).sum():,}, such as line {line} of {table.paths[int(file)]}"
        warnings.warn(f"rows without a label{' or a client' if client else ''} are skipped: {place}", stacklevel=1)
    return usable


def _as_clients(names: list[str]) -> list[str] | list[int]:
    """Whole numbers become numbers, so that client 10 comes after client 9."""
    if all(name.isdecimal() and str(int(name)) == name for name in set(names)):
        return [int(name) for name in names]
    return names


def list_tables(root: Path, paths: Sequence[Path], images: Sequence[Path], shape: Shape, reading: Reading) -> Listing:
    """If a column names the `images` that lie beside the tables, they are the inputs."""
    table = Table(paths, reading)
    labels = [table.find(column, "label_column") for column in listed(reading.label_column)]
    if not labels:
        raise ValueError(f"name what to predict with --data.label_column; the columns are {', '.join(table.cells)}")
    client = None if reading.client_column is None else table.find(reading.client_column, "client_column")
    ignored = [table.find(column, "ignore_columns") for column in listed(reading.ignore_columns)]
    features = [name for name in table.cells if name not in (*labels, client, *ignored)]

    targets = pd.DataFrame({name: _target(table, name, reading.task) for name in labels})
    usable = _usable_rows(table, targets.notna().all(axis=1), client, root)
    table.keep(usable)
    table.refuse_summaries()
    if (pictures := named_images(table, features, images)) is None:
        refuse_unread_images(table, features)

    def inputs(train: Tensor) -> Inputs:
        return read_images(pictures, shape) if pictures else standardised(table, features, train)

    sites, splits = zip(*owners_and_splits(root, paths), strict=True)
    files = table.cells.index.get_level_values(0)
    owners = table.text(client).tolist() if client else [sites[file] for file in files]
    return Listing(
        inputs,
        lambda: _labels(table, targets[usable].copy(), reading.task),
        [splits[file] for file in files],
        _as_clients(owners) if client or len(set(owners)) > 1 else [],
    )
