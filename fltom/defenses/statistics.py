"""Rules that take a robust centre of the updates."""

from fltom.core import checks
from fltom.core.rules.geometry import norms
from fltom.defenses import functional
from fltom.defenses.base import Defense, allowance
from fltom.simulation.rounds import Decision, View


class WithF:
    """For a rule that is told how many attackers to allow for."""

    def __init__(self, *, f: int | None = None) -> None:
        """
        Args:
            f: How many attackers to allow for. By default, as many as are configured.
        """
        self.f = f


class Median(Defense):
    """Each coordinate's median. Yin et al. 2018."""

    def decide(self, view: View) -> Decision:
        return Decision(functional.median(view.updates))


class TrimmedMean(WithF, Defense):
    """Each coordinate's mean without its f lowest and f highest values. Yin et al. 2018."""

    def decide(self, view: View) -> Decision:
        f = allowance("the trimmed mean", self.f, view, (len(view.updates) - 1) // 2)
        return Decision(functional.trimmed_mean(view.updates, f))


class GeometricMedian(Defense):
    """The point with the least summed distance to the updates. Pillutla et al. 2022."""

    def __init__(self, *, iterations: int = 10, smoothing: float = 1e-6) -> None:
        """
        Args:
            iterations: How many Weiszfeld steps to take, from zero.
            smoothing: The least distance that counts.
        """
        self.iterations = checks.at_least("iterations", 1, iterations)
        self.smoothing = checks.positive("smoothing", smoothing)

    def decide(self, view: View) -> Decision:
        return Decision(functional.geometric_median(view.updates, self.iterations, self.smoothing))


class CenteredClipping(Defense):
    """Average the updates after clipping them around the previous step. Karimireddy et al. 2021."""

    def __init__(self, *, radius: float | None = None, iterations: int = 1) -> None:
        """
        Args:
            radius: The clipping radius, tau. By default, the updates' median distance from the previous step.
            iterations: How many times to clip and average.
        """
        self.radius = None if radius is None else checks.positive("radius", radius)
        self.iterations = checks.at_least("iterations", 1, iterations)

    def decide(self, view: View) -> Decision:
        previous = self.state.get("step", view.updates.new_zeros(view.updates.shape[1])).to(view.updates)
        radius = self.radius or float(norms(view.updates - previous).median())
        self.state["step"] = functional.centered_clipping(view.updates, radius, previous, self.iterations)
        return Decision(self.state["step"])


class RobustLearningRate(Defense):
    """`fedavg`, reversed in each coordinate where too few clients agree on the sign. Ozdayi et al. 2021."""

    def __init__(self, *, threshold: int | None = None) -> None:
        """
        Args:
            threshold: The least |sum of signs| that keeps a coordinate's direction, theta. By default, f + 1.
        """
        self.threshold = None if threshold is None else checks.at_least("threshold", 0, threshold)

    def decide(self, view: View) -> Decision:
        threshold = view.f + 1 if self.threshold is None else self.threshold
        return Decision(functional.robust_learning_rate(view.updates, threshold, view.uploads.samples))
