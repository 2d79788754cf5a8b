"""The JSON files of the LEAF benchmark (Caldas et al. 2018), in which each user is a client."""

import json
import mmap
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from fltom.core.limits import check_memory
from fltom.datamodules.files import with_suffix
from fltom.datamodules.own.arrays import list_arrays
from fltom.datamodules.own.listing import SPLITS, Inputs, Listing, Reading

_SIDE = 28  # of FEMNIST's images, which LEAF stores flat


def _split(path: Path) -> str:
    return SPLITS.get(path.parent.name.lower()) or SPLITS.get(path.stem.lower(), "")


def _is_leaf(path: Path) -> bool:
    if not path.stat().st_size:
        return False
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return content.find(b'"user_data"') >= 0 and content.find(b'"users"') >= 0


def leaf_files(files: Sequence[Path]) -> list[Path]:
    """LEAF leaves copies of the samples in `all_data/` and the like, so the splits' files win where there are any."""
    candidates = with_suffix(files, ".json")
    found = [path for path in candidates if _is_leaf(path)]
    if any(map(_split, found)):
        return [path for path in candidates if _split(path)]  # also one that is damaged, so that it is named
    return found


def _users(path: Path) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """The inputs and the labels of each user who has any."""
    check_memory(f"the users of {path}", 10 * path.stat().st_size, torch.device("cpu"), "use smaller files")
    try:
        content = json.loads(path.read_bytes())
        samples = {str(user): content["user_data"][str(user)] for user in content["users"]}
        users = {user: (np.array(own["x"]), np.array(own["y"])) for user, own in samples.items() if own["x"]}
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise ValueError(
            f"{path} is not LEAF's JSON, with users and each one's x and y in user_data: {error}"
        ) from error
    for user, (inputs, labels) in users.items():
        if inputs.shape[:1] != labels.shape[:1] or labels.dtype.kind not in "biufU":
            raise ValueError(f"{path}: the user {user!r} must have a label in y for each input in x")
    return users


def _as_ids(texts: np.ndarray, root: Path) -> tuple[np.ndarray, np.ndarray]:
    """Each text as the numbers of its characters; and those characters."""
    if texts.ndim != 1 or len(np.unique(np.char.str_len(texts))) > 1 or texts[0].endswith((".jpg", ".png")):
        raise ValueError(f"each x in {root} must be numbers, or text of one length: save others as arrays or images")
    characters, ids = np.unique(texts.view("U1"), return_inverse=True)
    return ids.reshape(len(texts), -1), characters


def list_leaf(root: Path, paths: Sequence[Path], reading: Reading) -> Listing:
    parts = defaultdict(list)
    for path in paths:
        for user, (inputs, labels) in _users(path).items():
            parts["x"].append(inputs.astype(np.float32) if inputs.dtype.kind == "f" else inputs)
            parts["y"].append(labels)
            parts["clients"].append(np.full(len(labels), user))
            parts["splits"].append(np.full(len(labels), _split(path)))
    if len({inputs.shape[1:] for inputs in parts["x"]}) != 1:
        raise ValueError(f"{root} must hold inputs, all of one shape")
    arrays = {name: np.concatenate(pieces) for name, pieces in parts.items()}
    splits, inputs, about = arrays.pop("splits"), arrays["x"], {}
    if inputs.dtype.kind == "U":
        arrays["x"], characters = _as_ids(inputs, root)
        reading, about = replace(reading, inputs="raw"), {"characters": characters.tolist()}
    elif inputs.shape[1:] == (_SIDE**2,) and reading.inputs == "auto" and 0 <= inputs.min() <= inputs.max() <= 1:
        arrays["x"] = inputs.reshape(-1, _SIDE, _SIDE)
    listing = list_arrays(arrays, root, reading)

    def described(train: torch.Tensor) -> Inputs:
        found = listing.inputs(train)
        return found._replace(about=found.about | about)

    return listing._replace(inputs=described, splits=splits.tolist(), task=reading.task or "classification")
