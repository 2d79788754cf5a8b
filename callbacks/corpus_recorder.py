"""Records a run's beliefs, with several attacks tried on the side in each round."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from lightning import Callback, Trainer
from torch import Tensor

from fltom.attacks import Attack, Schedule
from fltom.attacks.adversary import Adversary
from fltom.callbacks.federated_round import FederatedRound
from fltom.core.intention import CLASSES, Intention
from fltom.core.rules.geometry import norms
from fltom.core.seeds import derive
from fltom.reasoner.corpus import RecordedRun, Scenario, packed
from fltom.reasoner.update_features import update_features
from fltom.simulation.rounds import Client, Uploads, View


@dataclass(frozen=True)
class SideAttack:
    """An attack that is recorded as a scenario of its own and never reaches the model."""

    name: str
    attack: Attack
    malicious: float
    schedule: Schedule


class CorpusRecorder(Callback):
    """Records the round as the server saw it, and each side attack among the clients who never attack for real."""

    def __init__(self, round: FederatedRound, name: str, sides: Sequence[SideAttack]) -> None:
        self._round, self._sides = round, sides
        self._names = [name, *(side.name for side in sides)]
        self._scenarios: list[list[Tensor]] = [[] for _ in self._names]
        self._beliefs: list[tuple[Tensor, Tensor]] = []
        self._features: list[list[Tensor]] = [[] for _ in self._names]
        self._global: list[Tensor] = []

    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        self._shards = trainer.datamodule.shards  # type: ignore[attr-defined]
        rounds = range(1, self._round.server.rounds + 1)
        attackers = {client for round in rounds for client in self._round.adversary.roles(round)}
        self._honest = [client for client in range(len(self._shards)) if client not in attackers]
        self._adversaries = [
            Adversary(
                side.attack,
                malicious=side.malicious,
                schedule=side.schedule,
                clients=self._honest,
                task=pl_module.task,
                seed=derive(self._round.seed, "side", position),
            )
            for position, side in enumerate(self._sides)
        ]

    def on_train_batch_start(self, trainer: Trainer, pl_module: Any, batch: Any, batch_idx: int) -> None:
        self._starts = {client.id: client.start for client in batch}
        server, seed = self._round.server, derive(self._round.seed, "probes", trainer.current_epoch)
        pl_module.probe = pl_module.probe or server.probes(pl_module.weights(), seed)

    def on_before_optimizer_step(self, trainer: Trainer, pl_module: Any, optimizer: Any) -> None:
        view = self._round.view
        self._global.append(pl_module.probe.global_belief)
        self._known: dict[tuple[bytes, float], int] = {}
        self._record(0, view, self._round.result.truth)
        for position, adversary in enumerate(self._adversaries, 1):
            scenario = replace(view, uploads=view.uploads[torch.tensor(self._honest)])
            scenario = replace(scenario, uploads=self._retrained(adversary, scenario, pl_module))
            adversary.tamper(scenario, self._round.defense.trial)
            self._record(position, scenario, adversary.truth(view.round, self._honest))

    def _retrained(self, adversary: Adversary, view: View, module: Any) -> Uploads:
        poisoners = adversary.recruit(view.round, [Client(id, self._shards[id]) for id in self._honest])
        if not poisoners:
            return view.uploads
        for client in poisoners:
            client.start = self._starts.get(client.id)
        others = ~torch.isin(view.uploads.clients, torch.tensor([client.id for client in poisoners]))
        return Uploads.join([view.uploads[others], module.train_clients(poisoners, view.broadcast)])

    def _record(self, scenario: int, view: View, truth: Sequence[Intention]) -> None:
        sent, rows = view.uploads, range(len(view.uploads))
        assert sent.beliefs is not None and sent.claims is not None and sent.changes is not None and view.probe
        tables = [
            list(map(self._row, sent.beliefs)),
            list(map(self._row, sent.claims)),
            list(map(CLASSES[5].index, truth)),
        ]
        self._scenarios[scenario].append(torch.tensor(tables))
        model, logits = view.broadcast.parameters, view.probe.broadcast_logits
        self._features[scenario].append(
            update_features(sent.updates, norms(sent.updates), model, sent.changes, logits, rows)
        )

    def _row(self, belief: Tensor) -> int:
        shape, size = packed(belief)
        row = self._known.setdefault((shape.cpu().numpy().tobytes(), float(size)), len(self._beliefs))
        if row == len(self._beliefs):
            self._beliefs.append((shape, size))
        return row

    def recorded(self, recipe: dict[str, Any]) -> RecordedRun:
        scenarios = [
            Scenario(name, *torch.stack(rows, 1), features=torch.stack(features))  # type: ignore[misc]
            for name, rows, features in zip(self._names, self._scenarios, self._features, strict=True)
        ]
        beliefs, sizes = map(torch.stack, zip(*self._beliefs, strict=True))
        return RecordedRun(beliefs, sizes, torch.stack(self._global), scenarios, recipe)
