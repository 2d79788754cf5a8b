"""Attacks that forge the claim: alone, or blended with random parameters."""

import warnings

import torch
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from torch import Tensor

from fltom.attacks.base import Attack, Cohort
from fltom.attacks.solo import RandomParameters
from fltom.belief.definition import with_rounding_noise
from fltom.core import checks
from fltom.core.intention import Intention
from fltom.core.seeds import normal_like


class RandomBelief(Attack):
    """Send honest weights, and claim a belief drawn from N(0, 1). FLToM supplement, B.3."""

    intention = Intention.BELIEF

    def claim(self, cohort: Cohort, beliefs: Tensor) -> Tensor:
        return normal_like(beliefs, cohort.generator)


class NoisyBelief(Attack):
    """Send honest weights, and claim their belief with noise added. FLToM supplement, A.2.1."""

    intention = Intention.BELIEF

    def __init__(self, *, strength: float = 1.0) -> None:
        """
        Args:
            strength: The noise, as a multiple of the belief's RMS.
        """
        self.strength = checks.positive("strength", strength)

    def claim(self, cohort: Cohort, beliefs: Tensor) -> Tensor:
        return with_rounding_noise(beliefs, self.strength, cohort.generator)


class MimicBelief(Attack):
    """Send honest weights, and claim the belief of a random honest client. FLToM supplement, B.3."""

    intention = Intention.BELIEF

    def claim(self, cohort: Cohort, beliefs: Tensor) -> Tensor:
        victims = torch.randint(len(cohort.honest_beliefs), (len(beliefs),), generator=cohort.generator)
        return cohort.honest_beliefs[victims]


class _Blend(RandomParameters):
    intention = Intention.BLEND

    def __init__(self, *, std: float = 1.0) -> None:
        """
        Args:
            std: The standard deviation of the random parameters.
        """
        super().__init__(std=std)


class RandomBlend(_Blend):
    """Send random parameters, and claim a random belief. FLToM supplement, B.3."""

    def claim(self, cohort: Cohort, beliefs: Tensor) -> Tensor:
        return RandomBelief().claim(cohort, beliefs)


class MimicBlend(_Blend):
    """Send random parameters, and claim the belief of a random honest client. FLToM supplement, B.3."""

    def claim(self, cohort: Cohort, beliefs: Tensor) -> Tensor:
        return MimicBelief().claim(cohort, beliefs)


class KMeansBlend(_Blend):
    """Send random parameters; each attacker claims the centre of one cluster of honest beliefs. Supplement, B.3."""

    def claim(self, cohort: Cohort, beliefs: Tensor) -> Tensor:
        honest = cohort.honest_beliefs.flatten(1).double().cpu().numpy()
        clusters = min(len(beliefs), len(honest))
        seed = int(torch.randint(2**31, (), generator=cohort.generator))
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # equal beliefs share a centre
            centres = KMeans(clusters, n_init=1, random_state=seed).fit(honest).cluster_centers_
        return torch.from_numpy(centres)[torch.arange(len(beliefs)) % clusters].view_as(beliefs).to(beliefs)
