"""Training a round's clients in the way that is fastest for the model and the device."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Literal

import torch
from torch import nn

from fltom.core.layout import Weights
from fltom.core.replica import Replica
from fltom.core.seeds import draws, seeded
from fltom.simulation.optimizers import Moments
from fltom.simulation.rounds import Client
from fltom.simulation.training import LocalTraining
from fltom.tasks.base import Task
from fltom.tasks.samples import Samples

Execution = Literal["auto", "plain", "threads", "batched"]

SMALL = {"cpu": 100_000, "cuda": 1_000_000}  # parameters; a larger model keeps the device busy with one client
GROUP = {"cpu": 1_000_000, "cuda": 30_000_000}  # parameters in one batch of clients; a CPU's must fit its cache


def _computes_weight(layer: nn.Module) -> bool:
    return bool(layer._forward_pre_hooks) and any(isinstance(value, torch.Tensor) for value in vars(layer).values())


class CohortTraining:
    """Trains many clients. Every way gives the plain way's weights, to rounding.

    The way follows from the model and the device, and not from a timing, so that one seed gives one result.
    """

    def __init__(
        self,
        training: LocalTraining,
        task: Task,
        replica: Replica,
        execution: Execution,
        example: Samples,
        unbatched: str | None = None,
    ) -> None:
        """`unbatched` says why the clients cannot be trained as one batch, if the caller knows a reason."""
        self._training, self._task, self._replica, self._unbatched = training, task, replica, unbatched
        self._size = sum(parameter.numel() for parameter in replica.model.parameters())
        self._example = list(replace(training, steps=1, epochs=None, batch_size=2).batches(task, example, 0))
        if execution == "auto":
            execution = next(way for way in self._preferred() if self._obstacle(way) is None)
        elif obstacle := self._obstacle(execution):
            raise ValueError(f"model.execution cannot be {execution}: {obstacle}")
        self.execution = execution

    def _preferred(self) -> list[Execution]:
        # A batch of clients makes a convolution a grouped one, which is slow on a CPU.
        convolves = any(isinstance(module, nn.modules.conv._ConvNd) for module in self._replica.model.modules())
        device = self._replica.device.type
        batched = self._size <= SMALL.get(device, 0) and not (convolves and device == "cpu")
        return ["batched", "threads", "plain"] if batched else ["threads", "plain"]

    def _obstacle(self, way: Execution) -> str | None:
        replica = self._replica
        with seeded("trial", device=replica.device):
            if way == "threads":
                if replica.device.type != "cpu":
                    return "it is for a CPU"
                if draws(lambda: self._task.loss(replica.model.train(), self._example[0])):
                    return "the model draws random numbers, as dropout does, and threads share one generator"
            if way == "batched":
                if self._unbatched:
                    return self._unbatched
                if self._training.clip_norm is not None:
                    return "each client's gradient is clipped by its own norm"
                if any(map(_computes_weight, replica.model.modules())):
                    return "a hook computes a layer's weight, and would leave a batch of them in the model"
                if self._task.has_boxes:
                    return "a detector's loss differs in shape from client to client"
                try:
                    self._training.fit_batched(self._task, replica, [replica.read()] * 2, [self._example] * 2)
                except RuntimeError as error:
                    return f"torch.func cannot batch this model ({str(error).partition('.')[0]})"
        return None

    def run(
        self,
        clients: Sequence[Client],
        broadcast: Weights,
        seeds: Sequence[int],
        ways: Sequence[LocalTraining],
        moments: Mapping[int, Moments],
    ) -> Weights:
        """Three matrices with a row for each client: its update, its buffers and its counters.

        `moments` holds the optimizers' states of those clients who keep them, by id.
        """
        task = self._task
        sent = Weights(*(vector.new_empty(len(clients), len(vector)) for vector in broadcast))

        def store(row: int, trained: Weights) -> None:
            torch.sub(trained.parameters, broadcast.parameters, out=sent.parameters[row])
            sent.buffers[row], sent.counters[row] = trained.buffers, trained.counters

        def train(replica: Replica, rows: list[int]) -> None:
            training = ways[rows[0]]
            starts = [clients[row].start or broadcast for row in rows]
            batches = [training.batches(task, clients[row].data, seeds[row], clients[row].poison) for row in rows]
            if self.execution == "batched":
                trained = training.fit_batched(task, replica, starts, batches)
            else:
                client = clients[rows[0]]
                drift = None if client.correction is None else client.correction / training.steps_for(len(client.data))
                trained = [training.fit(task, replica, starts[0], batches[0], moments.get(client.id), drift)]
            for row, weights in zip(rows, trained, strict=True):
                store(row, weights)

        # Leaving a client out of a batch would change the others' rounding.
        busy = [row for row, client in enumerate(clients) if not client.idle or self.execution == "batched"]
        for row in set(range(len(clients))) - set(busy):
            store(row, broadcast)
        if self.execution == "plain":
            for row in busy:
                with seeded(seeds[row], device=self._replica.device):
                    train(self._replica, [row])
        else:
            most = max(1, GROUP.get(self._replica.device.type, 0) // self._size) if self.execution == "batched" else 1
            self._replica.each(train, [busy[start : start + most] for start in range(0, len(busy), most)])
        return sent
