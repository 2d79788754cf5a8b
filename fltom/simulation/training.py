"""Local training: a few optimizer steps from given weights, for one client or for several as one batch."""

import math
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import torch
from torch import Tensor
from torch.func import functional_call, vmap

from fltom.core import checks
from fltom.core.layout import Weights
from fltom.core.replica import Replica
from fltom.core.seeds import seeded, stream
from fltom.simulation.optimizers import Descent, Moments
from fltom.tasks.base import Task
from fltom.tasks.samples import Samples

RateSchedule = Literal["constant", "cosine"]
Poison = Callable[[Samples], Samples]

FETCHED = 2**19  # input values


@dataclass(frozen=True, kw_only=True)
class LocalTraining(Descent):
    """How a client trains. Nothing passes from one call to the next, but for the `moments` that a caller keeps."""

    steps: int
    batch_size: int
    augment: bool
    epochs: float | None = None
    lr_schedule: RateSchedule = "constant"
    lr_decay: float = 1.0
    lr_warmup: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.at_least("steps", 1, self.steps)
        checks.at_least("batch_size", 1, self.batch_size)
        checks.fraction("lr_decay", checks.positive("lr_decay", self.lr_decay))
        checks.at_least("lr_warmup", 0, self.lr_warmup)
        if self.epochs is not None:
            checks.positive("epochs", self.epochs)

    def in_round(self, round: int, rounds: float) -> "LocalTraining":
        """With the rate that the schedule gives a round, counted from 1."""
        factor = self.lr_decay ** (round - 1) * min(1, round / (self.lr_warmup + 1))
        if self.lr_schedule == "cosine":
            factor *= (1 + math.cos(math.pi * (round - 1) / rounds)) / 2
        return self if factor == 1 else replace(self, lr=max(self.lr * factor, sys.float_info.min))

    def steps_for(self, samples: int) -> int:
        return self.steps if self.epochs is None else math.ceil(self.epochs * samples / self.batch_size)

    def batches(self, task: Task, data: Samples, seed: int, poison: Poison | None = None) -> Iterator[Samples]:
        generator = stream(seed, "batches")
        # A client with fewer samples than it needs goes through them again, so that every batch is full.
        needed = self.steps_for(len(data)) * self.batch_size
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

    def fit(
        self,
        task: Task,
        replica: Replica,
        start: Weights,
        batches: Iterable[Samples],
        moments: Moments | None = None,
        drift: Tensor | None = None,
    ) -> Weights:
        """`run` on given batches. It leaves torch's global generator alone, so threads may call it side by side.

        `drift` is added to the flat parameters after each step.
        """
        model = replica.load(start).train()
        drifts = {} if drift is None else replica.layout.views(start._replace(parameters=drift))

        def losses() -> Iterator[Tensor]:
            for batch in batches:
                yield task.loss(model, batch)
                for name, parameter in model.named_parameters() if drifts else ():
                    parameter.detach().add_(drifts[name])

        self.descend(model.parameters(), losses(), moments)
        return replica.read()

    def fit_batched(
        self, task: Task, replica: Replica, starts: Sequence[Weights], batches: Sequence[Iterable[Samples]]
    ) -> list[Weights]:
        """`fit` for several clients at once. The optimizers work by element, so one of them serves all."""
        model, layout = replica.model.train(), replica.layout
        states = [layout.views(start) for start in starts]
        stacked = {name: torch.stack([state[name] for state in states]) for name in layout.names}
        trained = [
            stacked[name].requires_grad_() for name, parameter in model.named_parameters() if parameter.requires_grad
        ]

        @vmap
        def losses(state: dict[str, Tensor], *columns: Tensor) -> Tensor:
            return task.loss(lambda inputs: functional_call(model, state, inputs), Samples(*columns))

        def total(step: Sequence[Samples]) -> Tensor:
            columns = zip(*((batch.inputs, batch.targets, batch.ids) for batch in step), strict=True)
            return losses(stacked, *map(torch.stack, columns)).sum()

        self.descend(trained, map(total, zip(*batches, strict=True)))
        return [layout.flatten({name: rows[row] for name, rows in stacked.items()}) for row in range(len(starts))]
