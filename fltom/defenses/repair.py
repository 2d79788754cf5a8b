"""Repair as a stage in the simulator."""

from typing import Any

from fltom.belief.inspection import inspected
from fltom.core import checks
from fltom.core.layout import Weights
from fltom.defenses.base import Afterwards
from fltom.repair.repairer import Repairer
from fltom.repair.schedule import RepairSchedule
from fltom.simulation.rounds import Server, View


class Repair(Afterwards):
    """Repair the model some rounds before the end, and lightly once more after the last."""

    repairs = True

    def __init__(self, *, recovery: int | None = None, effort: float = 1.0) -> None:
        """
        Args:
            recovery: How many rounds follow the first repair: by default 30% of them.
            effort: What a repair's numbers of steps and searches are multiplied by.
        """
        self.recovery, self.effort = recovery, checks.positive("effort", effort)

    def setup(self, server: Server) -> None:
        if not 0 < server.rounds < float("inf"):
            raise ValueError("repair needs a last round: give --trainer.max_epochs")
        start = server.pretrained and server.replica.layout.views(server.pretrained)
        found = inspected(server.replica.model, server.proxy, server.task.name, None)
        repairer = Repairer(server.replica.model, found, start=start, seed=server.seed)
        self._schedule = RepairSchedule(repairer, server.rounds, recovery=self.recovery, effort=self.effort)

    def revise(self, view: View, aggregate: Weights) -> Weights | None:
        layout = view.server.replica.layout
        repaired = self._schedule.after(view.round, layout.views(aggregate))
        return None if repaired is None else layout.flatten(repaired)

    def state_dict(self) -> dict[Any, Any]:
        return {"tried": self._schedule.tried}

    def load_state_dict(self, state: dict[Any, Any]) -> None:
        self._schedule.tried = state["tried"]
