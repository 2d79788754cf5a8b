"""Checks the supplement's bounds for the mean aggregator (A.3 and D) on a quadratic, with up to 90% attackers.

Client w's loss is (x - c_w)' H (x - c_w) / 2. An attacker's gradient is the true one plus a disturbance of length A,
the most that Assumption 2 allows.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from tables import markdown
from torch import Tensor
from torch.nn import functional as F

from fltom.defenses import functional

CLIENTS, SIZE, ROUNDS = 30, 20, 2000
CURVATURES = torch.linspace(0.1, 1, SIZE, dtype=torch.float64)
RATE = 1 / float(CURVATURES.max())  # the largest that the proof allows
A, ATTACKERS = 1.0, (0, 3, 9, 15, 21, 27)
DISTURBANCES: dict[str, Callable[[Tensor], Tensor]] = {
    "fixed": torch.ones_like,  # as wrong labels give
    "uphill": torch.neg,  # against the true gradient
}


class Outcome(NamedTuple):
    """Squared gradient norms: the mean over the rounds, the last round's, and the bounds of equations 27 and 3."""

    mean: float
    last: float
    proved: float
    stated: float


def descend(
    attackers: int, disturbance: str, rule: Callable[[Tensor], Tensor] = lambda gradients: gradients.mean(0)
) -> Outcome:
    generator = torch.Generator().manual_seed(101)
    centres = torch.randn(CLIENTS - attackers, SIZE, dtype=torch.float64, generator=generator)
    optimum = centres.mean(0)
    x, norms = optimum + 1, []
    for _ in range(ROUNDS):
        true = CURVATURES * (x - optimum)
        poisoned = true + A * F.normalize(DISTURBANCES[disturbance](true), dim=0)
        x = x - RATE * rule(torch.cat([CURVATURES * (x - centres), poisoned.expand(attackers, -1)]))
        norms.append(float(true.square().sum()))
    start, floor = float(CURVATURES.sum()) / 2 / (RATE * ROUNDS), (A * attackers / CLIENTS) ** 2
    return Outcome(sum(norms) / ROUNDS, norms[-1], 2 * start + floor, 8 * start + 10 * floor)


def main() -> None:
    rows = []
    for attackers in ATTACKERS:
        fixed, uphill = (descend(attackers, name) for name in DISTURBANCES)
        figures = [f"{figure:.4f}" for figure in (fixed.mean, uphill.mean, fixed.proved, fixed.stated)]
        holds = "yes" if max(fixed.mean, uphill.mean) <= fixed.proved else "no"
        median = descend(attackers, "fixed", functional.median).mean
        rows.append([f"{attackers / CLIENTS:.0%}", *figures, holds, f"{median:.4f}"])
    titles = ["Attackers", "Mean, fixed", "Mean, uphill", "Bound of D", "Bound of A.3", "Holds", "Median, fixed"]
    print(markdown(titles, rows))


if __name__ == "__main__":
    main()
