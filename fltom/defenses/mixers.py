"""Pre-aggregators."""

from dataclasses import replace

from torch import Tensor

from fltom.core import checks
from fltom.defenses import functional
from fltom.defenses.base import Mixer, allowance
from fltom.defenses.statistics import WithF
from fltom.simulation.rounds import View


class _MixerWithF(WithF, Mixer):
    def pass_on(self, view: View) -> View:
        # The mixer's own f also holds for the rule that follows, unless that has its own.
        return super().pass_on(replace(view, f=allowance(type(self).__name__, self.f, view, len(view.updates) - 1)))


class NearestNeighborMixing(_MixerWithF):
    """Replace each update by the mean of its n - f nearest. Allouah et al. 2023."""

    def mix(self, view: View) -> Tensor:
        return functional.nearest_neighbor_mixing(view.updates, view.f)


class AdaptiveClipping(_MixerWithF):
    """Shorten the floor(2 f (n - f) / n) longest updates to the length of the next. Allouah et al. 2025."""

    keeps_clients = True

    def mix(self, view: View) -> Tensor:
        return functional.adaptive_clip(view.updates, view.f)


class Bucketing(_MixerWithF):
    """Average the updates in random groups. Karimireddy et al. 2022."""

    def __init__(self, *, size: int = 2, f: int | None = None) -> None:
        """
        Args:
            size: How many updates share a bucket.
            f: How many attackers the next rule allows for. By default, as many as are configured.
        """
        super().__init__(f=f)
        self.size = checks.at_least("size", 1, size)

    def mix(self, view: View) -> Tensor:
        return functional.bucketing(view.updates, self.size, view.generator("buckets"))
