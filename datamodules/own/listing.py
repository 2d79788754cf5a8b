"""What every reader is asked, and what it returns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from typing import Any, Literal, NamedTuple

import numpy as np
from torch import Tensor

TaskName = Literal["classification", "multi-label", "regression", "tokens", "segmentation"]
Column = int | str
Mark = Literal[".", ","]

FEWEST_SAMPLES = 7  # for the 5:1:1 split
SPLITS = {"train": "train", "training": "train", "test": "test", "testing": "test"}
SPLITS |= dict.fromkeys(("val", "valid", "validation"), "val")


@dataclass(frozen=True, kw_only=True)
class Reading:
    """The options of `FederatedData` that say how the user's files are read."""

    task: TaskName | None = None
    inputs: Literal["auto", "raw"] = "auto"
    label_column: Column | list[Column] | None = None
    label_threshold: float | None = None
    client_column: Column | None = None
    ignore_columns: Column | list[Column] | None = None
    header: bool | None = None
    encoding: str | None = None
    separator: str | None = None
    decimal: Mark | None = None
    sheet: int | str | None = None
    sequence_length: int | None = None
    min_samples: int | None = None

    def __post_init__(self) -> None:
        if self.separator not in (None, "tab") and len(self.separator or "") != 1:
            raise ValueError(f"data.separator is one character, or tab, and not {self.separator!r}")
        try:
            "".encode(self.encoding or "utf-8")
        except LookupError as error:
            raise ValueError(f"data.encoding is a name such as cp1250 or gbk, and not {self.encoding!r}") from error

    @property
    def first_label(self) -> Column | None:
        """The column by which a table's header and a workbook's sheet are found."""
        return next(iter(listed(self.label_column)), None)

    def allow(self, what: object, *names: str) -> None:
        """Refuse every option but these, since it would have no effect on `what`."""
        if given := [
            option.name
            for option in fields(self)
            if option.name not in names and getattr(self, option.name) != option.default
        ]:
            raise ValueError(f"data.{given[0]} would have no effect on {what}")


def listed(columns: Column | list[Column] | None) -> list[Column]:
    if columns is None:
        return []
    return columns if isinstance(columns, list) else [columns]


class Inputs(NamedTuple):
    """`about` is what it takes to prepare further inputs in the same way."""

    values: Tensor
    about: dict[str, Any]


class Labels(NamedTuple):
    """A row for each sample, as the user gave it; and the names of its columns, or of the classes that it numbers."""

    values: np.ndarray
    names: Sequence[Any] = ()


class Listing(NamedTuple):
    """Each sample's split and client, as the user named them; and how to read the rest.

    Attributes:
        inputs: Its argument are the rows of the training split, by which a table is standardised.
        splits: `train`, `val`, `test`, or empty.
        owners: Empty if the data is not divided among clients.
        task: The one that the kind of file settles, if any.
    """

    inputs: Callable[[Tensor], Inputs]
    labels: Callable[[], Labels]
    splits: Sequence[str]
    owners: Sequence[str] | Sequence[int]
    task: TaskName | None = None
