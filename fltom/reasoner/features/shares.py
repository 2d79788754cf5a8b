"""Which classes a client raises on all probes. That follows its shares of the classes, or a regression's level."""

import torch
from torch import Tensor
from torch.nn import functional as F

from fltom.reasoner.features.geometry import membership, nearest_tenth, others_max, to_others, unit
from fltom.reasoner.features.observation import Observation
from fltom.reasoner.features.outputs import log_probabilities
from fltom.reasoner.features.registry import Parts, feature

FEWEST = 4  # clients, for a median to mean something


@feature("shares")
def favoured(seen: Observation) -> Parts:
    """How few classes a client raises, and whether the model or another client has them too."""
    raised = unit(seen.prior).relu()
    weights, frequencies = F.normalize(raised, p=1, dim=1), log_probabilities(seen).exp().mean(1)
    return {
        "highest": 2 * weights.amax(1),
        "lowest": 2 * unit(seen.prior).amin(1),
        "in_model": weights @ (len(frequencies) * frequencies + 0.01).log(),
        "in_any_other": 3 * (weights * others_max(raised)).sum(1),
        "in_others": 5 * (weights * (raised.sum(0) - raised)).sum(1) / max(1, len(raised) - 1),
    }


@feature("shares")
def agreement(seen: Observation) -> Parts:
    """The prior's cosine to the others' sum, and its distance from their median."""
    apart = (seen.prior - seen.prior.median(0).values).norm(dim=1) + 1e-12
    return {"cosine": 2 * to_others(unit(seen.prior)), "distance": (apart / apart.mean() + 0.01).log()}


@feature("shares")
def company(seen: Observation) -> Parts | None:
    """Whether some others raise the same classes."""
    if len(seen.prior) < FEWEST:
        return None
    cosines = unit(seen.prior) @ unit(seen.prior).T
    return {"nearest": 3 * nearest_tenth(cosines)[0].mean(1), "group": 2 * membership(5 * cosines.fill_diagonal_(0))}


@feature("shares")
def offset(seen: Observation) -> Parts | None:
    """How far a client's prior keeps from the cohort's, each class in its own spread, and whether others keep with it.

    Where honest clients hold much the same classes, this shows a label shift before any model can tell the classes.
    """
    if len(seen.prior) < FEWEST:
        return None
    size = seen.changes.flatten(1).norm(dim=1).median() / seen.changes.shape[2] ** 0.5 + 1e-12
    now = ((seen.prior - seen.prior.median(0).values) / size).clamp(-100, 100)
    running = seen.means.add("offset", now, about_classes=True)
    spread = running.abs().median(0).values
    standard = running / (spread + 0.2 * spread.mean() + 1e-6)
    cosines = unit(standard) @ unit(standard).T
    distance = standard.square().mean(1).sqrt()
    return {
        "distance": (distance + 0.1).log(),
        "highest": standard.amax(1).asinh(),
        "lowest": standard.amin(1).asinh(),
        "cohort": (spread.mean() + 1e-3).log() + 2,
        "steadiness": 2 * (unit(now) * unit(running)).sum(1),
        "nearest": 2 * nearest_tenth(cosines)[0].mean(1),
        "group": membership((cosines * (distance * distance[:, None]).sqrt()).fill_diagonal_(0)),
    }


@feature("shares")
def drift(seen: Observation) -> Parts | None:
    """Has a client begun to raise other classes than it used to, and have others begun to raise the same?"""
    if len(seen.prior) < FEWEST:
        return None
    priors, means = unit(seen.prior - seen.prior.median(0).values), seen.means
    change = priors - means.lasting("lasting prior", priors)
    seasoned = (means.counts - 1).clamp_max(3) / 3
    change = change * seasoned[:, None] / (change.norm(dim=1).median() + 0.1)
    products = (change @ change.T).fill_diagonal_(0)
    found: dict[str, Tensor] = {
        "size": change.norm(dim=1),
        "rise": change.amax(1),
        "nearest": nearest_tenth(products)[0].mean(1),
        "group": membership(products),
    }
    values = torch.stack(list(found.values()), 1)
    values = 3 * (values - values.median(0).values)
    return means.with_running("drift", dict(zip(found, values.T, strict=True)))
