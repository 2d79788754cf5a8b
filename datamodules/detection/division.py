"""Dividing tiles. Tiles of one image overlap, so they always stay together."""

from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional as F

from fltom.core.seeds import stream
from fltom.datamodules.partition import Split, partition, split_ids

Skew = Literal["class", "scene"]


def split_rows(scenes: Tensor) -> dict[Split, Tensor]:
    """The 5:1:1 split of the scenes, as their tiles' rows."""
    distinct = scenes.unique()
    if len(distinct) < 7:
        raise ValueError(f"the 5:1:1 split needs at least 7 scenes or images, and there are {len(distinct)}")
    return {split: torch.isin(scenes, distinct[own]).nonzero()[:, 0] for split, own in split_ids(len(distinct)).items()}


def set_aside(images: Tensor, count: int, seed: int) -> tuple[Tensor, Tensor]:
    """`count` tiles for the server, from at least 5% of the images; and the tiles of all other images."""
    generator = stream(seed, "proxy")
    distinct, sizes = images.unique(return_counts=True)
    order = torch.randperm(len(distinct), generator=generator)
    taken = max(int((sizes[order].cumsum(0) < count).sum()) + 1, len(distinct) // 20)
    if taken >= len(distinct):
        raise ValueError(f"{count} tiles for data.proxy and data.trusted leave none of {len(images)} for the clients")
    servers = torch.isin(images, distinct[order[:taken]])
    rows = servers.nonzero()[:, 0]
    return rows[torch.randperm(len(rows), generator=generator)[:count]], (~servers).nonzero()[:, 0]


def deal(groups: Tensor, targets: Tensor | None, clients: int, alpha: float, seed: int) -> list[Tensor]:
    """Each client's rows. Whole groups go by Dirichlet(alpha) on their commonest class, or evenly with no targets."""
    distinct, member_of = groups.unique(return_inverse=True)
    if len(distinct) < clients:
        what = "scenes" if targets is None else "images"
        raise ValueError(f"{len(distinct)} training {what} are too few for {clients} clients")
    commonest = torch.zeros_like(distinct)
    if targets is not None:
        classes = targets[..., 0].long()
        counts = torch.zeros(len(classes), int(classes.max()) + 2).scatter_add_(
            1, F.relu(classes + 1), 1.0 * (classes >= 0)
        )
        commonest = counts.new_zeros(len(distinct), counts.shape[1]).index_add_(0, member_of, counts).argmax(1)
    owned = partition(commonest, clients, torch.inf if targets is None else alpha, seed)
    return [torch.isin(member_of, own).nonzero()[:, 0] for own in owned]
