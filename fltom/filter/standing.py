"""From the reasoner's probabilities to scores: what the cohort and the client's own record add, in log odds."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from fltom.reasoner.memory import Memory

SUREST = 12.0  # the reasoner's own log odds count up to this
MOST_DEBT = 10.0  # an honest round pays off about three
# A lone suspect is mostly an honest client with rare classes. So the shift rises from CALM to ALERT as the share of
# suspects among the other clients goes from FEW to MANY.
CALM, ALERT, FEW, MANY = -1.5, 0.6, 0.04, 0.145


def _debt(score: float) -> float:
    return MOST_DEBT if score >= 1 else min(MOST_DEBT, math.log(score / (1 - score))) if score > 0.5 else 0.0


def debts(memory: Memory, clients: Sequence[str], round: int) -> Tensor:
    """The log odds against each client that are left from its last round.

    If most of the last round's honest clients are back, a new id may be one that was caught, so it owes as much as the
    worst of them. Where clients are sampled new ids are the rule, and owe nothing.
    """
    last, inherited = [memory.last_score(client, round) for client in clients], 0.0
    if None in last:
        before = memory.scores_of_previous(round)
        honest = {client for client, score in before.items() if score <= 0.5}
        if 2 * len(honest.intersection(clients)) > len(honest):
            inherited = _debt(max(before.values()))
    return torch.tensor([inherited if score is None else _debt(score) for score in last], dtype=torch.float64)


def log_odds(probabilities: Tensor) -> Tensor:
    """Of all attacks together."""
    return (probabilities[:, 1:].sum(1).double() / probabilities[:, 0]).log().clamp(-SUREST, SUREST)


def shifts(suspects: Tensor) -> Tensor:
    """What the other suspects of poisoned data add to each client's log odds.

    >>> shifts(torch.tensor([False, False, True])).round(decimals=1).tolist()
    [0.6, 0.6, -1.5]
    """
    share = (suspects.sum() - suspects.double()) / max(1, len(suspects) - 1)
    return CALM + (ALERT - CALM) * ((share - FEW) / (MANY - FEW)).clamp(0, 1)
