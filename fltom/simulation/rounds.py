"""What passes along a round: clients, their uploads, what a defense sees, its decision, and the result."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields

import torch
from torch import Tensor

from fltom.belief.responses import RoundProbes
from fltom.core.intention import Intention, Verdict
from fltom.core.layout import Weights
from fltom.core.replica import Replica
from fltom.core.seeds import stream
from fltom.simulation.training import LocalTraining
from fltom.tasks.base import Task
from fltom.tasks.samples import Samples

SCORED_ROUNDS = 5  # a run's score is the mean of its last rounds


@dataclass
class Client:
    """One client's work in one round.

    Attributes:
        start: The weights it trains from, if they are not the broadcast ones.
        poison: What an attacker does to each training batch.
        report: A number that the defense's step on the client sends to the server.
        idle: It returns the broadcast weights untrained, because an attack is about to replace them.
        correction: What SCAFFOLD adds to its parameters over the round's steps.
    """

    id: int
    data: Samples
    start: Weights | None = None
    poison: Callable[[Samples], Samples] | None = None
    report: float = 0.0
    idle: bool = False
    correction: Tensor | None = None


@dataclass(frozen=True)
class Uploads:
    """What the round's clients sent, one row each. Indexing gives a subset.

    Attributes:
        clients: Their ids.
        updates: Their parameters minus the broadcast ones.
        buffers: Their floating-point buffers.
        counters: Their whole-number buffers.
        samples: How many samples each holds.
        reports: See `Client.report`.
        beliefs: The verified beliefs, computed from the uploaded weights, if the defense set a challenge.
        claims: The beliefs that the clients claim, likewise.
        steps: How many steps each took.
    """

    clients: Tensor
    updates: Tensor
    buffers: Tensor
    counters: Tensor
    samples: Tensor
    reports: Tensor
    beliefs: Tensor | None = None
    claims: Tensor | None = None
    steps: Tensor | None = None

    def __len__(self) -> int:
        return len(self.clients)

    def __getitem__(self, rows: Tensor) -> "Uploads":
        return self.map(lambda column: column[rows.to(column.device)])

    def to(self, device: torch.device) -> "Uploads":
        return self.map(lambda column: column.to(device))

    def weights(self, row: int, broadcast: Weights) -> Weights:
        return Weights(broadcast.parameters + self.updates[row], self.buffers[row], self.counters[row])

    @staticmethod
    def join(parts: Sequence["Uploads"]) -> "Uploads":
        """All the rows, sorted by client."""
        held = [field.name for field in fields(Uploads) if getattr(parts[0], field.name) is not None]
        joined = Uploads(**{name: torch.cat([getattr(part, name) for part in parts]) for name in held})
        return joined[joined.clients.argsort()]

    def map(self, change: Callable[[Tensor], Tensor]) -> "Uploads":
        return Uploads(**{name: change(column) for name, column in vars(self).items() if column is not None})


@dataclass(frozen=True)
class Server:
    """What the server has for the whole run.

    Attributes:
        replica: A scratch copy of the model.
        training: How the clients train.
        proxy: Unlabelled inputs.
        trusted: A few labelled samples: the root set. It may be empty.
        rounds: How many rounds the run is to have.
        clients: How many there are.
        class_names: The data's, if it has any.
        pretrained: The weights that the run began with, unless those were random and all are trained.
    """

    task: Task
    replica: Replica
    training: LocalTraining
    proxy: Tensor
    trusted: Samples
    rounds: int
    seed: int
    clients: int = 0
    class_names: Sequence[str] = ()
    pretrained: Weights | None = None

    def probes(self, broadcast: Weights, seed: int, *, additive: bool = False) -> RoundProbes:
        return RoundProbes(self.task.probe, self.replica, self.proxy, broadcast, seed, additive=additive)

    def score(self, weights: Weights, samples: Samples) -> float:
        """The task's headline metric for these weights."""
        metrics = self.task.metrics(self.replica.device, across_ranks=False)
        with torch.no_grad():
            self.task.measure(self.replica.load(weights).eval(), samples.decoded(), metrics)
        return self.task.results(metrics)[self.task.score]


@dataclass(frozen=True)
class View:
    """What a defense sees of a round. Who is malicious is not in it.

    Attributes:
        round: Counted from 1.
        f: How many attackers a rule should allow for, unless it has its own `f`.
        probe: The round's probes, if the defense set a challenge.
        secure_means: Behind secure aggregation, where `uploads` hold no weights: gives the means of groups of clients.
    """

    round: int
    broadcast: Weights
    uploads: Uploads
    f: int
    server: Server
    probe: RoundProbes | None = None
    secure_means: Callable[[Sequence[Sequence[int]]], list[Weights]] | None = None

    @property
    def updates(self) -> Tensor:
        return self.uploads.updates

    def generator(self, purpose: str) -> torch.Generator:
        """Random numbers that depend on the run's seed, the round and the purpose alone."""
        return stream(self.server.seed, "defense", purpose, self.round)


@dataclass(frozen=True)
class Decision:
    """A defense's answer.

    Attributes:
        update: What to add to the broadcast parameters.
        verdicts: One for each upload. Without them, everyone counts as admitted.
        buffers: The next buffers and counters, if `Defense.merge_buffers` is not to be asked for them.
    """

    update: Tensor
    verdicts: Sequence[Verdict] | None = None
    buffers: Weights | None = None


@dataclass(frozen=True)
class RoundResult:
    """A finished round, with the truth beside the verdicts.

    Attributes:
        uploads: As sent, before any rounding noise on the claims.
        seconds: Time by phase.
        repaired: The model was repaired after it.
    """

    round: int
    uploads: Uploads
    verdicts: Sequence[Verdict]
    truth: Sequence[Intention]
    seconds: dict[str, float]
    repaired: bool = False
