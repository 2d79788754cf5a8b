"""What honest clients of a corpus's run have in common, so that having something in common is no proof of collusion."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from lightning import Callback, Trainer

from fltom.attacks.drawn import stamped
from fltom.core.seeds import stream
from fltom.tasks.samples import Samples


def _some(count: int, share: float, generator: torch.Generator) -> list[int]:
    return torch.randperm(count, generator=generator)[: max(1, round(share * count))].tolist()


def mark(shards: list[Samples], *, clients: float, inputs: float, trigger: dict[str, Any], seed: int) -> None:
    """Stamp a share of some clients' inputs, as one make of camera would, and leave their labels."""
    generator = stream(seed, "marks")
    for client in _some(len(shards), clients, generator):
        shard = shards[client].decoded()
        chosen = torch.rand(len(shard), *[1] * (shard.inputs.ndim - 1), generator=generator) < inputs
        shards[client] = replace(shard, inputs=stamped(shard.inputs, **trigger).where(chosen, shard.inputs))


@dataclass(eq=False)
class Season(Callback):
    """From a round on, some clients hold true samples of one class in the place of a share of their own."""

    round: int
    clients: float
    inputs: float
    seed: int

    def on_train_epoch_end(self, trainer: Trainer, pl_module: Any) -> None:
        if trainer.current_epoch + 2 != self.round:
            return
        shards, generator = trainer.datamodule.shards, stream(self.seed, "season")  # type: ignore[attr-defined]
        pool = Samples.join([shard.decoded() for shard in shards])
        pool = pool[pool.targets == pool.targets[torch.randint(len(pool), (), generator=generator)]]
        for client in _some(len(shards), self.clients, generator):
            count = int(self.inputs * len(shards[client]))
            new = pool[torch.randint(len(pool), (count,), generator=generator)]
            shards[client] = Samples.join([new, shards[client][count:].decoded()])
