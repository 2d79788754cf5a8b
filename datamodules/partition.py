"""Dividing a data set: into its three splits, and among clients."""

import math
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from fltom.core.seeds import derive
from fltom.datamodules.sources import SOURCES
from fltom.tasks.samples import Samples

Split = Literal["train", "test", "pretrain"]


def split_ids(count: int) -> dict[Split, np.ndarray]:
    """The paper's 5:1:1 split. No seed changes it, so no run's images are ever another's pre-training images."""
    order = np.random.RandomState(511).permutation(count)  # NumPy never changes this generator's stream
    seventh = count // 7
    return {"test": order[:seventh], "pretrain": order[seventh : 2 * seventh], "train": order[2 * seventh :]}


def official_ids(count: int, test: int) -> dict[Split, np.ndarray]:
    """The makers' split, in which the last `test` samples are the test set. It leaves none for pre-training."""
    ids = np.arange(count)
    return {"train": ids[:-test], "test": ids[-test:]}


def load_splits(dataset: str, root: Path, *splits: Split, official: bool = False) -> list[Samples]:
    source = SOURCES[dataset]
    images, labels = source.load(root)
    ids = official_ids(len(labels), source.official_test) if official else split_ids(len(labels))
    return [
        Samples(
            torch.from_numpy(images[ids[split]])
            .to(torch.float32, memory_format=torch.channels_last)
            .div_(source.white),
            torch.from_numpy(labels[ids[split]]).long(),
            torch.from_numpy(ids[split]),
        )
        for split in splits
    ]


def only(samples: Samples, labels: list[int]) -> Samples:
    """Those with these labels, which are numbered anew in that order."""
    rows, targets = (samples.targets[:, None] == torch.tensor(labels)).nonzero(as_tuple=True)
    return Samples(samples.inputs[rows], targets, samples.ids[rows])


def partition(labels: Tensor, clients: int, alpha: float, seed: int, sizes: np.ndarray | None = None) -> list[Tensor]:
    """Disjoint, non-empty sets of positions.

    Args:
        alpha: Each class is shared out by Dirichlet(alpha); evenly if it is inf. At 0, the sorted samples are cut up.
        sizes: What each client's share is multiplied by.
    """
    if len(labels) < clients:
        raise ValueError(f"{len(labels)} training samples are too few for {clients} clients")
    random = np.random.default_rng(derive(seed, "partition"))
    if sizes is None and math.isinf(alpha):
        owners = random.permutation(len(labels)) % clients
    elif sizes is None and not alpha:
        return list(labels.argsort(stable=True).tensor_split(clients))
    elif sizes is not None and (math.isinf(alpha) or not alpha):
        order = random.permutation(len(labels)) if alpha else np.argsort(labels.numpy(), kind="stable")
        owners = np.searchsorted(sizes.cumsum() / sizes.sum() * len(labels), np.argsort(order) + 0.5)
    else:
        owners = np.empty(len(labels), dtype=np.int64)
        for label in labels.unique():
            members = random.permutation(np.flatnonzero((labels == label).numpy()))
            shares = random.dirichlet(np.full(clients, alpha))
            shares = shares if sizes is None else shares * sizes / (shares @ sizes)
            owners[members] = np.repeat(np.arange(clients), random.multinomial(len(members), shares))
    for empty in np.setdiff1d(np.arange(clients), owners):
        owners[np.argmax(owners == np.bincount(owners).argmax())] = empty  # one sample of the largest client
    return [torch.from_numpy(np.flatnonzero(owners == client)) for client in range(clients)]
