"""Records what the filter reads in a run, with further attacks tried on the side in each round."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from lightning import Callback, Trainer

from fltom.attacks import Attack, Schedule
from fltom.attacks.adversary import Adversary
from fltom.callbacks.federated_round import FederatedRound
from fltom.core.columns import Columns
from fltom.core.intention import Intention
from fltom.core.seeds import derive
from fltom.defenses.fltom import FLToM
from fltom.pretraining.corpus import RecordedRun, RunBuilder
from fltom.pretraining.exploration import Observer
from fltom.simulation.rounds import Client, Uploads, View

SOLE = 3.0  # what it costs to drop the only holder of a class, beside another client of its size
FULL_POISON = 0.05  # of its targets. A client that changes fewer does less harm, and one that changes none is honest
FULL_STEP = 0.3  # of its own update. Likewise for an attacker who adds as much to that as the filter admits
_ADMISSION = tuple(f"admission.kept_out.{part}" for part in ("last", "running", "cohort"))


@dataclass(frozen=True)
class PlannedAttack:
    """The attack of one scenario."""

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


@dataclass(eq=False)
class _Track:
    """A scenario while it is recorded."""

    name: str
    stage: FLToM
    adversary: Adversary
    swapped: bool = False
    harm: dict[int, float] = field(default_factory=dict)


class CorpusRecorder(Callback):
    """Records the round as the server saw it, and each side attack among the clients who never attack for real."""

    def __init__(
        self, round: FederatedRound, stage: FLToM, name: str, sides: Sequence[PlannedAttack], replays: Sequence[Replay]
    ) -> None:
        self._round, self._stage, self._name, self._sides, self._replays = round, stage, name, sides, replays
        self._run = RunBuilder()

    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        data, real = trainer.datamodule, self._round.adversary  # type: ignore[attr-defined]
        self._shards, sizes = data.shards, torch.tensor(list(map(len, data.shards))).float()
        self._costs = (sizes / sizes.mean()).sqrt().clamp(0.5, 3)
        self._costs[torch.tensor([bool(quirk.sole_class) for quirk in data.quirks])] *= SOLE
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
            self._tracks.append(_Track(side.name, Observer(reads=self._stage.reads), adversary))
            self._tracks[-1].stage.setup(self._round.server)
        self._tracks += [self._replayed(replay, sorted(attackers)) for replay in self._replays]

    def _replayed(self, replay: Replay, attackers: list[int]) -> _Track:
        server, real = self._round.server, self._round.adversary
        if replay.swapped:
            (attacker,) = real.recruit(1, [Client(attackers[0], server.trusted)])
            assert attacker.poison is not None
            server = replace(server, trusted=attacker.poison(server.trusted))
        stage = Observer(reads=self._stage.reads, labels=replay.labels)
        stage.setup(server)
        stage.guard.trusted = (attackers if replay.swapped else self._honest)[: replay.trusted]
        return _Track(self._name, stage, real, replay.swapped)

    def on_before_optimizer_step(self, trainer: Trainer, pl_module: Any, optimizer: Any) -> None:
        view, (real, *sides) = self._round.view, self._tracks
        self._admission: dict[int, torch.Tensor] = {}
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
        record = track.stage.guard.record
        if record is None or record.round != view.round or record.recorded is None:
            return
        clients, features = list(map(int, record.histories)), record.recorded.features
        truth = track.adversary.truth(view.round, clients)
        if track.swapped:
            truth = [Intention.DATA if intention == Intention.BENIGN else Intention.BENIGN for intention in truth]
        if track is self._tracks[0]:
            self._admission = dict(zip(clients, features.pick(_ADMISSION), strict=True))
        else:
            features = features.updated(self._real_admission(track, clients))
            record = replace(record, recorded=record.recorded._replace(features=features))
        harm = torch.tensor([self._harm(track, view, *entry) for entry in zip(clients, truth, strict=True)])
        self._run.add(self._tracks.index(track), track.name, record, truth, self._costs[clients] * harm)

    def _real_admission(self, track: _Track, clients: list[int]) -> Columns:
        """The track's own verdicts never reached the model. A replay has the real ones, and a side attack none."""
        unknown = torch.full((len(_ADMISSION),), torch.nan)
        known = self._admission if track.adversary is self._round.adversary else {}
        return Columns(_ADMISSION, torch.stack([known.get(client, unknown) for client in clients]))

    def _harm(self, track: _Track, view: View, id: int, truth: Intention) -> float:
        """From 0 to 1: how much it matters to be right about this client."""
        _, attack = track.adversary.roles(view.round).get(id, (0, None))
        if attack and id in (strengths := attack.state.get("strengths", {})):
            return min(1.0, strengths[id] / FULL_STEP)
        return self._poisoned(track, view, id) if truth == Intention.DATA else 1.0

    def _poisoned(self, track: _Track, view: View, id: int) -> float:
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

    def recorded(self, recipe: dict[str, Any]) -> RecordedRun | None:
        return self._run.built(recipe, has_every_feature=True) if self._run else None
