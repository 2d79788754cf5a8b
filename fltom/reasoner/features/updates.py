"""Features of one round's updates."""

import torch
from torch import Tensor

from fltom.reasoner.features.observation import Observation, to_others, unexplained, unit


def weight_features(seen: Observation) -> list[Tensor]:
    """The first is the log of the relative length."""
    sample = unit(seen.shared.double()).float()
    centred = sample - sample.mean(0)
    spread = centred.square().mean(0).sqrt()
    standard = centred / (spread + 0.1 * spread.mean() + 1e-12)
    directions, signs, sizes = unit(standard), sample.sign(), sample.abs()
    large = sizes > sizes.mean(1, keepdim=True)
    with_majority = (signs * (signs.sum(0) - signs).sign() * large).sum(1) / large.sum(1).clamp_min(1)
    return [
        seen.lengths.log(),
        (50 * seen.towards_model).asinh() / 2,
        2 * to_others(sample),
        2 * with_majority,
        2 * (directions @ directions.T).fill_diagonal_(0).amax(1),
        (standard.square().mean(1) + 0.01).log(),
        (sizes.sum(1) / sample.shape[1] ** 0.5 + 0.01).log(),
    ]


def distance_features(seen: Observation) -> list[Tensor]:
    """Is an update a mix of the others, how far is it from their middle, how sparse, and how far did buffers move?"""
    sample = unit(seen.shared.double()).float()
    scaled = sample * (seen.lengths / seen.lengths.median()).clamp(1e-4, 1e4).float()[:, None]
    middle = (scaled / scaled.norm(dim=1, keepdim=True).clamp_min(1)).mean(0)
    buffers = (seen.buffers / seen.buffers.median(0).values).nan_to_num(1).clamp(0.01, 100).log()
    return [
        unexplained(sample @ sample.T) / 2,
        ((scaled - middle).norm(dim=1) + 0.01).log(),
        2 * (sample == 0).float().mean(1),
        *torch.unbind(buffers, 1),
    ]
