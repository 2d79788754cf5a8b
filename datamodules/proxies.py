"""A proxy that does not come from the federation's own data."""

from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional as F

from fltom.core.seeds import stream
from fltom.datamodules.own.arrays import read_inputs
from fltom.datamodules.own.formats import existing
from fltom.datamodules.own.images import images_under, read_images
from fltom.datamodules.partition import load_splits
from fltom.tasks.models.classifiers import Shape


def borrowed_proxy(dataset: str, root: Path, shape: Shape, count: int, seed: int) -> Tensor:
    """Images of another built-in data set, brought to the shape."""
    (other,) = load_splits(dataset, root, "train")
    chosen = other.inputs[torch.randperm(len(other), generator=stream(seed, "proxy"))[:count]]
    grey = chosen if chosen.shape[1] == shape[0] else chosen.mean(1, keepdim=True)
    return F.interpolate(grey, shape[1:], mode="area").expand(-1, *shape)


def read_foreign_proxy(root: Path, shape: Shape, count: int, seed: int, *, raw: bool = False) -> Tensor:
    """Up to `count` unlabelled inputs, from images anywhere under a folder or from an `.npz` file."""
    if existing(root, "--data.proxy_root").is_dir():
        if len(shape) != 3 or shape[0] not in (1, 3):
            raise ValueError(f"{root} holds images, and the data has the shape {shape}: give an .npz file")
        paths = images_under(root)
        drawn = torch.randperm(len(paths), generator=stream(seed))[:count]
        return read_images([paths[at] for at in drawn], shape).values
    inputs = read_inputs(root, raw=raw)
    if inputs.shape[1:] != shape:
        raise ValueError(f"the inputs of {root} have the shape {tuple(inputs.shape[1:])}, and the data's have {shape}")
    return inputs[torch.randperm(len(inputs), generator=stream(seed))[:count]]
