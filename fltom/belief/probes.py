"""Asking models about a round's probes, to get their beliefs."""

import math
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.modules.batchnorm import _BatchNorm

from fltom.belief.definition import CHANNELS, LIMIT, PROBES, Belief, belief_from_logits, with_boxes
from fltom.belief.inputs import Inputs, Proxy, count, logits_of, mapped, read_proxy
from fltom.core.layout import Layout, State, Weights
from fltom.core.replica import Replica
from fltom.core.seeds import draws, seeded, stream

BLOCK = 32  # clients whose answers are held at once
MOST_CLASSES = 32  # whose logits the server keeps beside a belief: those that vary most over the probes
IMAGES = 48  # that a detector's probes lie in
PER_IMAGE = 6  # of its surest anchors; more would mostly show one object again


class Responses(NamedTuple):
    """How some models answer the probes, a row for each.

    Attributes:
        beliefs: `(models, 256, 4)`.
        changes: `(models, 256, classes)`: their logits minus the broadcast model's, centred over the classes.
    """

    beliefs: Tensor
    changes: Tensor


class Probe:
    """One round's probes and the broadcast model's answers, against which any weights give a belief."""

    first_class = 0  # among the logits

    def __init__(self, replica: Replica, proxy: Inputs, broadcast: Weights, seed: int) -> None:
        self.rows = self.draw(replica.model, torch.randperm(count(proxy), generator=stream(seed, "probes")))
        real = next(it.dtype for it in replica.model.parameters() if it.is_floating_point())
        self.inputs = mapped(
            proxy, lambda it: it[self.rows].to(replica.device, real if it.is_floating_point() else None)
        )
        self.seed = seed
        self._replica, self._weights = replica, broadcast

        def ask() -> None:
            self._broadcast = self._answers(replica, broadcast)

        with seeded(seed, device=replica.device):
            self._threaded = not draws(ask) and replica.device.type == "cpu"
        variation = self.logits(self._broadcast).double().log_softmax(-1).std(0)
        self.class_count = len(variation)
        self.classes = variation.topk(min(MOST_CLASSES, len(variation))).indices.sort().values
        self.broadcast_logits = self._kept(self._broadcast)

    def draw(self, model: nn.Module, order: Tensor) -> Tensor:
        """The rows of the proxy that the models are run on. Only batch statistics make a repeated one worth running."""
        normalises = any(isinstance(module, _BatchNorm) for module in model.modules())
        return order[torch.arange(PROBES) % len(order)] if normalises else order[:PROBES]

    def read(self, model: nn.Module) -> Tensor:
        """A model's answers, a row for each probe. It is first called for the broadcast model."""
        return logits_of(model, self.inputs)[torch.arange(PROBES) % len(self.rows)]

    def compare(self, answers: Tensor) -> Tensor:
        """The beliefs of the models that gave these answers."""
        return belief_from_logits(answers, self._broadcast)

    def logits(self, answers: Tensor) -> Tensor:
        return answers

    def _kept(self, answers: Tensor) -> Tensor:
        logits = self.logits(answers)[..., self.classes]
        return logits - logits.mean(-1, keepdim=True)

    def places(self) -> tuple[Tensor, Tensor]:
        """Each probe's row of the proxy; and for a detector, the x and y of its anchor."""
        return self.rows[torch.arange(PROBES) % len(self.rows)], torch.empty(PROBES, 0)

    def likeliest(self, changes: Tensor) -> tuple[Tensor, Tensor]:
        """Each probe's class and its probability, for these `Responses.changes` and last for the broadcast model."""
        logits = torch.cat([changes, torch.zeros_like(changes[:1])]) + self.broadcast_logits
        probabilities, places = logits.mT.contiguous().softmax(1).max(1)  # over a short last dimension it is slow
        return (self.classes[places] - self.first_class).int().cpu(), probabilities.cpu()

    @property
    def global_belief(self) -> Tensor:
        """The broadcast model's confidence and normalised entropy on each probe: `(256, 2)`."""
        probabilities = self.logits(self._broadcast).softmax(-1)
        entropy = torch.special.entr(probabilities).sum(-1) / math.log(probabilities.shape[-1])
        return torch.stack([probabilities.amax(-1), entropy], -1)

    def belief(self, weights: Weights) -> Tensor:
        return self.responses([0], lambda _: weights).beliefs[0]

    def responses(self, rows: Sequence[int], weights: Callable[[int], Weights]) -> Responses:
        """Those of `weights(row)` for each row. Weights are asked for one by one, so they need not all exist."""

        def answer(replica: Replica, row: int) -> Tensor:
            with nullcontext() if self._threaded else seeded(self.seed, device=replica.device):
                return self._answers(replica, weights(row))

        found = self.unanswered(len(rows))
        with torch.autocast(self._replica.device.type, enabled=False):
            for start in range(0, len(rows), BLOCK):
                answers = torch.stack(self._replica.each(answer, rows[start : start + BLOCK]))
                found.beliefs[start : start + BLOCK] = self.compare(answers)
                found.changes[start : start + BLOCK] = self._kept(answers - self._broadcast)
        return found

    def responses_or_faults(self, models: int, weights: Callable[[int], Weights]) -> tuple[Responses, dict[int, str]]:
        """`responses` to weights that may break the model, as an index out of range does; and why each such one did."""
        try:
            return self.responses(range(models), weights), {}
        except (RuntimeError, IndexError, ValueError):
            self.responses([0], lambda _: self._weights)  # if this fails too, it is no client's fault
        found, faults = self.unanswered(models), {}
        for row in range(models):
            try:
                found.beliefs[row : row + 1], found.changes[row : row + 1] = self.responses([row], weights)
            except (RuntimeError, IndexError, ValueError) as error:
                faults[row] = f"the model fails with its weights: {error}"
        return found, faults

    def unanswered(self, models: int) -> Responses:
        """The responses of this many copies of the broadcast model."""
        return Responses(*(self._broadcast.new_zeros(models, PROBES, width) for width in (CHANNELS, len(self.classes))))

    def _answers(self, replica: Replica, weights: Weights) -> Tensor:
        model = replica.load(weights).eval()
        for module in model.modules():
            if isinstance(module, _BatchNorm):
                # The probes' own statistics show poison better than running ones, which follow each client's skew.
                module.train()
        with torch.no_grad(), torch.autocast(replica.device.type, enabled=False):
            return self.read(model).float().nan_to_num(LIMIT).clamp(-LIMIT, LIMIT)


