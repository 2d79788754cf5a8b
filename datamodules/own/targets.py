"""From the labels that the user gave to a task and its targets."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from fltom.datamodules.own.listing import Inputs, Labels, TaskName
from fltom.tasks.base import UNLABELLED, Task
from fltom.tasks.classification import Classification
from fltom.tasks.multi_label import MultiLabel
from fltom.tasks.regression import Regression
from fltom.tasks.segmentation import Segmentation
from fltom.tasks.tokens import Tokens

MANY = 20  # different values; more look like a quantity, unless they count from 0 or 1
MOST_TOKENS = 10_000_000


class Targets(NamedTuple):
    """`about` holds `classes`, the names of the model's outputs, and whatever else it takes to read those."""

    task: Task
    values: Tensor
    about: dict[str, Any]


def as_names(values: np.ndarray) -> list[Any] | None:
    """Whole numbers or text; None if they are neither."""
    if values.dtype.kind == "f" and not (np.isfinite(values) & (values == values.round())).all():
        return None
    kind = values.dtype.kind
    return (np.char.decode(values) if kind == "S" else values.astype(str if kind == "U" else int)).tolist()


def numbered(names: Any) -> tuple[list[Any], Tensor]:
    distinct = sorted(set(names) - {None})
    numbers = {name: number for number, name in enumerate(distinct)}
    return distinct, torch.tensor([numbers.get(name, -1) for name in names], dtype=torch.int64)


def _classes(values: np.ndarray, root: Path, *, named: bool) -> tuple[list[Any], Tensor]:
    if values.shape[1] > 1:
        if values.dtype.kind not in "biuf" or not (np.allclose(values.sum(1), 1, atol=0.02) and values.min() >= 0):
            binary, whole = np.isin(values, (0, 1)).all(), as_names(values.ravel()) is not None
            task = "multi-label" if binary else "tokens or regression" if whole else "regression"
            raise ValueError(
                f"the labels of {root} have {values.shape[1]} columns, and are not one-hot: give --data.task {task}"
            )
        values = values.argmax(1)
    if (names := as_names(values.ravel())) is None:
        raise ValueError(
            f"the labels of {root} are not whole numbers or text: for a quantity, give --data.task regression"
        )
    classes, numbers = numbered(names)
    if len(classes) < 2:
        raise ValueError(f"{root} must hold at least two classes, and it holds {classes}")
    scattered = isinstance(classes[0], int) and classes[-1] > len(classes)
    if not named and scattered and len(classes) > MANY:
        raise ValueError(
            f"the {len(names):,} labels of {root} take {len(classes):,} values, as a quantity does: "
            "give --data.task regression, or --data.task classification if they are classes"
        )
    return classes, numbers


def _numbers(values: np.ndarray, root: Path, task: str) -> Tensor:
    if values.dtype.kind not in "biuf" or not np.isfinite(values).all():
        raise ValueError(f"for {task}, the labels of {root} must be finite numbers")
    return torch.from_numpy(values.astype(np.float64))


def _by_position(labels: Labels, root: Path, task: str, sides: tuple[int, ...], least: int) -> tuple[list[Any], Tensor]:
    """A class for each token or pixel. Its number is its place among the model's outputs; below 0 it is unlabelled."""
    values = _numbers(labels.values, root, task)
    values = values.reshape(-1, *sides) if values.squeeze().shape[1:] == sides else values
    if values.shape[1:] != sides or not values.equal(values.round()):
        raise ValueError(f"for {task}, {root} must hold whole numbers in the shape {sides} for each input")
    if values.max() >= MOST_TOKENS:
        raise ValueError(f"for {task}, the labels of {root} number the classes, and must be below {MOST_TOKENS:,}")
    classes = list(labels.names) or list(range(max(least, int(values.max()) + 1)))
    if len(classes) < 2:
        raise ValueError(f"{root} must hold at least two classes, and it holds {classes}")
    return classes, values.long().masked_fill(values < 0, UNLABELLED)


def read_targets(name: TaskName | None, labels: Labels, inputs: Inputs, train: Tensor, root: Path) -> Targets:
    shape, vocabulary = tuple(inputs.values.shape[1:]), inputs.about.get("vocabulary", 0)
    if name == "tokens":
        # A language model's last token may be one that no input holds, and the other way round.
        shifted = (
            vocabulary
            and labels.values.ndim == 2
            and np.array_equal(labels.values[:, :-1], inputs.values[:, 1:].numpy())
        )
        classes, values = _by_position(labels, root, name, shape[:1], vocabulary if shifted else 0)
        return Targets(
            Tokens(shape, len(classes), len(classes) if shifted else vocabulary), values, {"classes": classes}
        )
    if name == "segmentation":
        if len(shape) != 3:
            raise ValueError(f"segmentation is for images, and the inputs of {root} have the shape {shape}")
        classes, values = _by_position(labels, root, name, shape[1:], 0)
        return Targets(Segmentation(shape, len(classes)), values, {"classes": classes})
    rows = labels.values.reshape(len(labels.values), -1)
    if name in (None, "classification"):
        classes, values = _classes(rows, root, named=name is not None)
        return Targets(Classification(shape, len(classes), vocabulary), values, {"classes": classes})
    values, names = _numbers(rows, root, str(name)), list(labels.names) or list(range(rows.shape[1]))
    if name == "multi-label":
        if len(names) < 2 or not np.isin(rows, (0, 1)).all():
            raise ValueError(f"for multi-label, the labels of {root} must be two or more columns of zeros and ones")
        return Targets(MultiLabel(shape, len(names), vocabulary), values.float(), {"classes": names})
    std, mean = torch.std_mean(values[train], 0)
    if not (std > 0).all():
        raise ValueError(f"the target {names[int(std.argmin())]!r} of {root} is the same in every training sample")
    about = {"classes": names, "target_mean": mean.tolist(), "target_std": std.tolist()}
    return Targets(Regression(shape, std.float(), vocabulary), ((values - mean) / std).float(), about)
