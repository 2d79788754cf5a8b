"""Local training: a few optimizer steps from given weights, for one client or for several as one batch."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor
from torch.func import functional_call, vmap
from torch.optim.adam import adam
from torch.optim.sgd import sgd

from fltom.core import checks
from fltom.core.layout import Weights
from fltom.core.replica import Replica
from fltom.core.seeds import seeded, stream
from fltom.tasks.base import Task
from fltom.tasks.samples import Samples

Optimizer = Literal["sgd", "adam"]
Poison = Callable[[Samples], Samples]

FETCHED = 2**19  # input values
ADAM: dict[str, Any] = {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "amsgrad": False}


def _laid_out_like(parameter: Tensor, gradient: Tensor) -> Tensor:
    """A fused optimizer walks through both in memory order."""
    return gradient if gradient.stride() == parameter.stride() else torch.empty_like(parameter).copy_(gradient)


@dataclass(frozen=True, kw_only=True)
class LocalTraining:
    """How every client trains. Nothing passes from one call to the next."""

    optimizer: Optimizer
    lr: float
    momentum: float
    steps: int
    batch_size: int
    augment: bool

    def __post_init__(self) -> None:
        checks.positive("lr", self.lr)
        checks.fraction("momentum", self.momentum)
        checks.at_least("steps", 1, self.steps)
        checks.at_least("batch_size", 1, self.batch_size)

    def batches(self, task: Task, data: Samples, seed: int, poison: Poison | None = None) -> Iterator[Samples]:
        generator = stream(seed, "batches")
        # A client with fewer samples than it needs goes through them again, so that every batch is full.
        needed = self.steps * self.batch_size
        passes = [torch.randperm(len(data), generator=generator) for _ in range(math.ceil(needed / len(data)))]
        # Small batches are fetched several at a time.
        fetched = self.batch_size * max(1, FETCHED // (self.batch_size * data.inputs[0].numel()))
        blocks = (data[chosen].decoded() for chosen in torch.cat(passes)[:needed].split(fetched))
        for step, batch in enumerate(batch for block in blocks for batch in block.split(self.batch_size)):
            batch = task.augment(batch, generator) if self.augment else batch
            if poison:  # last, or augmentation would move a trigger
                with seeded(seed, step, device=batch.inputs.device):
                    batch = poison(batch)
            yield batch

    def run(
        self, task: Task, replica: Replica, start: Weights, data: Samples, seed: int, poison: Poison | None = None
    ) -> Weights:
        """One client, the plain way."""
        with seeded(seed, device=replica.device):
            return self.fit(task, replica, start, self.batches(task, data, seed, poison))

    def fit(self, task: Task, replica: Replica, start: Weights, batches: Iterable[Samples]) -> Weights:
        """`run` on given batches. It leaves torch's global generator alone, so threads may call it side by side."""
        model = replica.load(start).train()
        self._descend(model.parameters(), (task.loss(model, batch) for batch in batches))
        return replica.read()

    def fit_batched(
        self, task: Task, replica: Replica, starts: Sequence[Weights], batches: Sequence[Iterable[Samples]]
    ) -> list[Weights]:
        """`fit` for several clients at once. Both optimizers work by element, so one of them serves all."""
        model, layout = replica.model.train(), replica.layout
        states = [layout.views(start) for start in starts]
        stacked = {name: torch.stack([state[name] for state in states]) for name in layout.names}
        trained = [stacked[name].requires_grad_() for name, it in model.named_parameters() if it.requires_grad]

        @vmap
        def losses(state: dict[str, Tensor], *columns: Tensor) -> Tensor:
            return task.loss(lambda inputs: functional_call(model, state, inputs), Samples(*columns))

        def total(step: Sequence[Samples]) -> Tensor:
            columns = zip(*((batch.inputs, batch.targets, batch.ids) for batch in step), strict=True)
            return losses(stacked, *map(torch.stack, columns)).sum()

        self._descend(trained, map(total, zip(*batches, strict=True)))
        return [layout.flatten({name: rows[row] for name, rows in stacked.items()}) for row in range(len(starts))]

    def _descend(self, parameters: Iterable[Tensor], losses: Iterator[Tensor]) -> None:
        """torch's optimizers as functions: for a small model, their classes cost a tenth of a step."""
        trained = [parameter for parameter in parameters if parameter.requires_grad]
        first: list[Any] = [None if self.optimizer == "sgd" else torch.zeros_like(it) for it in trained]
        second = [] if self.optimizer == "sgd" else [torch.zeros_like(it) for it in trained]
        counts = [torch.zeros((), device=it.device) for it in second]
        shared: dict[str, Any] = {"lr": self.lr, "weight_decay": 0.0, "maximize": False, "fused": True}
        with torch.enable_grad():
            for loss in losses:
                found = torch.autograd.grad(loss, trained, materialize_grads=True)
                with torch.no_grad():
                    gradients = list(map(_laid_out_like, trained, found))
                    if self.optimizer == "sgd":
                        sgd(trained, gradients, first, momentum=self.momentum, dampening=0.0, nesterov=False, **shared)
                    else:
                        adam(trained, gradients, first, second, [], counts, **ADAM, **shared)
