"""The clients' side of a round: local training and belief extraction; and scoring the result."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from lightning import LightningModule
from torch import nn
from torchmetrics import Metric

from fltom.belief.responses import RoundProbes
from fltom.core import checks
from fltom.core.layout import Layout, Weights
from fltom.core.replica import Replica
from fltom.core.seeds import derive, seeded
from fltom.lightning_modules.start import head_started, load_start
from fltom.simulation.execution import CohortTraining, Execution
from fltom.simulation.rounds import Client, Uploads
from fltom.simulation.training import LocalTraining, Optimizer
from fltom.tasks.base import Task
from fltom.tasks.samples import Samples

PRECISIONS = ("32-true", "bf16-mixed")


class FederatedModule(LightningModule):
    """The global model. A training step trains this rank's clients and leaves their uploads for the server."""

    network: nn.Module
    task: Task
    replica: Replica

    def __init__(
        self,
        *,
        network: dict[str, Any] | str = "small-cnn",
        weights: str | None = None,
        head_start: int = 0,
        optimizer: Optimizer = "sgd",
        lr: float = 0.02,
        lr_drop: int | None = None,
        momentum: float = 0.9,
        steps: int = 5,
        fewest_steps: int | None = None,
        batch_size: int = 32,
        augment: bool = False,
        execution: Execution = "auto",
        seed: int = 0,
    ) -> None:
        """
        Args:
            network: A built-in or torchvision classifier, or a class path, which may have init_args; for boxes, an
                ultralytics name, .yaml or .pt file.
            weights: Start from this safetensors file, such as an earlier run's model.safetensors.
            head_start: First train centrally on the pre-training split, for this many steps. The result is cached.
            optimizer: The clients' optimizer, made anew for each client in each round.
            lr: Its learning rate.
            lr_drop: From this round on, the rate is a fifth of that.
            momentum: Its momentum, for sgd.
            steps: How many steps a client takes in a round.
            fewest_steps: If given, each client has its own number of steps, drawn once from this to `steps`.
            batch_size: How many samples a step takes.
            augment: Vary the training images.
            execution: How clients are trained: one by one (plain), in threads, or batched by torch.func.
            seed: Decides the first weights and the clients' batches.
        """
        super().__init__()
        self.automatic_optimization = False
        self.network_name, self.execution, self.seed = network, execution, seed
        self.start_file = Path(weights).expanduser() if weights else None
        self.head_start = checks.at_least("model.head_start", 0, head_start)
        self.local = LocalTraining(
            optimizer=optimizer, lr=lr, momentum=momentum, steps=steps, batch_size=batch_size, augment=augment
        )
        self.lr_drop = math.inf if lr_drop is None else checks.at_least("model.lr_drop", 1, lr_drop)
        self.fewest_steps = steps if fewest_steps is None else fewest_steps
        if not 1 <= self.fewest_steps <= steps:
            raise ValueError(f"model.fewest_steps must be from 1 to model.steps, {steps}, not {fewest_steps}")
        # The round callback sets these four, and empties the outbox.
        self.probe: RoundProbes | None = None
        self.triggers: Sequence[Callable[[Samples], Samples]] = ()
        self.delivered: dict[int, Weights] = {}
        self.outbox: Uploads | None = None
        self.seconds: dict[str, float] = {}
        self.scores: dict[str, float] = {}

    def setup(self, stage: str) -> None:
        if self.trainer.precision not in PRECISIONS:
            raise ValueError(
                f"precision {self.trainer.precision} is not supported: clients train without a loss scaler, and the "
                f"server adds updates in float32. Use {' or '.join(PRECISIONS)}."
            )
        data = self.trainer.datamodule  # type: ignore[attr-defined]
        self.task = data.task
        # Every seed shares one head start, as it would share published weights.
        with seeded(0 if self.head_start else self.seed, "first weights"):
            self.network = self.task.build(self.network_name)
        self.layout = Layout(self.network)
        if self.start_file:
            load_start(self.network, self.start_file)
        if self.head_start:
            device = self.trainer.strategy.root_device
            samples = data.pretraining_samples().to(device)
            self.network.load_state_dict(head_started(self.network.to(device), self.task, samples, self.head_start))

    def on_fit_start(self) -> None:
        self.replica = Replica(self.network)
        example = self.trainer.datamodule.shards[0][:2].to(self.device)  # type: ignore[attr-defined]
        uneven = self.fewest_steps < self.local.steps
        self.cohort_training = CohortTraining(self.local, self.task, self.replica, self.execution, example, uneven)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.network.parameters(), lr=1.0)

    def weights(self) -> Weights:
        return self.layout.flatten(self.network.state_dict())

    def train_clients(self, clients: Sequence[Client], broadcast: Weights) -> Uploads:
        """Train each client, and extract its belief if the round has a challenge."""
        began, round = time.perf_counter(), self.current_epoch + 1
        mixed = self.trainer.precision == "bf16-mixed"
        seeds = [derive(self.seed, round, client.id) for client in clients]
        choices = range(self.fewest_steps, self.local.steps + 1)
        steps = [choices[derive(self.seed, "steps", client.id) % len(choices)] for client in clients]
        training = replace(self.local, lr=self.local.lr / 5) if round >= self.lr_drop else self.local
        ways = [replace(training, steps=own) for own in steps]
        # Autocast's cache would go on using the weights of the first step.
        with torch.autocast(self.device.type, torch.bfloat16, enabled=mixed, cache_enabled=False):
            sent = self.cohort_training.run(clients, broadcast, seeds, ways)
        uploads = Uploads(
            clients=torch.tensor([client.id for client in clients]),
            updates=sent.parameters,
            buffers=sent.buffers,
            counters=sent.counters,
            samples=torch.tensor([len(client.data) for client in clients]),
            reports=torch.tensor([client.report for client in clients]),
        )
        ended = time.perf_counter()
        if self.probe is not None:
            beliefs, changes = self.probe.unanswered(len(clients))
            busy = [row for row, client in enumerate(clients) if not client.idle]
            beliefs[busy], changes[busy] = self.probe.responses(busy, lambda row: uploads.weights(row, broadcast))
            uploads = replace(uploads, beliefs=beliefs, claims=beliefs.clone(), changes=changes)
        self.seconds = {"training": ended - began, "beliefs": time.perf_counter() - ended}
        return uploads

    def training_step(self, batch: list[Client], batch_idx: int) -> None:
        self.scores, self.delivered = {}, {}
        self.outbox = self.train_clients(batch, self.weights())
        optimizer: Any = self.optimizers()
        optimizer.step()  # the round callback has just set the gradient to global minus aggregate
        optimizer.zero_grad()
        if self.outbox is not None:
            raise RuntimeError("nobody took the clients' uploads: add the FederatedRound callback to the trainer")

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        # Only a run that is resumed after its last round needs these, to finish its folder.
        if self.current_epoch + 1 == self.trainer.max_epochs:
            checkpoint["delivered"] = {id: tuple(weights) for id, weights in self.delivered.items()}

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.delivered = {id: Weights(*weights) for id, weights in checkpoint.get("delivered", {}).items()}

    def on_validation_epoch_start(self) -> None:
        self._began = time.perf_counter()
        self._clean, self._triggered = (self.task.metrics(self.device, across_ranks=True) for _ in range(2))

    def validation_step(self, batch: Samples, batch_idx: int) -> None:
        batch = batch.decoded()
        if not self.delivered:
            self._measure(self.network, batch)
        # With a model for each client, the test set is dealt out among them: their mean score at the cost of one.
        for position, weights in enumerate(self.delivered.values()):
            self._measure(self.replica.load(weights).eval(), batch[batch.ids % len(self.delivered) == position])

    def _measure(self, model: nn.Module, batch: Samples) -> None:
        work: list[tuple[Samples, dict[str, Metric]]] = [(batch, self._clean)]
        for samples, metrics in work + [(trigger(batch), self._triggered) for trigger in self.triggers]:
            if len(samples):
                with torch.autocast(self.device.type, enabled=False):
                    self.task.measure(model, samples, metrics)

    def on_validation_epoch_end(self) -> None:
        self.scores = self.task.results(self._clean)
        if self.triggers:
            self.scores["attack_success_rate"] = self.task.results(self._triggered)[self.task.score]
        self.seconds["evaluation"] = time.perf_counter() - self._began
        self.log_dict(self.scores, prog_bar=True, logger=False, sync_dist=self.trainer.world_size > 1)
