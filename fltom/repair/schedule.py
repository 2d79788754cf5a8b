"""When a federation repairs its model: once in full, with rounds left to recover, and lightly after the last."""

import warnings

from torch import Tensor

from fltom.core import checks
from fltom.core.layout import State
from fltom.repair.repairer import LIGHT, WHOLE, Repairer, WorseModelError

RECOVERY = 0.3  # of the rounds
WON_BACK, FINAL_LOSS = 0.15, 0.03  # the most that the whole repair may lose, and the light one


def recovery_rounds(rounds: int) -> int:
    return max(1, round(RECOVERY * rounds))


class RepairSchedule:
    """
    Attributes:
        tried: The round after which the whole repair was tried, or 0. It is all that a restart must be told.
    """

    def __init__(self, repairer: Repairer, rounds: int, *, recovery: int | None = None, effort: float = 1.0) -> None:
        """`recovery` is how many of the `rounds` follow the whole repair."""
        self._repairer, self._effort = repairer, checks.positive("effort", effort)
        self._last = checks.at_least("the number of rounds, for a repair,", 2, rounds)
        recovery = recovery_rounds(rounds) if recovery is None else recovery
        if not 1 <= recovery < rounds:
            raise ValueError(f"recovery must be from 1 to {rounds - 1} of the {rounds} rounds, not {recovery}")
        self._first = rounds - recovery
        self.tried = 0

    def after(self, round: int, state: State) -> dict[str, Tensor] | None:
        """The repaired form of this round's aggregate, if a repair is due and does not cost too much."""
        self._repairer.check_holds_all(state)
        is_last = round == self._last
        if self._first <= round < self._last and (self.tried < self._first or self.tried == round):
            phases, max_loss, self.tried = WHOLE, WON_BACK, round
        elif is_last:
            phases, max_loss = LIGHT, FINAL_LOSS
        else:
            return None
        try:
            repaired = self._repairer.repaired(state, phases, effort=self._effort, max_loss=max_loss, progress=False)
        except WorseModelError as error:
            warnings.warn(f"the model is not repaired after round {round}, as {error}", RuntimeWarning, stacklevel=3)
            return None
        return repaired.state
