"""What a client does to its update before it sends it: privacy, then compression."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from fltom.core.seeds import normal_like
from fltom.simulation.quirks import Quirk


def prepare_(update: Tensor, quirk: Quirk, trained: Sequence[slice], generator: torch.Generator) -> None:
    """Change the update in place. `trained` are the places of the tensors that are not frozen.

    >>> update = torch.tensor([0.1, -3.0, 4.0, 0.0])
    >>> prepare_(update, Quirk(top_k=0.5, bits=3), [slice(0, 4)], torch.Generator())
    >>> update
    tensor([ 0.0000, -2.6667,  4.0000,  0.0000])
    """
    parts = [update[place] for place in trained]
    if quirk.dp_clip:
        update.mul_((quirk.dp_clip / update.norm()).clamp_max(1))
        for part in parts if quirk.dp_noise else ():
            part.add_(normal_like(part, generator), alpha=quirk.dp_clip * (quirk.dp_noise or 0))
    if quirk.top_k:
        kept = update.abs().topk(math.ceil(quirk.top_k * sum(map(len, parts))), sorted=False).indices
        update.copy_(torch.zeros_like(update).index_copy_(0, kept, update[kept]))
    if quirk.bits:
        for part in (part for part in parts if part.any()):
            unit = part.abs().max() / (2 ** (quirk.bits - 1) - 1)
            part.div_(unit).round_().mul_(unit)
