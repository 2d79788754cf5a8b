"""How far an admitted update may move the model: a bound that a client earns by its record, and loses when in doubt."""

from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

import torch
from torch import Tensor

from fltom.core.rules.geometry import clip_factors
from fltom.reasoner.features.geometry import unit
from fltom.reasoner.network import THRESHOLD

CLEAR = 0.2  # of the threshold. An honest client nearly always scores less, and an attacker who is missed seldom does
MOST_EARNED = 5  # median lengths. With the default `clip`, that covers a site with Adam among sites with SGD
OPPOSED = -0.5  # a cosine to the others' sum, at which a very long update is in full doubt whatever its score
MOST_DISCOUNT = 0.5  # of a suspect's weight. An honest client that is held back further looks worse with each round
STEEPNESS = 2  # in full doubt, an update twice as long as its bound is cut to a quarter of that bound


class Standing(NamedTuple):
    """What a client's record allows it in one round.

    Attributes:
        earned: The length that is usual for its updates, in median lengths.
        suspicion: From 0, for a clear score and record, to 1, for those of a client that is flagged.
        opposition: From 0 to 1: how far its update pulls against the others'. The reasoner has no say in this.
        overruled: The filter would leave it out, and a control or a fallback lets it in.
    """

    earned: float = 1.0
    suspicion: float = 0.0
    opposition: float = 0.0
    overruled: bool = False


class Terms(NamedTuple):
    """On what terms the admitted uploads are averaged. Each has a value for every upload, on the CPU.

    Attributes:
        weights: The caller's, less for a suspect. An overruled upload counts for no more than an ordinary one.
        factors: What shortens each update to its bound.
        standard: Marks the uploads by which the bounds are set.
    """

    weights: Tensor
    factors: Tensor
    standard: Tensor

    @property
    def shares(self) -> Tensor:
        return self.weights / self.weights.sum()


def standing(
    score: float, agreement: float, record: Sequence[tuple[float, float]], threshold: float, clip: float
) -> Standing:
    """A round with a clear score earns the length that was let through in it, so a bound grows by `clip` at most.

    Args:
        score: This round's.
        agreement: The cosine of this round's update to the sum of the others' directions.
        record: The score and the length, in median lengths, of each earlier round; oldest first.

    >>> standing(0.01, 0.3, [(0.01, 8.0)], threshold=0.5, clip=2)
    Standing(earned=2.0, suspicion=0.0, opposition=0.0, overruled=False)
    >>> standing(0.01, -0.25, [(0.9, 8.0)], threshold=0.5, clip=2)
    Standing(earned=1.0, suspicion=1.0, opposition=0.5, overruled=False)
    """
    flagged = max(threshold, THRESHOLD)  # a lower threshold drops more clients, and makes the rest no more doubtful
    clear = CLEAR * flagged
    earned = 1.0
    for earlier_score, length in record:
        if earlier_score <= clear:
            earned = max(earned, min(length, clip * earned, MOST_EARNED))
    worse = max(score, fmean(earlier_score for earlier_score, _ in record)) if record else score
    return Standing(earned, _fraction((worse - clear) / (flagged - clear)), _fraction(agreement / OPPOSED))


def _fraction(value: float) -> float:
    return min(1.0, max(0.0, value))


def agreements(samples: Tensor, cohort: Sequence[int]) -> Tensor:
    """Each row's cosine to the sum of the directions of the others in `cohort`."""
    directions = unit(samples.double())
    others = directions[list(cohort)].sum(0).repeat(len(directions), 1)
    others[list(cohort)] -= directions[list(cohort)]
    return (directions * unit(others)).sum(1)


def terms(lengths: Tensor, weights: Tensor, standings: Sequence[Standing], clip: float) -> Terms:
    """An update's bound is `clip x earned x` the median length. An overruled one gets the median length.

    The median by weight counts if it is longer, so that a site with most of the data keeps its step from the start.

    Doubt takes away what a client has earned, and the further its update then exceeds the bound, the shorter it is
    cut. An update of ordinary length keeps that length, and suspicion costs it up to half its weight.

    >>> lengths, weights = torch.tensor([1.0, 1.0, 8.0]), torch.tensor([1, 1, 8])
    >>> terms(lengths, weights, [Standing()] * 3, clip=2).factors.tolist()
    [1.0, 1.0, 1.0]
    >>> found = terms(lengths, weights, [Standing(), Standing(), Standing(overruled=True)], clip=2)
    >>> found.factors.tolist(), found.weights.tolist()
    ([1.0, 1.0, 0.125], [1.0, 1.0, 1.0])
    """
    lengths, weights = lengths.cpu().double(), weights.cpu().double()
    earned, suspicion, opposition, overruled = torch.tensor(standings, dtype=torch.float64).T
    overruled = overruled.bool()
    counted = lengths.isfinite() & (weights > 0)
    if not counted.any():
        return Terms(weights, torch.zeros_like(lengths), counted)
    cleared = counted & ~overruled
    standard = cleared if cleared.any() else counted

    weights = torch.where(overruled, weights.clamp_max(weights[standard].median()), weights)
    # What most clients share says nothing against one. Near the optimum, for instance, all pull against one another.
    suspicion = (suspicion - suspicion[standard].median()).clamp_min(0)
    opposition = (opposition - opposition[standard].median()).clamp_min(0)
    median = lengths[standard].median()
    # Honest sites that differ pull against the others too, but seldom by more than a client can earn.
    doubt = torch.maximum(suspicion, opposition * (lengths > MOST_EARNED * median))
    by_weight = _weighted_median(lengths[standard], (weights * (1 - suspicion))[standard])
    bounds = clip * torch.maximum(earned ** (1 - doubt) * median, by_weight)
    factors = clip_factors(lengths, torch.where(overruled, median, bounds))
    return Terms(weights * (1 - MOST_DISCOUNT * suspicion), factors ** (1 + STEEPNESS * doubt), standard)


def _weighted_median(values: Tensor, weights: Tensor) -> Tensor:
    rising, order = values.sort()
    below = weights[order].cumsum(0)
    return rising[(below < below[-1] * (0.5 - 1e-9)).sum()]
