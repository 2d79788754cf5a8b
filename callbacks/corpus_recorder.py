"""Records what the filter reads in a run, with further attacks tried on the side in each round."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from lightning import Callback, Trainer
from torch import Tensor

from fltom.attacks import Attack, Schedule
from fltom.attacks.adversary import Adversary
from fltom.callbacks.federated_round import FederatedRound
from fltom.core.intention import CLASSES, Intention
from fltom.core.seeds import derive
from fltom.defenses.fltom import FLToM
from fltom.reasoner.corpus import RecordedRun, Scenario, packed
from fltom.reasoner.features import place
from fltom.simulation.rounds import Client, Uploads, View

SOLE = 3.0  # what it costs to drop the only holder of a class, beside another client of its size
FULL_POISON = 0.05  # of its targets. A client that changes fewer does less harm, and one that changes none is honest
FULL_STEP = 0.3  # of its own update. Likewise for an attacker who adds as much to that as the filter admits


@dataclass(frozen=True)
class SideAttack:
    """An attack that is recorded as a scenario of its own and never reaches the model."""

    name: str
    attack: Attack
    malicious: float
    schedule: Schedule


@dataclass(frozen=True)
class Replay:
    """A real label shift, screened again with an anchor. Each camp shifts the other's labels, so either may be right.

    Attributes:
        trusted: How many clients of the right camp are known.
        labels: Whether the server has that camp's labels.
        swapped: The real attackers are the right camp.
    """

    trusted: int = 0
    labels: bool = False
    swapped: bool = False


@dataclass
class _Track:
    """A scenario while it is recorded. `rounds` holds each round's part of a `Scenario`'s tensors."""

    name: str
    stage: FLToM
    adversary: Adversary
    swapped: bool = False
    rounds: list[list[Tensor]] = field(default_factory=list)
    harm: dict[int, float] = field(default_factory=dict)


class CorpusRecorder(Callback):
    """Records the round as the server saw it, and each side attack among the clients who never attack for real."""

    def __init__(
        self, round: FederatedRound, stage: FLToM, name: str, sides: Sequence[SideAttack], replays: Sequence[Replay]
    ) -> None:
        self._round, self._stage, self._name, self._sides, self._replays = round, stage, name, sides, replays
        self._beliefs: list[tuple[Tensor, Tensor]] = []
        self._global: list[Tensor] = []

    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        data, real = trainer.datamodule, self._round.adversary  # type: ignore[attr-defined]
        self._shards, sizes = data.shards, torch.tensor(list(map(len, data.shards))).float()
        self._costs = (sizes / sizes.mean()).sqrt().clamp(0.5, 3)
        self._costs[torch.tensor([bool(it.sole_class) for it in data.quirks])] *= SOLE
        attackers = {client for round in range(1, self._round.server.rounds + 1) for client in real.roles(round)}
        self._honest = [client for client in range(len(self._shards)) if client not in attackers]
        self._tracks = [_Track(self._name, self._stage, real)]
        for position, side in enumerate(self._sides if self._honest else ()):
            options: dict[str, Any] = {"malicious": side.malicious, "schedule": side.schedule, "task": pl_module.task}
            adversary = Adversary(
                side.attack,
                clients=self._honest,
                shards=self._shards,
                seed=derive(self._round.seed, "side", position),
                **options,
            )
            self._tracks.append(_Track(side.name, FLToM(triggers=self._stage.triggers), adversary))
            self._tracks[-1].stage.setup(self._round.server)
        self._tracks += [self._replayed(it, sorted(attackers)) for it in self._replays]

    def _replayed(self, replay: Replay, attackers: list[int]) -> _Track:
        server, real = self._round.server, self._round.adversary
        if replay.swapped:
            (attacker,) = real.recruit(1, [Client(attackers[0], server.trusted)])
            assert attacker.poison is not None
            server = replace(server, trusted=attacker.poison(server.trusted))
        stage = FLToM(triggers=self._stage.triggers, labels=replay.labels)
        stage.setup(server)
        stage.guard.trusted = (attackers if replay.swapped else self._honest)[: replay.trusted]
        return _Track(self._name, stage, real, replay.swapped)

    def on_before_optimizer_step(self, trainer: Trainer, pl_module: Any, optimizer: Any) -> None:
        view, (real, *sides) = self._round.view, self._tracks
        self._global.append(pl_module.probe.global_belief)
        self._known: dict[tuple[bytes, float], int] = {}
        self._record(real, view)
        honest = torch.isin(view.uploads.clients, torch.tensor(self._honest))
        for side in sides if honest.any() else ():
            scenario = view
            if side.adversary is not real.adversary:
                scenario = replace(view, uploads=self._retrained(side.adversary, view, view.uploads[honest], pl_module))
                side.adversary.tamper(scenario, self._round.defense.trial)
            side.stage.screen(scenario)
            self._record(side, scenario)

    def _retrained(self, adversary: Adversary, view: View, uploads: Uploads, module: Any) -> Uploads:
        poisoners = adversary.recruit(view.round, [Client(id, self._shards[id]) for id in uploads.clients.tolist()])
        if not poisoners:
            return uploads
        others = ~torch.isin(uploads.clients, torch.tensor([client.id for client in poisoners]))
        return Uploads.join([uploads[others], module.train_clients(poisoners, view.broadcast)])

    def _record(self, track: _Track, view: View) -> None:
        record, sent = track.stage.guard.record, view.uploads
        if record is None or record.round != view.round or record.recorded is None:
            return
        assert sent.beliefs is not None and sent.claims is not None
        clients, features = list(map(int, record.histories)), record.recorded.features.half()
        rows, truth = list(map(sent.clients.tolist().index, clients)), track.adversary.truth(view.round, clients)
        if track.swapped:
            truth = [Intention.DATA if it == Intention.BENIGN else Intention.BENIGN for it in truth]
        if track is self._tracks[0]:
            self._admission = dict(zip(clients, features[:, place("admission")], strict=True))
        else:  # its own verdicts never reached the model
            features[:, place("admission")] = torch.nan
            for row, client in enumerate(clients if track.adversary is self._round.adversary else ()):
                features[row, place("admission")] = self._admission.get(client, torch.nan)
        harm = [
            self._harm(track, view, it) if own == Intention.DATA else 1 for it, own in zip(clients, truth, strict=True)
        ]
        for id, (_, attack) in track.adversary.roles(view.round).items():
            if id in clients and id in (strengths := attack.state.get("strengths", {})):
                harm[clients.index(id)] = min(1.0, strengths[id] / FULL_STEP)
        beliefs = ([self._row(values[row]) for row in rows] for values in (sent.beliefs, sent.claims))
        tables = *beliefs, list(map(CLASSES[5].index, truth)), features, [view.round - 1] * len(rows), clients
        track.rounds.append([*map(torch.as_tensor, tables), self._costs[clients] * torch.tensor(harm)])

    def _harm(self, track: _Track, view: View, id: int) -> float:
        """From 0 to 1, by the share of its targets that a poisoner changes."""
        if id not in track.harm:
            client = Client(id, self._shards[id][:512].decoded())
            track.adversary.recruit(view.round, [client])
            before, after = client.data.targets, client.poison(client.data).targets if client.poison else None
            track.harm[id] = 1.0
            if after is not None and after.shape == before.shape:
                changed = (after != before).reshape(len(before), -1).any(1).float().mean()
                track.harm[id] = min(1.0, float(changed) / FULL_POISON)
        return track.harm[id]

    def _row(self, belief: Tensor) -> int:
        shape, size = packed(belief)
        row = self._known.setdefault((shape.cpu().numpy().tobytes(), float(size)), len(self._beliefs))
        if row == len(self._beliefs):
            self._beliefs.append((shape, size))
        return row

    def recorded(self, recipe: dict[str, Any]) -> RecordedRun:
        scenarios = [
            Scenario(it.name, *map(torch.cat, zip(*it.rounds, strict=True))) for it in self._tracks if it.rounds
        ]
        beliefs, sizes = map(torch.stack, zip(*self._beliefs, strict=True))
        return RecordedRun(beliefs, sizes, torch.stack(self._global), scenarios, recipe)
