"""The clients' side of a round: local training and belief extraction; and scoring the result."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from lightning import LightningModule
from torch import nn
from torchmetrics import Metric

from fltom.belief.responses import RoundProbes
from fltom.core import checks
from fltom.core.layout import Layout, Weights, frozen_parameters
from fltom.core.replica import Replica
from fltom.core.seeds import derive, seeded, stream
from fltom.lightning_modules.start import head_started, load_start
from fltom.migrations import checkpoints
from fltom.simulation.execution import CohortTraining, Execution
from fltom.simulation.optimizers import Moments, Optimizer
from fltom.simulation.personal import PersonalLayers, freeze_all_but
from fltom.simulation.plan import MOMENTUM, STEPS, TrainingPlan
from fltom.simulation.rounds import Client, Uploads
from fltom.simulation.sending import prepare_
from fltom.simulation.starts import Starts
from fltom.simulation.training import LocalTraining, RateSchedule
from fltom.tasks.base import Task
from fltom.tasks.models import hub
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
        trainable: list[str] | None = None,
        personal: list[str] | None = None,
        scaffold: bool = False,
        optimizer: Optimizer = "sgd",
        lr: float = 0.02,
        lr_drop: int | None = None,
        lr_schedule: RateSchedule = "constant",
        lr_decay: float = 1.0,
        lr_warmup: int = 0,
        momentum: float = MOMENTUM,
        lasting_momentum: bool = False,
        weight_decay: float = 0.0,
        clip_norm: float | None = None,
        prox: float = 0.0,
        steps: int = STEPS,
        fewest_steps: int | None = None,
        epochs: float | None = None,
        batch_size: int = 32,
        augment: bool = False,
        execution: Execution = "auto",
        seed: int = 0,
    ) -> None:
        """
        Args:
            network: A built-in or torchvision model, hf-hub:NAME for a pre-trained one of timm's, or a class path,
                which may have init_args; for boxes, an ultralytics name, .yaml or .pt file. If none is named, your own
                data gets one that suits it.
            weights: Start from this file: an earlier run's model.safetensors, or a state dict that torch.save wrote.
            head_start: First train centrally on the pre-training split, for this many steps. The result is cached.
            trainable: Freeze all parameters but these: patterns such as layer4.*, or head, or batchnorm.
            personal: Likewise, the layers that stay with each client: batchnorm is FedBN, and head is FedPer.
            scaffold: Correct each step by SCAFFOLD's control variates.
            optimizer: The clients' optimizer.
            lr: Its learning rate.
            lr_drop: From this round on, the rate is a fifth of that.
            lr_schedule: The rate stays, or falls along half a cosine to nearly zero in the last round.
            lr_decay: What the rate is multiplied by after each round.
            lr_warmup: For this many rounds the rate rises in equal steps.
            momentum: Its momentum, for sgd.
            lasting_momentum: Each client keeps its optimizer's state from round to round, and does not start anew.
            weight_decay: As in torch: decoupled for adamw, and added to the gradient otherwise.
            clip_norm: Each gradient is shortened to this length.
            prox: FedProx's mu, the weight of half the squared distance from the round's start.
            steps: How many steps a client takes in a round.
            fewest_steps: If given, each client has its own number of steps, drawn once from this to `steps`.
            epochs: Passes over its data in the place of `steps`, so that a large client takes more steps.
            batch_size: How many samples a step takes.
            augment: Vary the training images.
            execution: How clients are trained: one by one (plain), in threads, or batched by torch.func.
            seed: Decides the first weights and the clients' batches.
        """
        super().__init__()
        self.automatic_optimization = False
        self.network_name, self.execution, self.seed = network, execution, seed
        self.start_file = Path(weights).expanduser() if weights else None
        self.trainable, self.personal, self.scaffold = trainable, personal, scaffold
        self._restored_starts: dict[str, Any] | None = None
        self.head_start = checks.at_least("model.head_start", 0, head_start)
        self.local = LocalTraining(
            optimizer=optimizer,
            lr=lr,
            lr_schedule=lr_schedule,
            lr_decay=lr_decay,
            lr_warmup=lr_warmup,
            momentum=momentum,
            weight_decay=weight_decay,
            clip_norm=clip_norm,
            prox=prox,
            steps=steps,
            epochs=epochs,
            batch_size=batch_size,
            augment=augment,
        )
        self.plan = TrainingPlan(
            usual=self.local, fewest_steps=fewest_steps, lr_drop=lr_drop, lasting_momentum=lasting_momentum, seed=seed
        )
        self.moments: dict[int, Moments] = {}  # of the clients' optimizers, by id, if they last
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
        self.build(self.trainer.datamodule, self.trainer.strategy.root_device)  # type: ignore[attr-defined]

    def build(self, data: Any, device: torch.device | str) -> None:
        """Make the network, with the weights that the first round starts from."""
        self.task = data.task
        # Every seed shares one head start, as it would share published weights.
        with seeded(0 if self.head_start else self.seed, "first weights"):
            self.network = self.task.build(self.network_name)
        self.layout = Layout(self.network)
        if self.start_file:
            load_start(self.network, self.start_file)
        if self.head_start:
            samples = data.pretraining_samples().to(device)
            self.network.load_state_dict(head_started(self.network.to(device), self.task, samples, self.head_start))
        if self.trainable:
            freeze_all_but(self.network, self.trainable)
        is_from_hub = str(self.network_name).startswith(hub.PREFIX)
        is_tuned = self.start_file or self.head_start or is_from_hub or frozen_parameters(self.network)
        self.pretrained = self.weights() if is_tuned else None

    def on_fit_start(self) -> None:
        data = self.trainer.datamodule  # type: ignore[attr-defined]
        self.replica, self.plan = Replica(self.network), replace(self.plan, quirks=data.quirks)
        personal = PersonalLayers(self.network, self.personal) if self.personal else None
        self.starts = Starts(personal, scaffold=self.scaffold, quirks=data.quirks, seed=self.seed)
        if self._restored_starts:
            self.starts.load_state_dict(self._restored_starts)
        example = data.shards[0][:2].to(self.device)
        unbatched = "each client has a correction of its own" if self.scaffold else self.plan.unbatched()
        self.cohort_training = CohortTraining(self.local, self.task, self.replica, self.execution, example, unbatched)
        trained = {name for name, parameter in self.network.named_parameters() if parameter.requires_grad}
        self._trained = [place for name, place in self.layout.places().items() if name in trained]

    def on_train_start(self) -> None:
        self._rounds = self.trainer.estimated_stepping_batches
        self.plan.check(list(map(len, self.trainer.datamodule.shards)), self._rounds)  # type: ignore[attr-defined]

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.network.parameters(), lr=1.0)

    def weights(self) -> Weights:
        return self.layout.flatten(self.network.state_dict())

    def train_clients(self, clients: Sequence[Client], broadcast: Weights) -> Uploads:
        """Train each client, and extract its belief if the round has a challenge."""
        began = time.perf_counter()
        uploads = self.trained(clients, broadcast)
        ended = time.perf_counter()
        if self.probe is not None:
            beliefs = self.probe.unanswered(len(clients))
            busy = [row for row, client in enumerate(clients) if not client.idle]
            beliefs[busy] = self.probe.beliefs(busy, partial(uploads.weights, broadcast=broadcast))
            uploads = replace(uploads, beliefs=beliefs, claims=beliefs.clone())
        self.seconds = {"training": ended - began, "beliefs": time.perf_counter() - ended}
        return uploads

    def trained(self, clients: Sequence[Client], broadcast: Weights) -> Uploads:
        """What the clients send, but for their beliefs."""
        round = self.current_epoch + 1
        mixed = self.trainer.precision == "bf16-mixed"
        seeds = [derive(self.seed, round, client.id) for client in clients]
        ways = [self.plan.of(client.id, round, self._rounds) for client in clients]
        keeping = [client.id for client in clients if self.plan.lasting_momentum and not client.idle]
        self._next_moments = {id: list(self.moments.get(id, [])) for id in keeping}
        # Autocast's cache would go on using the weights of the first step.
        with torch.autocast(self.device.type, torch.bfloat16, enabled=mixed, cache_enabled=False):
            prepared = [self.starts.prepared(client, broadcast, round) for client in clients]
            sent = self.cohort_training.run(prepared, broadcast, seeds, ways, self._next_moments)
        self._next_kept = {
            client.id: self.starts.sent(client, Weights(*rows), broadcast, round, self.layout)
            for client, *rows in zip(clients, *sent, strict=True)
            if not client.idle
        }
        for client, update, seed in zip(clients, sent.parameters, seeds, strict=True):
            if (quirk := self.plan.quirks[client.id]).dp_clip or quirk.top_k or quirk.bits:
                offset = client.start.parameters - broadcast.parameters if client.start else 0  # no part of its step
                prepare_(update.sub_(offset), quirk, self._trained, stream(seed, "privacy"))
                update.add_(offset)
        return Uploads(
            clients=torch.tensor([client.id for client in clients], dtype=torch.int64),
            updates=sent.parameters,
            buffers=sent.buffers,
            counters=sent.counters,
            samples=torch.tensor([len(client.data) for client in clients], dtype=torch.int64),
            reports=torch.tensor([client.report for client in clients]),
            steps=torch.tensor(
                [way.steps_for(len(client.data)) for way, client in zip(ways, clients, strict=True)]
            ).long(),
        )

    def training_step(self, batch: list[Client], batch_idx: int) -> None:
        self.scores, self.delivered = {}, {}
        self.outbox = self.train_clients(batch, broadcast := self.weights())
        if self.plan.lasting_momentum:
            self.moments |= self._of_all_ranks(self._next_moments)
        kept = self._of_all_ranks(self._next_kept) if self.starts.keeps_models else {}
        optimizer: Any = self.optimizers()
        optimizer.step()  # the round callback has just set the gradient to global minus aggregate
        optimizer.zero_grad()
        self.starts.end_round(broadcast, kept)
        if self.outbox is not None:
            raise RuntimeError("nobody took the clients' uploads: add the FederatedRound callback to the trainer")

    def _of_all_ranks(self, own: dict[int, Any]) -> dict[int, Any]:
        """Every rank keeps what every client does, since a client may train on another rank in the next round."""
        parts = [own] * self.trainer.world_size
        if len(parts) > 1:
            torch.distributed.all_gather_object(parts, own)
        return {client: kept for part in parts for client, kept in part.items()}

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["moments"], checkpoint["starts"] = self.moments, self.starts.state_dict()
        # Only a run that is resumed after its last round needs these, to finish its folder.
        delivered = self.delivered if self.current_epoch + 1 == self.trainer.max_epochs else {}
        checkpoint["delivered"] = {id: tuple(weights) for id, weights in delivered.items()}

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if "fltom" in checkpoint:  # a command wrote it. Lightning calls this hook before any callback gets its state
            checkpoints.upgrade(checkpoint, self.trainer.ckpt_path)
        self.moments, self._restored_starts = checkpoint["moments"], checkpoint["starts"]
        self.delivered = {id: Weights(*weights) for id, weights in checkpoint["delivered"].items()}

    def on_validation_epoch_start(self) -> None:
        self._began = time.perf_counter()
        several = len(self.triggers) * (len(self.triggers) > 1)
        self._clean, self._triggered, *self._of_each = (
            self.task.metrics(self.device, across_ranks=True) for _ in range(2 + several)
        )

    def validation_step(self, batch: Samples, batch_idx: int) -> None:
        batch = batch.decoded()
        if not self.delivered:
            self._measure(self.network, batch)
        # With a model for each client, the test set is dealt out among them: their mean score at the cost of one.
        for position, weights in enumerate(self.delivered.values()):
            self._measure(self.replica.load(weights).eval(), batch[batch.ids % len(self.delivered) == position])

    def _measure(self, model: nn.Module, batch: Samples) -> None:
        stamped = [trigger(batch) for trigger in self.triggers]
        work: list[tuple[Samples, dict[str, Metric]]] = [(batch, self._clean)]
        work += [*((samples, self._triggered) for samples in stamped), *zip(stamped, self._of_each, strict=False)]
        for samples, metrics in work:
            if len(samples):
                with torch.autocast(self.device.type, enabled=False):
                    self.task.measure(model, samples, metrics)

    def on_validation_epoch_end(self) -> None:
        self.scores = self.task.results(self._clean)
        if self.triggers:
            self.scores["attack_success_rate"] = self.task.results(self._triggered)[self.task.score]
        for number, metrics in enumerate(self._of_each, 1):
            self.scores[f"attack_success_rate_{number}"] = self.task.results(metrics)[self.task.score]
        self.seconds["evaluation"] = time.perf_counter() - self._began
        self.log_dict(self.scores, prog_bar=True, logger=False, sync_dist=self.trainer.world_size > 1)
