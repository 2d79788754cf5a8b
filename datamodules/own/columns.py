"""A table's columns as a model's inputs."""

import warnings
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from fltom.core.limits import check_memory
from fltom.datamodules.own.listing import Inputs
from fltom.datamodules.own.table import FEW_VALUES, Table

MOST_CATEGORIES = 100  # of a text column; the rarer ones count as none


class _Input(NamedTuple):
    """`values` are its numbers; or, if it has a `code`, it is 1 where they equal that, so categories share them."""

    name: str
    values: np.ndarray
    code: int | None = None


def _inputs_of(table: Table, name: str) -> Iterator[_Input]:
    if (numbers := table.numbers(name)) is not None:
        if numbers.notna().any():
            yield _Input(name, numbers.to_numpy())
            if numbers.isna().any():
                yield _Input(f"{name} is missing", numbers.isna().to_numpy(float))
        return
    cells = table.text(name)
    counts = cells.value_counts()
    if len(counts) > max(FEW_VALUES, len(cells) / 2):
        warnings.warn(f"the text column {name!r} is skipped, as most of its rows differ", stacklevel=1)
        return
    categories = sorted(counts.index[:MOST_CATEGORIES])
    codes = pd.Index(categories).get_indexer(cells).astype(np.int16)
    for code, category in enumerate(categories):
        yield _Input(f"{name}={category}", codes, code)


def standardised(table: Table, names: Sequence[str], train: Tensor) -> Inputs:
    """A missing value becomes the mean. Columns of zeros and ones are only centred, or a rare one would be huge."""
    inputs = [found for name in table.inputs_among(names) for found in _inputs_of(table, name)]
    if not inputs:
        raise ValueError(f"{table.paths[0]} has no column left to learn from")
    shape = len(table.cells), len(inputs)
    work, advice = f"{shape[0]:,} rows of {shape[1]:,} inputs", "leave text columns out with --data.ignore_columns"
    check_memory(work, 2 * 4 * shape[0] * shape[1], torch.device("cpu"), advice)  # the splits are a copy
    matrix, means, spreads = np.empty(shape, np.float32), [], []
    for place, (_, values, code) in enumerate(inputs):
        column = values if code is None else 1.0 * (values == code)
        trained = pd.Series(column[train.numpy()])
        mean = float(trained.mean()) if trained.count() else 0.0
        is_binary = code is not None or np.isin(column[~np.isnan(column)], (0, 1)).all()
        spread = 1.0 if is_binary or not trained.std() > 0 else float(trained.std())
        matrix[:, place] = np.nan_to_num((column - mean) / spread)
        means.append(mean)
        spreads.append(spread)
    about = {"columns": [found.name for found in inputs], "mean": means, "std": spreads}
    return Inputs(torch.from_numpy(matrix), about)
