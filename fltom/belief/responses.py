"""Asking models about a round's probes, to get their beliefs."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from fltom.belief.definition import LIMIT, MOST_CLASSES, PROBES, Belief, Form, probes_in_table, rounded
from fltom.belief.inputs import Inputs
from fltom.belief.outputs import PLAIN, OutputReader
from fltom.belief.probes import Probe
from fltom.core.layout import State, Weights
from fltom.core.replica import Replica
from fltom.core.seeds import draws, seeded

SHORT_STEP = 0.01  # of the update, for the additive form. Less would drown in float32's rounding, and more would bend


class RoundProbes:
    """One round's probes and the broadcast model's answers, against which any weights give a belief.

    Attributes:
        classes: The places among the logits of those that a table holds.
        kept: Which of the 256 probes it holds.
        global_belief: `(probes, classes)`: the broadcast model's logits there, centred over the classes.
    """

    def __init__(
        self,
        kind: type[Probe],
        replica: Replica,
        proxy: Inputs,
        broadcast: Weights,
        seed: int,
        reader: OutputReader = PLAIN,
        *,
        additive: bool = False,
    ) -> None:
        self.kind, self.seed = kind(replica.model, proxy, seed, reader), seed
        self.form = Form(additive, kind.has_probabilities)
        self._replica, self._weights = replica, broadcast

        def ask() -> None:
            self._broadcast = self._answers(replica, broadcast)

        with seeded(seed, device=replica.device), self._precision():
            self._threaded = not draws(ask) and replica.device.type == "cpu"
        probabilities = self.kind.logits(self._broadcast).softmax(-1).mean(0)
        self.class_count = len(probabilities)
        self.classes = probabilities.topk(min(MOST_CLASSES, self.class_count)).indices.sort().values
        boxes = torch.arange(self.class_count, self._broadcast.shape[1], device=replica.device)
        self._columns = torch.cat([self.classes, boxes])
        count = probes_in_table(len(self._columns))
        self.kept = torch.arange(count) * PROBES // count
        self._broadcast = self._cells(self._broadcast)
        self.global_belief = self._centred(self._broadcast.clone())[:, : len(self.classes)]

    def _cells(self, answers: Tensor) -> Tensor:
        return answers[:, self._columns][self.kept]

    def _centred(self, cells: Tensor) -> Tensor:
        """In place."""
        logits = cells[..., : len(self.classes)]
        logits -= logits.mean(-1, keepdim=True)
        return cells

    def places(self) -> tuple[Tensor, Tensor]:
        """`Probe.places` of the probes in a table."""
        rows, spots = self.kind.places()
        return rows[self.kept], spots[self.kept]

    def claim(self, table: Tensor) -> Belief:
        """One of `beliefs`, as a client sends it."""
        return Belief(table.cpu(), self.seed, additive=self.form.additive, classes=tuple(self.classes.tolist()))

    def likeliest(self, beliefs: Tensor) -> tuple[Tensor, Tensor]:
        """Each probe's class and its probability, for these beliefs and last for the broadcast model."""
        changes, broadcast = beliefs[..., : len(self.classes)].cpu(), self.global_belief.cpu()
        logits = torch.cat([changes + broadcast, broadcast[None]])
        probabilities, places = logits.mT.contiguous().softmax(1).max(1)  # over a short last dimension it is slow
        return (self.classes.cpu()[places] - self.kind.first_class).int(), probabilities

    def beliefs(self, rows: Sequence[int], weights: Callable[[int], Weights]) -> Tensor:
        """The table of `weights(row)` for each row. Weights are asked for one by one, so they need not all exist."""

        def answer(replica: Replica, row: int) -> Tensor:
            own = self._shortened(weights(row)) if self.form.additive else weights(row)
            with nullcontext() if self._threaded else seeded(self.seed, device=replica.device):
                return self._cells(self._answers(replica, own))

        if not rows:
            return self.unanswered(0)
        with self._precision():
            changes = torch.stack(self._replica.each(answer, rows)) - self._broadcast
        if self.form.additive:
            changes = (changes / SHORT_STEP).clamp(-LIMIT, LIMIT)
        return rounded(self._centred(changes))

    def flattened(self, state: State) -> Weights:
        """A state dict as `beliefs` takes it."""
        return self._replica.layout.flatten(state, self._replica.device)

    def belief_of_half(self, state: State) -> Tensor:
        """The table of the weights halfway from the broadcast ones to these."""
        halfway = self._weights.parameters.lerp(self.flattened(state).parameters, 0.5)
        return self.beliefs([0], lambda _: self._weights._replace(parameters=halfway))[0]

    def differentiable(self) -> Tensor:
        """The broadcast model's table, as a function of the replica's parameters until others are loaded."""
        model = self._replica.load(self._weights).eval()
        with _batch_statistics(model), seeded(self.seed, device=self._replica.device):
            return self._centred(self._cells(self.kind.read(model).float()))

    def _shortened(self, weights: Weights) -> Weights:
        return self._weights._replace(parameters=self._weights.parameters.lerp(weights.parameters, SHORT_STEP))

    def beliefs_or_faults(self, models: int, weights: Callable[[int], Weights]) -> tuple[Tensor, dict[int, str]]:
        """`beliefs` of weights that may break the model, as an index out of range does; and why each such one did."""
        try:
            return self.beliefs(range(models), weights), {}
        except Exception:
            self.beliefs([0], lambda _: self._weights)  # if this fails too, it is no client's fault
        found, faults = self.unanswered(models), {}
        for row in range(models):
            try:
                found[row] = self.beliefs([row], weights)[0]
            except Exception as error:
                faults[row] = f"the model fails with its weights: {error!r}"
        return found, faults

    def unanswered(self, models: int) -> Tensor:
        """The beliefs of this many copies of the broadcast model."""
        return self._broadcast.new_zeros(models, *self._broadcast.shape)

    def deployed(self, weights: Weights) -> Tensor:
        """The logits that a user of these weights gets: with their running statistics, and finite or not."""
        device = self._replica.device
        with seeded(self.seed, device=device), torch.no_grad(), torch.autocast(device.type, enabled=False):
            return self.kind.logits(self.kind.read(self._replica.load(weights).eval())).float()

    def _precision(self) -> Any:
        return _whole_float32() if self.form.additive else nullcontext()

    def _answers(self, replica: Replica, weights: Weights) -> Tensor:
        model = replica.load(weights).eval()
        with _batch_statistics(model), torch.no_grad(), torch.autocast(replica.device.type, enabled=False):
            return self.kind.read(model).float().nan_to_num(LIMIT).clamp(-LIMIT, LIMIT)


@contextmanager
def _whole_float32() -> Iterator[None]:
    """No TF32, nor bfloat16 in its place on a CPU: either would drown a short step."""
    cudnn, mkldnn = torch.backends.cudnn, torch.backends.mkldnn
    operators: list[Any] = [torch.backends.cuda.matmul, cudnn.conv, cudnn.rnn, mkldnn.matmul, mkldnn.conv]  # type: ignore[attr-defined]
    before = [operator.fp32_precision for operator in operators]
    for operator in operators:
        operator.fp32_precision = "ieee"
    try:
        yield
    finally:
        for operator, precision in zip(operators, before, strict=True):
            operator.fp32_precision = precision


@contextmanager
def _batch_statistics(model: nn.Module) -> Iterator[None]:
    """The probes' own statistics show poison better than running ones, which follow each client's skew."""
    tracking = {layer: layer.track_running_stats for layer in model.modules() if isinstance(layer, _BatchNorm)}
    for module in tracking:
        module.train().track_running_stats = False
    try:
        yield
    finally:
        for module, tracks in tracking.items():
            module.track_running_stats = tracks
