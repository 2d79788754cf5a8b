"""Where there are two camps, they raise a class on different probes. Which one is a client in?"""

from typing import NamedTuple

import torch
from torch import Tensor

from fltom.reasoner.features.geometry import unit
from fltom.reasoner.features.labelling import favoured_by, match, patterns, running_fits, running_match, running_prior
from fltom.reasoner.features.observation import Observation, shared
from fltom.reasoner.features.registry import Parts, feature


class Camps(NamedTuple):
    """The clients who agree with most, and those who do not.

    Attributes:
        weights: From 0, for the smaller camp, to 1, for the larger.
        now: Each client's fits to the larger camp in this round.
        larger: Their running mean.
        smaller: That of its fits to the smaller camp.
        side: By how much it agrees more with the larger.
    """

    weights: Tensor
    now: Tensor
    larger: Tensor
    smaller: Tensor
    side: Tensor


def above_average(values: Tensor) -> Tensor:
    """From 0 to 1."""
    return (2 * (values - values.mean()) / (values.std(correction=0) + 1e-3)).sigmoid()


def agreement(fits: Tensor, favoured: Tensor) -> Tensor:
    found = match(fits, favoured)
    return found["own"] + found["margin"] + found["mean_own"]


@shared
def camps(seen: Observation) -> Camps:
    found, means = patterns(seen), seen.means
    weights = above_average(means.before("camp", agreement(found.peers, found.favoured)))
    now = found.vote(weights.square())
    means.add("camp", agreement(now, found.favoured))
    larger = means.add("larger", now, about_classes=True)
    smaller = means.add("smaller", found.vote((1 - weights).square()), about_classes=True)
    favoured = favoured_by(running_prior(seen))
    return Camps(weights, now, larger, smaller, agreement(larger, favoured) - agreement(smaller, favoured))


@feature("camps")
def with_larger(seen: Observation) -> Parts:
    """The running match with the larger camp."""
    return running_match(seen, camps(seen).larger)


@feature("camps")
def with_smaller(seen: Observation) -> Parts:
    """The running match with the smaller camp."""
    return running_match(seen, camps(seen).smaller)


@feature("camps")
def with_larger_now(seen: Observation) -> Parts:
    """The match with the larger camp in this round."""
    return match(camps(seen).now, patterns(seen).favoured)


@feature("camps")
def membership(seen: Observation) -> Parts:
    """The camp that a client was put in, and the one that it agrees with."""
    return {"weight": 2 * camps(seen).weights - 1, "side": camps(seen).side}


@feature("camps")
def between(seen: Observation) -> Parts:
    """The running match of one camp with the other. No client is in both, so that none agrees with itself."""
    lean = 2 * camps(seen).weights - 1
    now = patterns(seen).between((-lean).relu(), lean.relu()).expand_as(camps(seen).now)
    found = running_match(seen, seen.means.add("camps", now, about_classes=True).mean(0, keepdim=True))
    return {"mean_own": found["mean_own"], "mean_margin": found["mean_margin"]}


@feature("camps")
def shared_confusion(seen: Observation) -> Parts:
    """Does a client confuse the same classes as the other suspects do?"""
    favoured, suspicion = favoured_by(running_prior(seen)), (1 - camps(seen).weights).square()
    off_diagonal = 1 - torch.eye(favoured.shape[1])

    def of(fits: Tensor) -> Tensor:
        odd = ((fits - fits.median(0).values) * favoured[..., None].sqrt() * off_diagonal).flatten(1)
        return 5 * (unit(odd) * unit(suspicion @ odd - suspicion[:, None] * odd)).sum(1)

    return {"larger": of(camps(seen).larger), "model": of(running_fits(seen)["model"])}
