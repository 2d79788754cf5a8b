"""Where the runs of Karimireddy et al. differ from ours, for `causes.yaml`."""

import torch
from torch import Tensor

from fltom.attacks import Attack, Cohort
from fltom.core.rules.geometry import squared_distances
from fltom.defenses import Filter, View, keeping


class GivenVictim(Attack):
    """Mimic of the honest client that holds this part of the sorted data, counted from 0."""

    reads_own = False

    def __init__(self, *, part: int) -> None:
        self.part = part

    def craft(self, cohort: Cohort) -> Tensor:
        return cohort.honest[self.part]


class FourthPowerKrum(Filter):
    """Their Krum squares the squared distances again, so the zeros between a mimic's copies count for less."""

    def screen(self, view: View):
        scores = squared_distances(view.updates).square().sort(1).values[:, : len(view.updates) - view.f - 1].sum(1)
        return keeping(torch.arange(len(scores)) == scores.argmin())
