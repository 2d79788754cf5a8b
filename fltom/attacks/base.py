"""What an attack is, and what it knows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from fltom.belief.responses import RoundProbes
from fltom.core.intention import Intention
from fltom.core.layout import Weights
from fltom.core.seeds import derive
from fltom.simulation.rounds import Server
from fltom.simulation.stateful import Stateful
from fltom.tasks.base import Task
from fltom.tasks.samples import Samples


@dataclass(frozen=True)
class Attacker:
    """One malicious client, as it poisons its data. `rank` counts the attack's clients from 0."""

    rank: int
    task: Task
    seed: int

    def draw(self, batch: Samples, purpose: str) -> Tensor:
        """A number in [0, 1) for each sample, which stays the same from round to round."""
        key = derive(self.seed, purpose)
        values = [derive(key, sample) >> 39 for sample in batch.ids.tolist()]
        return torch.from_numpy(np.array(values, dtype=np.float32) / 2**24).to(batch.ids.device)


@dataclass(frozen=True)
class Cohort:
    """What the attackers know once everyone has trained: everything.

    Attributes:
        broadcast: The weights that the clients trained from.
        server: What the server holds, such as the proxy.
        named: Which of the parameters have a name that matches a pattern such as `model.24.*`.
        own: The attackers' updates, one a row, as they trained them.
        honest: The honest updates; the attackers' own in a round that has no honest client.
        own_clients: The ids of the rows of `own`.
        honest_clients: The ids of the rows of `honest`.
        own_beliefs: The beliefs of `own`, if the defense asks for claims.
        honest_beliefs: The beliefs of `honest`, likewise.
        generator: Random numbers for this round.
        seed: A seed that stays the same for the whole run.
        trial: The step that the defense would take if the attackers sent these updates. It changes no state.
        admits: Which of the attackers it would admit, likewise.
        attackers: For each row of `own`, who it is and the samples that it holds.
        probe: The round's probes, if the defense asks for claims.
    """

    round: int
    broadcast: Weights
    server: Server
    named: Callable[[str], Tensor]
    own: Tensor
    honest: Tensor
    own_clients: list[int]
    honest_clients: list[int]
    own_beliefs: Tensor
    honest_beliefs: Tensor
    generator: torch.Generator
    seed: int
    trial: Callable[[Tensor], Tensor]
    admits: Callable[[Tensor], Tensor]
    attackers: Sequence[tuple[Attacker, Samples]] = ()
    probe: RoundProbes | None = None

    @property
    def parameters(self) -> Tensor:
        """The broadcast parameters."""
        return self.broadcast.parameters

    @property
    def mean(self) -> Tensor:
        return self.honest.mean(0)

    @property
    def spread(self) -> Tensor:
        """The honest updates' standard deviation in each coordinate, in its population form."""
        blocks = self.honest.split(2**16, dim=1)  # all at once would take two more copies of the updates
        return torch.cat([(block - block.mean(0)).square().mean(0).sqrt() for block in blocks])


class Attack(Stateful):
    """An attack poisons batches, crafts updates, forges claims, or does several of these. Override what it does.

    Attributes:
        intention: The truth about its attackers.
        reads_own: If false, the simulator may save the attackers' training, and `Cohort.own` is then zero.
        needs_boxes: It is for detectors alone.
        tasks: The only ones that it is for, if any.
        first_round: Until then its clients are honest, and count as honest.
    """

    intention = Intention.BYZANTINE
    first_round = 1
    reads_own = True
    needs_boxes = False
    tasks: tuple[str, ...] = ()

    def setup(self, server: Server) -> None:
        """Called once, before the first round and before any state is restored."""

    def poison(self, batch: Samples, attacker: Attacker) -> Samples:
        """The batch that the attacker trains on. Return new tensors: do not change the given ones."""
        return batch

    def craft(self, cohort: Cohort) -> Tensor:
        """The updates to send: one row for each attacker, or one vector for all."""
        return cohort.own

    def claim(self, cohort: Cohort, beliefs: Tensor) -> Tensor:
        """The beliefs to claim, given the true `beliefs` of the updates that are sent."""
        return beliefs


class NoAttack(Attack):
    """Every client is honest."""

    intention = Intention.BENIGN
