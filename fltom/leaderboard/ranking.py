"""The rule of ranking.

A defense's *expected loss* is what it would lose on average if half of all federations were clean, a quarter were under
an untargeted attack, and a quarter under a backdoor. The lowest comes first. It is in points, and does not depend on
who else is ranked.

Its uncertainty comes from drawing the cases of each column and the seeds again, with replacement. Every defense gets
the same draws, so that they are compared case by case and seed by seed.
"""

from collections.abc import Sequence
from statistics import fmean, median
from typing import NamedTuple

import numpy as np

from fltom.leaderboard.losses import Loss

WEIGHTS = {"clean": 0.5, "untargeted": 0.25, "backdoor": 0.25}
DRAWS = 2000


class Standing(NamedTuple):
    """A row of the leaderboard. Losses are in points, and the shares of draws go from 0 to 1.

    Attributes:
        interval: The middle 95% of the draws' expected losses.
        first: The share of the draws in which no defense is better.
        above_next: The share in which it is better than the next row.
        columns: The mean loss in each column.
        dropped: The percentage of honest uploads that were dropped.
        cost: The median time of a round, in multiples of FedAvg's.
        refused: How many cases it cannot run.
    """

    defense: str
    expected: float
    interval: tuple[float, float]
    first: float
    above_next: float | None
    columns: dict[str, float]
    worst: float
    worst_case: str
    dropped: float
    cost: float
    refused: int


def _drawn(points: np.ndarray, columns: dict[str, np.ndarray]) -> np.ndarray:
    """The expected loss of each defense in each draw, from `(defenses, cases, seeds)`."""
    random, seeds = np.random.default_rng(0), points.shape[2]
    seed_shares = random.multinomial(seeds, np.full(seeds, 1 / seeds), DRAWS) / seeds
    case_shares = np.zeros((DRAWS, points.shape[1]))
    for column, members in columns.items():
        counts = random.multinomial(len(members), np.full(len(members), 1 / len(members)), DRAWS)
        case_shares[:, members] = WEIGHTS[column] * counts / len(members)
    return np.einsum("dcs,nc,ns->dn", points, case_shares, seed_shares)


def standings(losses: Sequence[Loss]) -> list[Standing]:
    """The best first. Every defense must have every case and seed."""
    defenses = list(dict.fromkeys(loss.defense for loss in losses))
    column_of = {loss.case: loss.column for loss in losses}
    cases, seeds = list(column_of), sorted({loss.seed for loss in losses})
    found = {(loss.defense, loss.case, loss.seed): loss.points for loss in losses}
    points = np.array([[[found[defense, case, seed] for seed in seeds] for case in cases] for defense in defenses])
    columns = {column: np.flatnonzero([column_of[case] == column for case in cases]) for column in WEIGHTS}

    by_case = points.mean(2)
    means = {column: by_case[:, members].mean(1) for column, members in columns.items()}
    expected = np.sum([WEIGHTS[column] * means[column] for column in WEIGHTS], axis=0)
    drawn, order = _drawn(points, columns), np.argsort(expected, kind="stable").tolist()

    def standing(row: int, next_row: int | None) -> Standing:
        own = [loss for loss in losses if loss.defense == defenses[row]]
        low, high = np.percentile(drawn[row], [2.5, 97.5])
        return Standing(
            defense=defenses[row],
            expected=float(expected[row]),
            interval=(float(low), float(high)),
            first=float((drawn[row] == drawn.min(0)).mean()),
            above_next=None if next_row is None else float((drawn[row] < drawn[next_row]).mean()),
            columns={column: float(means[column][row]) for column in WEIGHTS},
            worst=float(by_case[row].max()),
            worst_case=cases[by_case[row].argmax()],
            dropped=fmean(loss.dropped for loss in own),
            cost=median([loss.cost for loss in own if loss.cost is not None] or [1.0]),
            refused=len({loss.case for loss in own if loss.cost is None}),
        )

    return [standing(row, next_row) for row, next_row in zip(order, [*order[1:], None], strict=True)]
