"""How each model's answers differ from the broadcast model's, whatever the classes are."""

import torch
from torch import Tensor
from torch.nn import functional as F

from fltom.reasoner.features.geometry import rms, to_nearest, to_others, unexplained, unit
from fltom.reasoner.features.observation import Observation, shared
from fltom.reasoner.features.registry import Parts, feature


@shared
def directions(seen: Observation) -> Tensor:
    """Each client's particular change, as a vector of length 1."""
    return unit(seen.particular.flatten(1))


@shared
def log_probabilities(seen: Observation) -> Tensor:
    """The broadcast model's."""
    return seen.logits.log_softmax(0).clamp_min(-30)


@feature("outputs")
def size(seen: Observation) -> Parts:
    """How large the particular change is, and the prior beside it."""
    particular = rms(seen.particular.flatten(1))
    return {"particular": particular.log() / 2 + 1, "prior": (rms(seen.prior) / particular).log()}


@feature("outputs")
def along_model(seen: Observation) -> Parts:
    """Whether a client makes the broadcast model surer of what it thinks already, and by how much."""
    varying = (seen.logits - seen.logits.mean(1, keepdim=True)).flatten()
    cosine = directions(seen) @ unit(varying)
    gain = cosine * rms(seen.particular.flatten(1)) / rms(varying)
    return {"cosine": 3 * cosine, "gain": (10 * gain).asinh()}


@feature("outputs")
def agreement(seen: Observation) -> Parts:
    """The cosine to the others' sum, of the particular change and of the whole."""
    return {"particular": 3 * to_others(directions(seen)), "whole": 3 * to_others(unit(seen.changes.flatten(1)))}


@feature("outputs")
def likeness(seen: Observation) -> Parts:
    """How much of the particular change no mix of the others gives, and its cosine to the nearest."""
    return {"unexplained": unexplained(directions(seen)) / 2, "nearest": 2 * to_nearest(directions(seen))}


@feature("outputs")
def centrality(seen: Observation) -> Parts:
    """How far a belief is from the cohort's middle and from its nearest, in the median length. A mean is near both."""
    beliefs = seen.beliefs.flatten(1).double()
    beliefs = beliefs / (beliefs.norm(dim=1).median() + 1e-20)
    middle = (beliefs / beliefs.norm(dim=1, keepdim=True).clamp_min(1)).mean(0)
    offsets = (beliefs - middle).clamp(-1e4, 1e4).float()
    distances = torch.cdist(offsets, offsets, compute_mode="use_mm_for_euclid_dist").fill_diagonal_(10)
    return {
        "middle": (offsets.norm(dim=1) + 0.02).log(),
        "nearest": (distances.amin(1) + 0.02).log(),
        "shared_offset": 2 * to_nearest(unit(offsets)),
    }


def _harm(before: Tensor, logits: Tensor) -> Parts:
    probabilities, (top, answers) = before.exp(), logits.max(1)
    after = logits - top[:, None]
    after = (after - after.exp().sum(1, keepdim=True).log()).clamp_min(-30)
    lost = probabilities.amax(0) - probabilities.gather(0, answers)
    entropy = (probabilities * before).sum(0) - (after.exp() * after).sum(1)
    divergence = (probabilities * (before - after)).sum(1).mean(1).clamp_min(0)
    return {
        "accuracy": (20 * lost.mean(1)).asinh(),
        "answers": (20 * (lost > 0).float().mean(1)).asinh() / 2,
        "divergence": (divergence + 1e-4).log() / 3 + 1,
        "entropy": (20 * entropy.mean(1)).asinh(),
    }


@feature("outputs")
def harm(seen: Observation) -> Parts:
    """What a client's model loses, if the broadcast model's probabilities are taken as true."""
    return _harm(log_probabilities(seen), seen.logits + seen.changes)


@feature("outputs")
def particular_harm(seen: Observation) -> Parts:
    """The same without its prior, which honest skew changes too."""
    return _harm(log_probabilities(seen), seen.logits + seen.particular)


@feature("outputs")
def focus(seen: Observation) -> Parts:
    """On which probes the particular change lies, and what the model and the other clients say there."""
    change, (classes, probes) = directions(seen).view_as(seen.changes), seen.logits.shape
    ranks = log_probabilities(seen).amax(0).argsort().argsort() / probes
    energy = change.square().sum(1)
    weights = F.normalize(energy.square(), p=1, dim=1, eps=1e-20)
    others = change.sum(0) - change
    cosines = (change * others).sum(1) / (energy * others.square().sum(1) + 1e-20).sqrt()
    opinion = F.one_hot(seen.logits.argmax(0), classes).T - 1 / classes
    gains = (change * opinion).sum(1) * probes**0.5
    return {
        "narrowness": (probes * energy.square().sum(1) + 0.1).log(),
        "confidence": 5 * (weights * (ranks - 0.5)).sum(1),
        "agreement": 3 * (weights * cosines).sum(1),
        "gain": 3 * (weights * gains).sum(1).asinh(),
        "gain_where_sure": 10 * (gains * (ranks >= 0.75)).mean(1),
        "gain_where_unsure": 10 * (gains * (ranks < 0.25)).mean(1),
    }


@feature("outputs")
def boxes(seen: Observation) -> Parts | None:
    """How far a detector's boxes move, and whether as the others' do. Poison there leaves the logits alone."""
    if not seen.boxes.numel():
        return None
    moves = seen.boxes.flatten(1)
    return {
        "size": rms(moves).log() + 2,
        "shrinking": 3 * moves.mean(1) / rms(moves),
        "agreement": 3 * to_others(unit(moves)),
    }
