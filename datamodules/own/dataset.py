"""A folder or an `.npz` file as a classification task, with its splits and, if it has them, its clients."""

import hashlib
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from fltom.core.seeds import stream
from fltom.datamodules.own.arrays import list_arrays, read_inputs
from fltom.datamodules.own.folders import images_under, list_folder, read_images
from fltom.datamodules.partition import Split, split_ids
from fltom.tasks.models.classifiers import Shape
from fltom.tasks.samples import Samples


def _exists(path: Path, flag: str) -> Path:
    if not path.exists():
        raise FileNotFoundError(f"there is no {path}: point {flag} at a folder of images, or at an .npz file")
    return path


def _numbered(names: Any) -> tuple[list[Any], Tensor]:
    distinct = sorted(set(names) - {None})
    numbers = {name: number for number, name in enumerate(distinct)}
    return distinct, torch.tensor([numbers.get(name, -1) for name in names], dtype=torch.int64)


class OwnData:
    """Making one lists the samples; `splits` reads them.

    Attributes:
        owners: Each sample's client, by position in `clients`; empty if there are none.
        anchors: One training sample of each client, which goes to no other use.
    """

    def __init__(self, root: Path, shape: Shape) -> None:
        self._listing = list_folder(root, shape) if _exists(root, "--data.root").is_dir() else list_arrays(root)
        self.classes, self._targets = _numbered(self._listing.labels)
        self.clients, self.owners = _numbered(self._listing.owners)
        if len(self.classes) < 2:
            raise ValueError(f"{root} must hold at least two classes, and it holds {self.classes}")
        held_out = next((name for name in ("test", "val") if name in self._listing.splits), None)
        tested = torch.tensor([name == held_out for name in self._listing.splits])
        firsts = [((self.owners == it) & ~tested).nonzero()[:1, 0] for it in range(len(self.clients))]
        if idle := [client for client, first in zip(self.clients, firsts, strict=True) if not len(first)]:
            raise ValueError(f"the client {idle[0]!r} has test samples only")
        self.anchors = torch.cat([torch.empty(0, dtype=torch.int64), *firsts])
        rest = (~tested).index_fill(0, self.anchors, False).nonzero()[:, 0]
        if len(rest) < 7:
            raise ValueError(f"{root} holds {len(tested)} samples, which is too few for the 5:1:1 split")
        self._rows = rows = {split: rest[own] for split, own in split_ids(len(rest)).items()}
        rows["train"] = torch.cat([self.anchors, rows["train"], *([rows["test"]] if held_out else [])])
        rows["test"] = tested.nonzero()[:, 0] if held_out else rows["test"]
        self._scaling: dict[str, Tensor] = {}

    @cached_property
    def splits(self) -> dict[Split, Samples]:
        inputs = self._listing.inputs()
        if inputs.ndim == 2:
            std, mean = torch.std_mean(inputs[self._rows["train"]], 0)
            self._scaling = {"mean": mean, "std": torch.where(std > 0, std, 1)}
        whole = Samples(self.scaled(inputs), self._targets, torch.arange(len(inputs)))
        return {split: whole[rows] for split, rows in self._rows.items()}

    def scaled(self, inputs: Tensor) -> Tensor:
        """A table's columns are standardised as the training split's."""
        return (inputs - self._scaling["mean"]) / self._scaling["std"] if self._scaling else inputs

    def description(self) -> dict[str, Any]:
        """What it takes to read a run's numbers and to use its model."""
        shape = list(self.splits["train"].inputs.shape[1:])
        scaling = {name: values.tolist() for name, values in self._scaling.items()}
        return {"classes": self.classes, "clients": self.clients, "shape": shape, **scaling}


def read_foreign_proxy(root: Path, shape: Shape, count: int, seed: int) -> Tensor:
    """Up to `count` unlabelled inputs, from images anywhere under a folder or from an `.npz` file."""
    if _exists(root, "--data.proxy_root").is_dir():
        if len(shape) != 3 or shape[0] not in (1, 3):
            raise ValueError(f"{root} holds images, and the data has the shape {shape}: give an .npz file")
        paths = images_under(root)
        return read_images([paths[at] for at in torch.randperm(len(paths), generator=stream(seed))[:count]], shape)
    inputs = read_inputs(root)
    if inputs.shape[1:] != shape:
        raise ValueError(f"the inputs of {root} have the shape {tuple(inputs.shape[1:])}, and the data's have {shape}")
    return inputs[torch.randperm(len(inputs), generator=stream(seed))[:count]]


def digest(root: Path) -> str:
    """Of the names and contents of the images under a folder, or of one file."""
    found = hashlib.sha256()
    for path in images_under(root) if _exists(root, "--data.root").is_dir() else [root]:
        found.update(bytes(path.relative_to(root)) + hashlib.sha256(path.read_bytes()).digest())
    return found.hexdigest()
