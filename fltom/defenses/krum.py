"""Defenses that keep the updates with the closest neighbours."""

from collections.abc import Sequence

from fltom.core.intention import Verdict
from fltom.core.rules.krum import bulyan_selection, krum_selection, mean_around_median
from fltom.defenses.base import Defense, Filter, allowance, keeping
from fltom.defenses.statistics import WithF
from fltom.simulation.rounds import Decision, View


class MultiKrum(Filter):
    """Average the m updates that lie closest to their n - f - 2 nearest. Blanchard et al. 2017."""

    def __init__(self, *, f: int | None = None, m: int | None = None, iterative: bool = False) -> None:
        """
        Args:
            f: How many attackers to allow for. By default, as many as are configured.
            m: How many updates to keep: n - f by default, n - 2f - 2 if iterative, and 1 for plain Krum.
            iterative: Score again after each pick, as the FLToM supplement does.
        """
        self.f, self.m, self.iterative = f, m, iterative

    def screen(self, view: View) -> Sequence[Verdict]:
        f = allowance("Multi-Krum", self.f, view, (len(view.updates) - 3) // 2)
        return keeping(krum_selection(view.updates, f, self.m, iterative=self.iterative))


class Bulyan(WithF, Defense):
    """Pick n - 2f updates by Krum, and average the values nearest their median. El Mhamdi et al. 2018."""

    def decide(self, view: View) -> Decision:
        f = allowance("Bulyan", self.f, view, (len(view.updates) - 3) // 4)
        kept = bulyan_selection(view.updates, f)
        return Decision(mean_around_median(view.updates[kept], f), keeping(kept))
