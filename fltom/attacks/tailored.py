"""Untargeted attacks that are tailored to a rule, or to the course of the training."""

from typing import Literal

import torch
from scipy.stats import binom
from torch import Tensor
from torch.nn import functional as F

from fltom.attacks.base import Cohort
from fltom.attacks.colluding import Collusion
from fltom.core import checks
from fltom.core.rules.krum import krum_selection
from fltom.core.seeds import stream


class Fang(Collusion):
    """Push each coordinate against the honest direction, as far as the rule lets it. Fang et al. 2020."""

    def __init__(self, *, against: Literal["trimmed-mean", "krum"] = "trimmed-mean", noise: float = 0.0) -> None:
        """
        Args:
            against: The rule that it is tailored to. The first form is also the one for the median.
            noise: Each colluder adds its own Gaussian noise, of this many times the honest spread.
        """
        super().__init__(noise=noise)
        self.against = against

    def agree(self, cohort: Cohort) -> Tensor:
        direction = cohort.mean.sign()
        if self.against == "krum":
            return _chosen_by_krum(cohort.honest, -direction, len(cohort.own))
        # Up to twice as far out as the last honest value on the other side, or half as far in.
        last = torch.where(direction > 0, cohort.honest.amin(0), cohort.honest.amax(0))
        factors = 1 + torch.rand(cohort.own.shape, generator=cohort.generator).to(last)
        return torch.where(direction * last > 0, last / factors, last * factors)


def _chosen_by_krum(honest: Tensor, signs: Tensor, attackers: int) -> Tensor:
    """Halve a bound on the step until Krum picks it."""
    f = max(0, min(attackers, (len(honest) + attackers - 3) // 2))
    nearest = torch.cdist(honest, honest).sort().values[:, : max(2, len(honest) - 1)].sum(1).min()
    size = float(nearest / max(1, len(honest) - attackers - 1) + honest.norm(dim=1).max()) / len(signs) ** 0.5
    while 1e-5 < size < torch.inf and len(honest) + attackers >= 3:
        if krum_selection(torch.cat([(size * signs).expand(attackers, -1), honest]), f, 1)[:attackers].any():
            break
        size /= 2
    return size * signs


class PoisonedFL(Collusion):
    """Keep one random pattern of signs, with sizes that follow the model's last step. Xie et al. 2025."""

    def __init__(self, *, strength: float = 8.0, period: int = 50, noise: float = 0.0) -> None:
        """
        Args:
            strength: The update's length at first, in lengths of the model's last step.
            period: After each so many rounds it falls by 30%, to at least 0.5, unless the model has followed the signs.
            noise: Each colluder adds its own Gaussian noise, of this many times the honest spread.
        """
        super().__init__(noise=noise)
        self.strength, self.period = checks.positive("strength", strength), checks.at_least("period", 1, period)

    def agree(self, cohort: Cohort) -> Tensor:
        state, now = self.state, cohort.parameters.cpu()
        signs = 2.0 * torch.randint(2, now.shape, generator=stream(cohort.seed, "signs")) - 1
        if not state:  # it reads no honest update, and has yet to see a step
            state.update(model=now, then=now, sent=torch.zeros_like(now), strength=self.strength, rounds=0)
            return torch.zeros_like(cohort.parameters)
        state["rounds"] += 1
        if state["rounds"] % self.period == 0:
            followed = ((now - state["then"]).sign() == signs).sum() >= binom.ppf(0.99, len(now), 0.5)
            state["then"] = now
            if not followed and 0.7 * state["strength"] >= 0.5:
                state["strength"] *= 0.7
        step, state["model"] = now - state["model"], now
        sizes = F.normalize((step - step.norm() * F.normalize(state["sent"], dim=0)).abs(), dim=0)
        state["sent"] = state["strength"] * step.norm() * sizes * signs
        return state["sent"].to(cohort.parameters)
