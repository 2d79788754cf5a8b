"""Images, a table or sequences in an `.npz` file."""

import warnings
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fltom.core.limits import check_memory
from fltom.datamodules.depth import black_and_white
from fltom.datamodules.own.listing import Inputs, Labels, Listing, Reading
from fltom.datamodules.own.masks import numbered_masks
from fltom.datamodules.own.targets import MOST_TOKENS, as_names

_INPUTS = ("x", "images", "inputs", "data", "features", "arr_0")
_LABELS = ("y", "labels", "targets", "target", "label", "masks", "arr_1")
_OWNERS = ("clients", "client")


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
        check_memory(f"the arrays of {path}", 2 * size, torch.device("cpu"), "use fewer samples")
        with np.load(path, allow_pickle=False) as file:
            known = [key for key in file if set(key.lower().split("_")) & {*_INPUTS, *_LABELS, *_OWNERS, "arr"}]
            return {name.lower(): _array(file, name, path) for name in known}
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise ValueError(f"{path} is cut off, or is not an .npz file: {error}") from error


def _array(file: np.lib.npyio.NpzFile, name: str, path: Path) -> np.ndarray:
    try:
        return file[name]
    except ValueError as error:
        raise ValueError(f"{path}: {name} must be a plain array, since nothing is unpickled ({error})") from error


def _find(arrays: dict[str, np.ndarray], names: tuple[str, ...], split: str) -> np.ndarray | None:
    spellings = (key.strip("_") for name in names for key in (f"{name}_{split}", f"{split}_{name}"))
    return next((arrays[key] for key in spellings if key in arrays), None)


def _as_inputs(values: np.ndarray, path: Path, *, raw: bool) -> Inputs:
    if values.ndim not in (2, 3, 4) or values.dtype.kind not in "biuf" or not values.size:
        raise ValueError(f"{path}: the inputs must be numbers in 2 to 4 dimensions, not {values.dtype} {values.shape}")
    check_memory(f"the inputs of {path}", 8 * values.size, torch.device("cpu"), "use fewer samples")
    if raw and values.ndim == 2 and values.dtype.kind in "iu":
        if not 0 <= values.min() <= values.max() < MOST_TOKENS:
            raise ValueError(
                f"{path}: raw whole numbers are token ids, from 0 to {MOST_TOKENS:,}; save others as floats"
            )
        return Inputs(torch.from_numpy(values.astype(np.int64)), {"vocabulary": int(values.max()) + 1})
    inputs = torch.from_numpy(values.astype(np.float32))
    if len(broken := (~inputs.flatten(1).isfinite().all(1)).nonzero()):
        raise ValueError(f"{path}: input {int(broken[0])}, counted from 0, holds a value that is not finite")
    if raw or inputs.ndim == 2:
        return Inputs(inputs, {})
    inputs = inputs[:, None] if inputs.ndim == 3 else inputs.movedim(-1, 1) if inputs.shape[-1] <= 4 else inputs
    white = black_and_white(0, float(inputs.max()))[1] if inputs.min() >= 0 else 1
    inputs /= white
    return Inputs(
        inputs.contiguous(memory_format=torch.channels_last), {"black": 0, "white": white} if white > 255 else {}
    )


def read_inputs(path: Path, *, raw: bool) -> Tensor:
    arrays = read_arrays(path)
    if (values := _find(arrays, _INPUTS, "")) is None:
        raise ValueError(f"{path} must hold an array named {', '.join(_INPUTS)}")
    return _as_inputs(values, path, raw=raw).values


def _refuse_unread(unread: dict[str, np.ndarray], parts: list[np.ndarray], path: Path) -> None:
    """Samples or clients under a name that is not read would be lost. Names of classes and the like are no loss."""
    counts = {sum(map(len, parts)), *map(len, parts)}
    for name, values in unread.items():
        words = set(name.split("_"))
        has_clients = words & set(_OWNERS) and values.ndim == 1 and len(values) in counts
        has_samples = words & set(_INPUTS) and values.ndim > 1 and values.shape[1:] == parts[0].shape[1:]
        is_unlabelled_test = "test" in words  # a test set is often published without its labels
        if (has_clients or has_samples) and not is_unlabelled_test:
            raise ValueError(f"{path}: {name} belongs to no split; name arrays as x_val, y_val and clients_val are")
    if unread:
        warnings.warn(f"{path}: {', '.join(unread)} belong to no split, and are not read", stacklevel=1)


def list_arrays(arrays: dict[str, np.ndarray], path: Path, reading: Reading) -> Listing:
    parts, labels, splits = [], [], []
    owners: list[Any] = []
    read: set[int] = set()
    for split in ("", "train", "val", "test"):
        values, names, clients = (_find(arrays, keys, split) for keys in (_INPUTS, _LABELS, _OWNERS))
        given = values, names, clients
        if reading.task == "tokens" and names is None and values is not None and values.ndim == 2:
            values, names = values[:, :-1], values[:, 1:]  # a language model
        if values is None or names is None:
            continue
        if values.shape[:1] != names.shape[:1] or (clients is not None and clients.shape != values.shape[:1]):
            raise ValueError(f"{path} must hold a label, and any client, for each of its {len(values):,} inputs")
        if (own := [None] * len(values) if clients is None else as_names(clients)) is None:
            raise ValueError(f"{path}: the clients must be whole numbers or text")
        read.update(map(id, given))
        parts.append(values)
        labels.append(names)
        splits += [split] * len(values)
        owners += own
    if not parts:
        raise ValueError(f"{path} must hold the arrays x and y, or images and labels, or x_train and y_train")
    _refuse_unread({name: values for name, values in arrays.items() if id(values) not in read}, parts, path)
    masks = reading.task in (None, "segmentation") and sum(side > 1 for side in labels[0].shape[1:]) > 1

    def inputs(train: Tensor) -> Inputs:
        raw = reading.inputs == "raw" or reading.task == "tokens"
        found = _as_inputs(np.concatenate(parts), path, raw=raw)
        if raw or found.values.ndim > 2:
            return found
        std, mean = torch.std_mean(found.values[train], 0)
        std = torch.where(std > 0, std, 1)
        return Inputs((found.values - mean) / std, {"mean": mean.tolist(), "std": std.tolist()})

    def targets() -> Labels:
        joined = np.concatenate([column[:, 0] if column.shape[1:] == (1,) else column for column in labels])
        return numbered_masks(1 * joined, path) if masks and joined.dtype.kind in "biuf" else Labels(joined)

    return Listing(inputs, targets, splits, owners if set(owners) != {None} else [], "segmentation" if masks else None)
