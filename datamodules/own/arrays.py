"""Images or a table in an `.npz` file."""

import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fltom.core.limits import check_memory
from fltom.datamodules.own.listing import Listing

_INPUTS = ("x", "images", "inputs", "data", "features", "arr_0")
_LABELS = ("y", "labels", "targets", "target", "label", "arr_1")
_OWNERS = ("clients", "client")


def _arrays(path: Path) -> dict[str, np.ndarray]:
    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
        check_memory(f"the arrays of {path}", 2 * size, torch.device("cpu"), "use fewer samples")
        with np.load(path, allow_pickle=False) as file:
            known = [it for it in file if set(it.lower().split("_")) & {*_INPUTS, *_LABELS, *_OWNERS, "arr"}]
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


def _as_inputs(values: np.ndarray, path: Path) -> Tensor:
    if values.ndim not in (2, 3, 4) or values.dtype.kind not in "biuf" or not values.size:
        raise ValueError(f"{path}: the inputs must be numbers in 2 to 4 dimensions, not {values.dtype} {values.shape}")
    check_memory(f"the inputs of {path}", 8 * values.size, torch.device("cpu"), "use fewer samples")
    inputs = torch.from_numpy(values.astype(np.float32))
    if len(broken := (~inputs.flatten(1).isfinite().all(1)).nonzero()):
        raise ValueError(f"{path}: input {int(broken[0])}, counted from 0, holds a value that is not finite")
    if inputs.ndim == 2:
        return inputs
    inputs = inputs[:, None] if inputs.ndim == 3 else inputs.movedim(-1, 1) if inputs.shape[-1] <= 4 else inputs
    if inputs.min() >= 0 and inputs.max() > 1:
        inputs /= 255 if inputs.max() <= 255 else 65535
    return inputs.contiguous(memory_format=torch.channels_last)


def read_inputs(path: Path) -> Tensor:
    arrays = _arrays(path)
    if (values := _find(arrays, _INPUTS, "")) is None:
        raise ValueError(f"{path} must hold an array named {', '.join(_INPUTS)}")
    return _as_inputs(values, path)


def _as_names(values: np.ndarray, path: Path) -> list[Any]:
    values = (
        values.argmax(1) if values.ndim == 2 and values.shape[1] > 1 else values.reshape(-1)
    )  # one-hot, or a column
    if values.dtype.kind == "f" and not (np.isfinite(values) & (values == values.round())).all():
        raise ValueError(f"{path}: labels and clients must be whole numbers or text")
    return (
        np.char.decode(values) if values.dtype.kind == "S" else values.astype(int if values.dtype.kind != "U" else str)
    ).tolist()


def list_arrays(path: Path) -> Listing:
    arrays, parts, labels, splits = _arrays(path), [], [], []
    owners: list[Any] = []
    for split in ("", "train", "val", "test"):
        values, names, clients = (_find(arrays, keys, split) for keys in (_INPUTS, _LABELS, _OWNERS))
        if values is None or names is None:
            continue
        if values.shape[:1] != names.shape[:1] or (clients is not None and clients.shape != values.shape[:1]):
            raise ValueError(f"{path} must hold a label, and any client, for each of its {len(values):,} inputs")
        parts.append(values)
        labels += _as_names(names, path)
        splits += [split] * len(values)
        owners += [None] * len(values) if clients is None else _as_names(clients, path)
    if not parts:
        raise ValueError(f"{path} must hold the arrays x and y, or images and labels, or x_train and y_train")
    return Listing(
        lambda: _as_inputs(np.concatenate(parts), path), labels, splits, owners if set(owners) != {None} else []
    )
