"""One round on the server: attack, defense and step."""

import math
import time
import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from lightning import Callback, Trainer

from fltom.attacks import Attack, Schedule
from fltom.attacks.adversary import Adversary
from fltom.belief.definition import with_rounding_noise
from fltom.callbacks.gathering import gathered
from fltom.core import checks
from fltom.core.layout import Weights
from fltom.core.limits import check_cohort
from fltom.core.seeds import stream
from fltom.defenses import Chain, Defense, Mixer
from fltom.defenses.averaging import Oracle
from fltom.defenses.base import admitted_rows
from fltom.defenses.fltom import FLToM
from fltom.simulation.rounds import SCORED_ROUNDS, Client, RoundResult, Server, View
from fltom.simulation.secure_sums import behind_secure_aggregation
from fltom.simulation.server_optimizer import ServerOptimizer

CLAIM_NOISE = 1e-3  # honest claims come from other hardware


class FederatedRound(Callback):
    """Gathers the uploads of a `FederatedModule`, lets the attack at them, and applies the defense's decision.

    Every rank does the same on the same uploads, so no decision needs to travel.
    """

    view: View  # the current round as it was sent, for recorders
    result: RoundResult

    def __init__(
        self,
        *,
        attack: Attack,
        defense: Defense,
        malicious: float,
        schedule: Schedule | None = None,
        optimizer: ServerOptimizer | None = None,
        seed: int = 0,
        attackers: Sequence[int | str] = (),
    ) -> None:
        self.attack, self.defense = attack, Chain(stages=[defense])
        self.malicious = checks.fraction("malicious", malicious)
        self.schedule, self.seed = schedule or Schedule(), seed
        self._attackers = attackers
        self.optimizer = optimizer or ServerOptimizer()
        self._restored: dict[str, Any] | None = None

    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        self._data = data = trainer.datamodule  # type: ignore[attr-defined]
        self.adversary = Adversary(
            self.attack,
            malicious=self.malicious,
            schedule=self.schedule,
            clients=range(data.clients),
            task=data.task,
            seed=self.seed,
            shards=data.shards,
            named=data.clients_named(self._attackers),
        )
        for stage in self.defense.stages:
            if isinstance(stage, FLToM):
                stage.vouched = self.adversary.order[::-1]
        pl_module.triggers = [partial(backdoor.triggered, task=data.task) for backdoor in self.adversary.backdoors]
        self.server = Server(
            task=data.task,
            replica=pl_module.replica,
            training=pl_module.local,
            proxy=data.proxy_inputs.to(pl_module.device),
            trusted=data.trusted_samples.to(pl_module.device),
            rounds=trainer.estimated_stepping_batches,  # type: ignore[arg-type]
            seed=self.seed,
            clients=data.clients,
            class_names=data.task.names_of_outputs(data.class_names()),
            pretrained=pl_module.pretrained,
        )
        self._check_size(trainer, pl_module)
        if pl_module.personal and any(stage.repairs for stage in self.defense.stages):
            raise ValueError("repair needs the whole trained model, and model.personal keeps layers with the clients")
        self.defense.setup(self.server)
        self.adversary.setup(self.server)
        if self._restored is not None:
            self.attack.load_state_dict(self._restored["attack"])
            self.defense.load_state_dict(self._restored["defense"])
            self.optimizer.load_state_dict(self._restored["optimizer"])
        if self.adversary.count and 0 < self.server.rounds < self.schedule.start:
            warnings.warn(
                f"nobody attacks, as schedule.start is after round {self.server.rounds}, the last", stacklevel=1
            )

    def _check_size(self, trainer: Trainer, module: Any) -> None:
        cohort, stages = self._data.clients_per_round, self.defense.deciding
        seen = min(self._data.clients, cohort * self.server.rounds)
        copies = 1 + max(self.adversary.crafts, len(stages) > 1, *(isinstance(stage, Mixer) for stage in stages))
        # A remembered model is there three times while a checkpoint is written.
        moments = module.plan.lasting_momentum * (1 if module.local.optimizer == "sgd" else 2)
        models = cohort * copies + 3 * seen * (
            moments + module.starts.keeps_models + sum(stage.remembers_models for stage in stages)
        )
        size = sum(vector.nbytes for vector in module.weights())
        processes = trainer.num_devices if module.device.type == "cpu" else 1
        check_cohort(
            cohort, models, size, module.device, processes, advice="sample fewer with --data.clients_per_round"
        )

    def on_train_batch_start(self, trainer: Trainer, pl_module: Any, batch: list[Client], batch_idx: int) -> None:
        began, round = time.perf_counter(), trainer.current_epoch + 1
        fading = self.adversary.backdoors and round >= (self.schedule.stop or math.inf)
        if fading or round > self.server.rounds - SCORED_ROUNDS:
            trainer.check_val_every_n_epoch = 1
        for held in ("view", "result"):  # or two rounds' uploads would be in memory at once
            vars(self).pop(held, None)
        self._broadcast = pl_module.weights()
        seed = self.defense.challenge(round)
        server = self.server
        pl_module.probe = None if seed is None else server.probes(self._broadcast, seed, additive=self.defense.additive)
        self.adversary.adapt(round, self._data.cohort(round), self._broadcast, server)
        self.adversary.recruit(round, batch)
        for client in batch:
            self.defense.prepare(client, self._broadcast, server)
        if not len(self._broadcast.buffers):  # buffers are never crafted, so they must come from real training
            self.adversary.spare(round, batch, self._data.cohort(round))
        self._preparing = time.perf_counter() - began

    def on_before_optimizer_step(self, trainer: Trainer, pl_module: Any, optimizer: Any) -> None:
        uploads, pl_module.outbox = pl_module.outbox, None
        if trainer.world_size > 1:
            uploads = gathered(uploads, pl_module.device)
        round, clients = trainer.current_epoch + 1, uploads.clients.tolist()
        share = self.adversary.count / self._data.clients or 0.2
        view = View(round, self._broadcast, uploads, int(share * len(uploads) + 0.5), self.server, pl_module.probe)
        truth = self.adversary.truth(round, clients)
        for stage in self.defense.stages:
            if isinstance(stage, Oracle):
                stage.truth = dict(zip(clients, truth, strict=True))
        with torch.autocast(pl_module.device.type, enabled=False):  # this hook runs inside Lightning's
            began = time.perf_counter()
            self.adversary.tamper(view, lambda tried: self.defense.trial(self._received(tried)))
            self.view = view
            attacked = time.perf_counter()
            received = self._received(view)
            decision = self.defense.decide(received)
            assert decision.verdicts is not None
            sent, kept = self.view.uploads, admitted_rows(decision.verdicts)
            update = decision.update
            if kept.any():
                corrected = pl_module.starts.server_step(update, sent, kept, len(sent) / self._data.clients)
                update = self.optimizer.step(corrected, round)
            aggregate = decision.buffers or self.defense.merge_buffers(view, kept)
            aggregate = aggregate._replace(parameters=self._broadcast.parameters + update)
            if revised := self._revised(trainer, received, aggregate):
                update, aggregate = revised.parameters - self._broadcast.parameters, revised
            _step(pl_module, update, aggregate)
        seconds = {"attack": attacked - began, "defense": time.perf_counter() - attacked + self._preparing}
        seconds = pl_module.seconds | seconds
        self.result = RoundResult(round, sent, decision.verdicts, truth, seconds, self.defense.repaired)

    def _revised(self, trainer: Trainer, received: View, aggregate: Weights) -> Weights | None:
        """The first rank's, since a revision trains the model, and GPUs do not all round alike."""
        revised = self.defense.revise(received, aggregate)
        if trainer.world_size == 1:
            return revised
        vectors = trainer.strategy.broadcast(revised and [vector.cpu() for vector in revised])
        return Weights(*(vector.to(aggregate.parameters.device) for vector in vectors)) if vectors else None

    def on_train_batch_end(self, trainer: Trainer, pl_module: Any, *_: Any) -> None:
        if self.defense.repaired:
            pl_module.starts.restart()
            pl_module.moments.clear()
            self.optimizer.load_state_dict({})

    def on_validation_start(self, trainer: Trainer, pl_module: Any) -> None:
        if trainer.sanity_checking:
            return
        final, attackers = pl_module.weights(), self.adversary.roles(self.result.round)
        honest = [Client(id, shard) for id, shard in enumerate(self._data.shards) if id not in attackers]
        with torch.inference_mode(False):
            models = {client.id: self.defense.deliver(client, final, self.server) for client in honest}
            models = {id: pl_module.starts.personalised(id, model or final) or model for id, model in models.items()}
        pl_module.delivered = {id: model for id, model in models.items() if model is not None}

    def _received(self, view: View) -> View:
        if view.uploads.claims is None:
            return view
        claims = with_rounding_noise(view.uploads.claims, CLAIM_NOISE, stream(self.seed, "claims", view.round))
        view = replace(view, uploads=replace(view.uploads, claims=claims))
        return behind_secure_aggregation(view) if self.defense.secure else view

    def state_dict(self) -> dict[str, Any]:
        return {
            "attack": self.attack.state_dict(),
            "defense": self.defense.state_dict(),
            "optimizer": self.optimizer.state_dict(),
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._restored = state_dict  # applied once the defense is set up


def _step(module: Any, update: torch.Tensor, aggregate: Weights) -> None:
    """Set the gradients for the server's SGD step at rate 1, and copy the buffers."""
    values = module.layout.views(aggregate._replace(parameters=-update.to(aggregate.parameters)))
    for name, tensor in module.network.state_dict(keep_vars=True).items():
        if isinstance(tensor, torch.nn.Parameter):
            tensor.grad = values[name]
        else:
            tensor.copy_(values[name])
