"""What every reader is asked, and what it returns."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from torch import Tensor

TaskName = Literal["classification", "multi-label", "regression", "tokens", "segmentation"]
Column = int | str

SPLITS = {"train": "train", "training": "train", "test": "test", "testing": "test"}
SPLITS |= dict.fromkeys(("val", "valid", "validation"), "val")


def owner_and_split(root: Path, path: Path) -> tuple[str, str]:
    """What a file's place under the root says; either may be empty.

    >>> [owner_and_split(Path(), Path(it)) for it in ("train/a.csv", "a/Test.csv", "a_val.csv", "st.gallen.csv")]
    [('a', 'train'), ('a', 'test'), ('a', 'val'), ('st.gallen', '')]
    """
    parts = path.relative_to(root).with_suffix("").parts if path != root else ()
    words = "|".join(SPLITS)
    pieces = [it for part in parts for it in re.split(rf"(?i)^({words})[_ .-]|[_ .-]({words})$", part) if it]
    split = next((SPLITS[it.lower()] for it in pieces if it.lower() in SPLITS), "")
    return "/".join(it for it in pieces if it.lower() not in SPLITS), split


@dataclass(frozen=True, kw_only=True)
class Reading:
    """The options of `FederatedData` that say how the user's files are read."""

    task: TaskName | None = None
    inputs: Literal["auto", "raw"] = "auto"
    label_column: Column | list[Column] | None = None
    label_threshold: float | None = None
    client_column: Column | None = None
    ignore_columns: Column | list[Column] | None = None
    sequence_length: int | None = None
    min_samples: int | None = None

    def allow(self, what: object, *names: str) -> None:
        """Refuse every option but these, since it would have no effect on `what`."""
        if given := [it.name for it in fields(self) if it.name not in names and getattr(self, it.name) != it.default]:
            raise ValueError(f"data.{given[0]} would have no effect on {what}")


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
