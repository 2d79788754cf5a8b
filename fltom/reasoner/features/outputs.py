"""Features of how each model's answers differ from the broadcast model's."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from fltom.reasoner.features.observation import Observation, others_max, to_others, unexplained, unit


def _outcome(before: Tensor, logits: Tensor) -> list[Tensor]:
    """What these logits lose, if the broadcast model's probabilities are taken as true."""
    probabilities, (top, answers) = before.exp(), logits.max(1)
    after = logits - top[:, None]
    after = (after - after.exp().sum(1, keepdim=True).log()).clamp_min(-30)
    lost = probabilities.amax(0) - probabilities.gather(0, answers)
    entropy = (probabilities * before).sum(0) - (after.exp() * after).sum(1)
    return [
        (20 * lost.mean(1)).asinh(),
        (20 * (lost > 0).float().mean(1)).asinh() / 2,
        ((probabilities * (before - after)).sum(1).mean(1).clamp_min(0) + 1e-4).log() / 3 + 1,
        (20 * entropy.mean(1)).asinh(),
    ]


def _where(particular: Tensor, logits: Tensor, confidence: Tensor) -> list[Tensor]:
    """On which probes a change of length 1 lies, and what the model and the other clients say there."""
    ranks = confidence.argsort().argsort() / len(confidence)
    energy = particular.square().sum(1)
    focus = F.normalize(energy.square(), p=1, dim=1, eps=1e-20)
    others = particular.sum(0) - particular
    agreement = (particular * others).sum(1) / (energy * others.square().sum(1) + 1e-20).sqrt()
    opinion = F.one_hot(logits.argmax(0), len(logits)).T - 1 / len(logits)
    gains = (particular * opinion).sum(1) * len(confidence) ** 0.5
    return [
        (len(confidence) * energy.square().sum(1) + 0.1).log(),
        5 * (focus * (ranks - 0.5)).sum(1),
        3 * (focus * agreement).sum(1),
        3 * (focus * gains).sum(1).asinh(),
        10 * (gains * (ranks >= 0.75)).mean(1),
        10 * (gains * (ranks < 0.25)).mean(1),
    ]


def _prior(prior: Tensor, probabilities: Tensor) -> list[Tensor]:
    """Which classes a client raises everywhere, and whether the model or another client has them too."""
    raised = unit(prior).relu()
    favoured = F.normalize(raised, p=1, dim=1)
    apart = (prior - prior.median(0).values).norm(dim=1) + 1e-12
    return [
        2 * favoured.amax(1),
        2 * unit(prior).amin(1),
        favoured @ (len(probabilities) * probabilities.mean(1) + 0.01).log(),
        3 * (favoured * others_max(raised)).sum(1),
        5 * (favoured * (raised.sum(0) - raised)).sum(1) / max(1, len(prior) - 1),
        2 * to_others(unit(prior)),
        (apart / apart.mean() + 0.01).log(),
    ]


def output_features(seen: Observation) -> list[Tensor]:
    changes, before = seen.changes, seen.logits.log_softmax(0).clamp_min(-30)
    prior, varying = changes.mean(2), (seen.logits - seen.logits.mean(1, keepdim=True)).flatten()
    particular = changes - prior[..., None]
    size, spread = (it.square().mean(-1).sqrt() + 1e-6 for it in (particular.flatten(1), varying))
    flat = unit(particular.flatten(1))
    products, along = flat @ flat.T, flat @ unit(varying)
    return [
        size.log() / 2 + 1,
        ((prior.square().mean(1).sqrt() + 1e-6) / size).log(),
        spread.log() / 2,
        torch.tensor(math.log(len(before)) - 2),
        torch.tensor(float(not seen.has_probabilities)),
        3 * along,
        (10 * along * size / spread).asinh(),
        3 * to_others(flat),
        3 * to_others(unit(changes.flatten(1))),
        unexplained(products) / 2,
        2 * products.fill_diagonal_(0).amax(1),
        *_outcome(before, seen.logits + changes),
        *_outcome(before, seen.logits + particular),
        *_where(flat.view_as(changes), seen.logits, before.amax(0)),
        *_prior(prior, before.exp()),
    ]
