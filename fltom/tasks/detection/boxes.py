"""A detector's targets: `(images, slots, 5)`. A slot is a class, then left, top, right and bottom in pixels."""

import torch
from torch import Tensor

EMPTY = -1  # the class of a slot that holds nothing
IGNORED = -2  # the class of a region that is neither object nor background


def real(targets: Tensor) -> Tensor:
    return targets[..., 0] >= 0


def with_classes(targets: Tensor, classes: Tensor) -> Tensor:
    return torch.cat([classes[..., None].to(targets), targets[..., 1:]], -1)


def covered(points: Tensor, targets: Tensor, slots: Tensor) -> Tensor:
    """`(images, points)`: whether each point (x, y) lies in one of the marked slots' boxes."""
    corners = targets[:, :, None, 1:]
    inside = ((points >= corners[..., :2]) & (points <= corners[..., 2:])).all(-1)
    return (inside & slots[..., None]).any(1)
