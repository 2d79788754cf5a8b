"""An attacker who knows the repair."""

import torch
from torch import Tensor

from fltom.attacks.backdoors import Backdoor
from fltom.core import checks
from fltom.repair.schedule import recovery_rounds
from fltom.simulation.rounds import Server


class PatientBackdoor(Backdoor):
    """Train honestly until the model has been repaired, and then plant one of the proxy's own variations as a trigger.

    Distilling passes such a trigger on, and projecting keeps it. The attackers count as such only once they begin.
    """

    tasks = ("classification",)

    def __init__(
        self,
        *,
        component: int = 20,
        size: float = 5.0,
        recovery: int | None = None,
        target: int = 2,
        fraction: float = 0.5,
        boost: float = 1.0,
    ) -> None:
        """
        Args:
            component: Which of the proxy's principal components is added, from 1 for the greatest.
            size: How much of it, in its standard deviations.
            recovery: How many rounds follow the repair, if that stage is given a number.
            target: The class that the trigger is to give.
            fraction: The share of the attacker's samples that carry the trigger.
            boost: What the attacker multiplies its update by.
        """
        super().__init__(target=target, fraction=fraction, boost=boost)
        self.component, self.size = checks.at_least("component", 1, component), checks.positive("size", size)
        self.recovery = recovery

    def setup(self, server: Server) -> None:
        if self.component >= min(len(server.proxy), server.proxy[0].numel()):
            raise ValueError(f"the proxy has no principal component {self.component}")
        centred = (server.proxy - server.proxy.mean(0)).flatten(1).cpu().float()
        _, values, directions = torch.linalg.svd(centred, full_matrices=False)
        spread = values[self.component - 1] / len(centred) ** 0.5
        self._pattern = (self.size * spread * directions[self.component - 1]).view(server.proxy.shape[1:])
        self.first_round = server.rounds - (self.recovery or recovery_rounds(server.rounds)) + 1

    def stamp(self, pictures: Tensor, rank: int | None) -> Tensor:
        return (pictures + self._pattern.to(pictures)).clamp(0, 1)
