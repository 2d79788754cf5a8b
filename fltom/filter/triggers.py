"""The check for a trigger in a client's images, which no clean probe can show.

The update of a network's first convolution is a sum of patches of the images that it trained on. Photographs have
little of the finest patterns, so a chequered or noisy trigger stands out there by orders of magnitude.
"""

import math
from collections.abc import Sequence
from functools import cache, reduce

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fltom.core.intention import Evidence
from fltom.core.layout import Layout
from fltom.filter.wording import worded

EXCESS = 30  # times the cohort's energy in one pattern; label skew alone has given up to 10
FEWEST = 4  # clients, for a median to mean something
WIDEST = 16  # kernel


def first_convolution(model: nn.Module, layout: Layout) -> tuple[slice, torch.Size] | None:
    """Where the kernels that read grey or colour pixels lie among the flat parameters, if they do, and their shape."""
    layers = (it for it in model.named_modules() if isinstance(it[1], nn.Conv2d))
    prefix, layer = next(layers, ("", None))
    name = f"{prefix}.weight".lstrip(".")
    if layer is None or name not in layout.parameter_names or layer.groups > 1 or layer.in_channels not in (1, 3):
        return None
    fits = 1 < min(layer.kernel_size) <= max(layer.kernel_size) <= WIDEST
    return (layout.places()[name], layout.shapes[name]) if fits else None


@cache
def _patterns(sides: tuple[int, ...]) -> Tensor:
    """The cosine transform's basis over colours, rows and columns."""
    waves = [torch.cos(math.pi / side * torch.arange(side)[:, None] * (torch.arange(side) + 0.5)) for side in sides]
    return F.normalize(reduce(torch.kron, waves).double())


def triggered(kernels: Tensor, cohort: Sequence[int]) -> dict[int, Evidence]:
    """Those of these rows of `Measures.kernels` that learned from a pattern which the others' images lack."""
    if not kernels.numel() or len(cohort) < FEWEST:
        return {}
    energy = (kernels[list(cohort)].double().flatten(2) @ _patterns(tuple(kernels.shape[2:])).T).square().sum(1)
    energy = energy + 1e-7 * energy.amax(1, keepdim=True)  # less is rounding, as is the colour of grey images
    usual = energy.median(0).values
    excess = (energy / usual).log()
    # The strongest patterns say how long the update is.
    excess = excess.amax(1) - excess[:, usual.topk(len(usual) // 4).indices].mean(1)
    excess = excess.exp().nan_to_num(0)
    found = zip(cohort, excess.tolist(), strict=True)
    return {row: worded("trigger", own, float(excess.median())) for row, own in found if own > EXCESS}