class DetectorProbe(Probe):
    """For an ultralytics YOLO, a probe is one anchor of one image.

    Its answer is a zero for the background, the anchor's class logits, and the logs of its four distances to the box.
    """

    first_class = 1
    _chosen: Tensor | None = None

    def draw(self, model: nn.Module, order: Tensor) -> Tensor:
        return order[:IMAGES]

    def read(self, model: Any) -> Tensor:
        raw = model(self.inputs)[1]
        raw = raw.get("one2many", raw)
        if self._chosen is None:
            self._chosen = self._choose(raw["scores"].amax(1).nan_to_num(0))
            self._anchors = (model.model[-1].anchors * model.model[-1].strides).T.float().cpu()
        distances = model.model[-1].dfl(raw["boxes"]).clamp_min(0).add(0.1).log()
        return F.pad(torch.cat([raw["scores"], distances], 1).mT.flatten(0, 1)[self._chosen], (1, 0))

    def _choose(self, scores: Tensor) -> Tensor:
        """Half where the broadcast model is surest of an object, but few in any one image; and half at random."""
        half, (images, anchors) = PROBES // 2, scores.shape
        best, places = scores.topk(min(anchors, max(PER_IMAGE, math.ceil(half / images))))
        places = places.cpu() + anchors * torch.arange(images)[:, None]
        # By place and not by score, so that other hardware's rounding seldom changes the order.
        surest = places.flatten()[best.flatten().topk(min(half, best.numel())).indices.cpu()].sort().values
        others = torch.randint(scores.numel(), (PROBES - len(surest),), generator=stream(self.seed, "anchors"))
        return torch.cat([surest, others]).to(scores.device)

    def places(self) -> tuple[Tensor, Tensor]:
        assert self._chosen is not None
        chosen = self._chosen.cpu()
        return self.rows[chosen // len(self._anchors)], self._anchors[chosen % len(self._anchors)]

    def logits(self, answers: Tensor) -> Tensor:
        return answers[..., :-4]

    def compare(self, answers: Tensor) -> Tensor:
        boxes = (answers - self._broadcast)[..., -4:]
        return with_boxes(belief_from_logits(self.logits(answers), self.logits(self._broadcast)), boxes)


def probe_for(replica: Replica, proxy: Inputs, broadcast: Weights, seed: int) -> Probe:
    """The round's probes, of the kind that suits the model."""
    detects = any(kind.__name__ == "DetectionModel" for kind in type(replica.model).__mro__)
    return (DetectorProbe if detects else Probe)(replica, proxy, broadcast, seed)


def extract_belief(model: nn.Module, global_state: State, proxy: Proxy, seed: int) -> Belief:
    """The claim of a client, to be sent with its weights.

    Args:
        model: The client's model after local training. It is not changed.
        global_state: The state dict that the server broadcast this round, or the part of it that is federated.
        proxy: The same unlabelled inputs, in the same order, as the server's filter holds.
        seed: The round's `FLToMFilter.challenge()`.
    """
    replica = Replica(model, widen=True)
    replica.layout = layout = Layout.of_part(replica.model, global_state)
    own = replica.read()
    probe = probe_for(replica, read_proxy(proxy), layout.flatten(global_state, replica.device), seed)
    return Belief(probe.belief(own).cpu(), seed)
