"""Who takes part in a round, and the batches of a run."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from lightning import Trainer

from fltom.core.seeds import stream
from fltom.simulation.quirks import Quirk
from fltom.tasks.base import Task
from fltom.tasks.samples import Samples

TEST_PIXELS, TEST_OUTPUTS = 2**20, 2**24  # in one batch


class Batches:
    """A loader whose batches are made as they are asked for."""

    def __init__(self, count: int, make: Callable[[int], Any]) -> None:
        self._count, self._make = count, make

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Any]:
        return map(self._make, range(self._count))


def sample_cohort(quirks: Sequence[Quirk], size: int, round: int, seed: int) -> list[int]:
    """Of those who have joined and not left; without those who drop out, but never empty."""
    order = torch.randperm(len(quirks), generator=stream(seed, "sampling", round)).tolist()
    if not (sampled := [client for client in order if quirks[client].is_member(round)][:size]):
        raise ValueError(f"no client is left in round {round}: see the quirks' joins and leaves")
    return sorted([client for client in sampled if not quirks[client].drops_out(client, round, seed)] or sampled[:1])


def scored_batches(test: Samples, task: Task, trainer: Trainer) -> Batches:
    """This rank's share of the test set, in as many batches as every other rank's."""
    own = test[trainer.global_rank :: trainer.world_size].to(trainer.strategy.root_device)
    most = min(TEST_PIXELS // math.prod(task.shape[1:]), TEST_OUTPUTS // math.prod(task.output_shape))
    size = min(256, max(1, most))
    return Batches(math.ceil(len(test) / trainer.world_size / size), lambda at: own[at * size : (at + 1) * size])
