"""The clients of a corpus's run."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from torch import Tensor

from fltom.attacks.adversary import Adversary
from fltom.core.layout import Weights
from fltom.lightning_modules.federated import FederatedModule
from fltom.simulation.rounds import Client, Uploads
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
        super().__init__(**options)
        self._poisoner, self._central_steps, self._own_heads = poisoner, central_steps, own_heads
        self._heads: dict[int, Tensor] = {}  # by client: its head minus the server's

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

    def trained(self, clients: Sequence[Client], broadcast: Weights) -> Uploads:
        if not self._own_heads:
            return super().trained(clients, broadcast)
        head = slice(self.layout.places()[self.layout.last_weight()].start, None)
        for client in (client for client in clients if client.id in self._heads):
            client.start = broadcast._replace(parameters=broadcast.parameters.clone())
            client.start.parameters[head] += self._heads[client.id]
        uploads = super().trained(clients, broadcast)
        self._heads |= {
            client.id: update[head].clone() for client, update in zip(clients, uploads.updates, strict=True)
        }
        uploads.updates[:, head] = 0
        return uploads
