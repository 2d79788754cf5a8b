"""The clients of a corpus's run."""

from dataclasses import replace
from typing import Any

from fltom.attacks.adversary import Adversary
from fltom.lightning_modules.federated import FederatedModule
from fltom.simulation.rounds import Client
from fltom.tasks.samples import Samples


class CorpusModule(FederatedModule):
    def __init__(
        self, *, poisoner: Adversary | None, central_steps: int = 0, own_heads: bool = False, **options: Any
    ) -> None:
        """
        Args:
            poisoner: The central steps learn from its clients' poison too, as if they had been let in.
            central_steps: On all clients' data, before the first round, so that short runs also show late rounds.
            own_heads: Each client trains a last layer of its own, and sends no change in it.
        """
        super().__init__(personal=["head"] if own_heads else None, **options)
        self._poisoner, self._central_steps = poisoner, central_steps

    def on_fit_start(self) -> None:
        super().on_fit_start()
        if not self._central_steps:
            return
        shards = self.trainer.datamodule.shards  # type: ignore[attr-defined]
        clients = [Client(id, shard) for id, shard in enumerate(shards)]
        if self._poisoner:
            self._poisoner.recruit(1, clients)
        pooled = Samples.join([client.poison(client.data) if client.poison else client.data for client in clients])
        central = replace(
            self.local, steps=self._central_steps, epochs=None, prox=0, batch_size=64, lr=self.local.lr / 2
        )
        weights = central.run(self.task, self.replica, self.weights(), pooled, self.seed)
        self.network.load_state_dict(self.layout.views(weights))
