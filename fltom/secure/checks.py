"""Whether a group's mean is what its members' beliefs promised.

An additive belief is linear in the update, so the belief of a mean is the mean of the beliefs.
"""

from collections.abc import Iterable

import torch
from torch import Tensor

TOLERANCE = 0.25  # of `misfit`. With a shallow model, honest groups stay under 0.15
BENDS = 2.5  # that are tolerated, if that is more: the members' own steps are longer than their mean, and bend further
MOST_TOLERANCE = 0.9
CLOSE_FIT = 0.05  # of `misfit`. Rounding the beliefs to 8 bits gives about 0.02
CLOSE_TO_BEST = 3  # times the round's least misfit, if that is more: a deep model fits no group so closely
LONGEST_CLAIM = 3  # median lengths that count towards the tolerance, so that a long claim buys no room for a lie
FLOAT_NOISE = 1e-3  # of the global belief's length: float32's rounding, which the additive form multiplies by 100
UNSEEN = 5  # times the usual length, both by itself and for its beliefs. A site that adds DP noise reaches 4


def misfit(found: Tensor, claims: Tensor, shares: Tensor, usual_length: float, global_belief: Tensor) -> float:
    """How far the belief of a group's mean is from its members' claims.

    The unit is the root of the sum of squares of the members' parts, since their errors are independent. So one of four
    equal members who sends the reverse of what it claims gives 1.

    Args:
        found: The belief of the mean.
        claims: One for each member, and `shares` their weights, which add up to 1.
        usual_length: That of the round's median claim.

    >>> claims = torch.eye(4)[:, None]
    >>> reversed_first = (claims[1:].sum(0) - claims[0]) / 4
    >>> misfit(reversed_first, claims, torch.full((4,), 0.25), 1.0, torch.zeros(1))
    1.0
    """
    parts = claims.flatten(1).double() * shares[:, None]
    lengths = torch.minimum(parts.norm(dim=1), LONGEST_CLAIM * usual_length * shares)
    unit = lengths.norm() + FLOAT_NOISE * global_belief.double().norm()
    return float((found.flatten().double() - parts.sum(0)).norm() / unit.clamp_min(1e-30))


def tolerance(found: Tensor, of_half: Tensor) -> float:
    """For a deep model, which is not linear even over a hundredth of a step. Half the step shows how far it bends.

    Args:
        found: The belief of a group's mean.
        of_half: That of half its update.

    >>> tolerance(torch.tensor([4.0, 0.0]), torch.tensor([2.0, 0.5]))
    0.625
    """
    bend = float((found - 2 * of_half).norm() / found.norm().clamp_min(1e-30))
    return min(MOST_TOLERANCE, max(TOLERANCE, BENDS * bend))


def close_fit(misfits: Iterable[float]) -> float:
    """The misfit up to which a group clears its members, in a round whose passing groups have these misfits.

    Passing is not enough. Beside a large site, a small one's lie stays within the tolerance. If that cleared the liar,
    its company would be blamed for the rounds in which the lie does show.

    >>> close_fit([0.01, 0.2]), close_fit([0.25, 0.5])
    (0.05, 0.75)
    """
    return max(CLOSE_FIT, CLOSE_TO_BEST * min(misfits, default=0.0))


def unseen_lengths(updates: Tensor, beliefs: Tensor) -> dict[int, float]:
    """By row, the means that are far longer than the others, and than their beliefs explain: how much longer.

    A group with a large site has a long mean too, but that site's belief is as long.

    Args:
        updates: The length of each group's mean update.
        beliefs: The weighted mean of the lengths of its members' claims.

    >>> unseen_lengths(torch.tensor([1.0, 1.0, 8.0, 8.0]), torch.tensor([1.0, 1.0, 8.0, 1.0]))
    {3: 8.0}
    """
    for_its_beliefs = updates / beliefs
    # With a fifth of the clients attacking, most groups of four have one. So the median would be no standard.
    excess = torch.minimum(
        *(lengths / lengths.nanquantile(0.25, interpolation="lower") for lengths in (updates, for_its_beliefs))
    )
    return {row: float(excess[row]) for row in (excess > UNSEEN).nonzero()[:, 0].tolist()}
