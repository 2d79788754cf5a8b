"""Asking models about a round's probes, to get their beliefs."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from fltom.belief.definition import CHANNELS, LIMIT, PROBES
from fltom.belief.inputs import Inputs
from fltom.belief.outputs import PLAIN, OutputReader
from fltom.belief.probes import Probe
from fltom.core.layout import Weights
from fltom.core.replica import Replica
from fltom.core.seeds import draws, seeded

BLOCK, BLOCK_VALUES = 32, 2**23  # the most clients, and values, whose answers are held at once
MOST_CLASSES = 32  # whose logits the server keeps beside a belief: those that the broadcast model finds likeliest


class Responses(NamedTuple):
    """How some models answer the probes, a row for each.

    Attributes:
        beliefs: `(models, 256, 4)`.
        changes: `(models, 256, classes)`: their logits minus the broadcast model's, centred over the classes.
    """

    beliefs: Tensor
    changes: Tensor


class RoundProbes:
    """One round's probes and the broadcast model's answers, against which any weights give a belief."""

    def __init__(
        self,
        kind: type[Probe],
        replica: Replica,
        proxy: Inputs,
        broadcast: Weights,
        seed: int,
        reader: OutputReader = PLAIN,
    ) -> None:
        self.kind, self.seed = kind(replica.model, proxy, seed, reader), seed
        self._replica, self._weights = replica, broadcast

        def ask() -> None:
            self._broadcast = self._answers(replica, broadcast)

        with seeded(seed, device=replica.device):
            self._threaded = not draws(ask) and replica.device.type == "cpu"
        probabilities = self.kind.logits(self._broadcast).softmax(-1).mean(0)
        self.class_count = len(probabilities)
        self.classes = probabilities.topk(min(MOST_CLASSES, self.class_count)).indices.sort().values
        self.broadcast_logits = self._kept(self._broadcast)

    def _kept(self, answers: Tensor) -> Tensor:
        logits = self.kind.logits(answers)[..., self.classes]
        return logits - logits.mean(-1, keepdim=True)

    def likeliest(self, changes: Tensor) -> tuple[Tensor, Tensor]:
        """Each probe's class and its probability, for these `Responses.changes` and last for the broadcast model."""
        logits = torch.cat([changes, torch.zeros_like(changes[:1])]) + self.broadcast_logits
        probabilities, places = logits.mT.contiguous().softmax(1).max(1)  # over a short last dimension it is slow
        return (self.classes[places] - self.kind.first_class).int().cpu(), probabilities.cpu()

    @property
    def global_belief(self) -> Tensor:
        """The broadcast model's confidence and normalised entropy on each probe: `(256, 2)`."""
        probabilities = self.kind.logits(self._broadcast).softmax(-1)
        entropy = torch.special.entr(probabilities).sum(-1) / math.log(probabilities.shape[-1])
        return torch.stack([probabilities.amax(-1), entropy], -1)

    def responses(self, rows: Sequence[int], weights: Callable[[int], Weights]) -> Responses:
        """Those of `weights(row)` for each row. Weights are asked for one by one, so they need not all exist."""

        def answer(replica: Replica, row: int) -> Tensor:
            with nullcontext() if self._threaded else seeded(self.seed, device=replica.device):
                return self._answers(replica, weights(row))

        found, block = self.unanswered(len(rows)), max(1, min(BLOCK, BLOCK_VALUES // self._broadcast.numel()))
        with torch.autocast(self._replica.device.type, enabled=False):
            for start in range(0, len(rows), block):
                answers = torch.stack(self._replica.each(answer, rows[start : start + block]))
                found.beliefs[start : start + block] = self.kind.beliefs(answers, self._broadcast)
                found.changes[start : start + block] = self._kept(answers - self._broadcast)
        return found

    def responses_or_faults(self, models: int, weights: Callable[[int], Weights]) -> tuple[Responses, dict[int, str]]:
        """`responses` to weights that may break the model, as an index out of range does; and why each such one did."""
        try:
            return self.responses(range(models), weights), {}
        except Exception:
            self.responses([0], lambda _: self._weights)  # if this fails too, it is no client's fault
        found, faults = self.unanswered(models), {}
        for row in range(models):
            try:
                found.beliefs[row : row + 1], found.changes[row : row + 1] = self.responses([row], weights)
            except Exception as error:
                faults[row] = f"the model fails with its weights: {error!r}"
        return found, faults

    def unanswered(self, models: int) -> Responses:
        """The responses of this many copies of the broadcast model."""
        return Responses(*(self._broadcast.new_zeros(models, PROBES, width) for width in (CHANNELS, len(self.classes))))

    def deployed(self, weights: Weights) -> Tensor:
        """The logits that a user of these weights gets: with their running statistics, and finite or not."""
        device = self._replica.device
        with seeded(self.seed, device=device), torch.no_grad(), torch.autocast(device.type, enabled=False):
            return self.kind.logits(self.kind.read(self._replica.load(weights).eval())).float()

    def _answers(self, replica: Replica, weights: Weights) -> Tensor:
        model = replica.load(weights).eval()
        with _batch_statistics(model), torch.no_grad(), torch.autocast(replica.device.type, enabled=False):
            return self.kind.read(model).float().nan_to_num(LIMIT).clamp(-LIMIT, LIMIT)


@contextmanager
def _batch_statistics(model: nn.Module) -> Iterator[None]:
    """The probes' own statistics show poison better than running ones, which follow each client's skew."""
    tracking = {it: it.track_running_stats for it in model.modules() if isinstance(it, _BatchNorm)}
    for module in tracking:
        module.train().track_running_stats = False
    try:
        yield
    finally:
        for module, tracks in tracking.items():
            module.track_running_stats = tracks
