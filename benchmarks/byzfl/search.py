"""ByzFL's search for the strength of LIE, for `causes.yaml`."""

from torch import Tensor

from fltom.attacks import Attack, Cohort

TRIES, FIRST_STRIDE, SHRINKING = 20, 10.0, 0.8


class UnboundedSearch(Attack):
    """z climbs from zero, in strides that double until one does no more harm, and that shrink from then on."""

    reads_own = False

    def craft(self, cohort: Cohort) -> Tensor:
        mean, spread = cohort.mean, cohort.spread

        def harm_of(z: float) -> float:
            return float((cohort.trial(mean - z * spread) - mean).norm())

        best_z, most_harm = 0.0, harm_of(0.0)
        stride, growing = FIRST_STRIDE, True
        for _ in range(TRIES - 1):
            harm = harm_of(best_z + stride)
            if harm > most_harm:
                best_z, most_harm = best_z + stride, harm
            else:
                growing = False
            stride *= 2 if growing else SHRINKING
        return mean - best_z * spread
