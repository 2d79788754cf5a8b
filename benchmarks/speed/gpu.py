"""Rounds and rules on one GPU. Usage: gpu.py [FLAG OF `fltom federate` ...]"""

import sys
import tempfile
from collections.abc import Callable
from functools import partial
from statistics import median
from time import perf_counter

import torch
from common import ROUNDS, build, durations, train
from lightning.pytorch.callbacks import LambdaCallback
from tables import markdown

from fltom.cli.errors import quiet_libraries
from fltom.cli.federate import Federate
from fltom.defenses import functional
from fltom.tasks.samples import Samples


def now() -> float:
    torch.cuda.synchronize()
    return perf_counter()


def seconds(work: Callable[[], object]) -> float:
    moments = [now()]
    for _ in range(ROUNDS):
        work()
        moments.append(now())
    return median(durations(moments))


def ours(network: str, defense: str, execution: str = "auto") -> tuple[float, list[Samples]]:
    """A whole round, as in `our_rounds.py`; and the clients' data."""
    with tempfile.TemporaryDirectory() as folder:
        flags = {"config": "cifar10-small.yaml", "model.network": network, "model.execution": execution}
        flags |= {"defense": defense, "trainer.default_root_dir": folder, "trainer.max_epochs": ROUNDS + 1}
        flags |= {"trainer.limit_val_batches": 0, "trainer.enable_progress_bar": False}
        command, moments = Federate([*(f"--{flag}={value}" for flag, value in flags.items()), *sys.argv[1:]]), []
        command.trainer.callbacks.append(LambdaCallback(on_train_epoch_start=lambda *_: moments.append(now())))
        command.start()
    return median(durations(moments)), command.datamodule.shards


def bare(network: str, shards: list[Samples]) -> float:
    model, local, total = build(network).cuda(), build(network).cuda(), sum(map(len, shards))

    def round() -> None:
        broadcast = model.state_dict()
        mean = {name: torch.zeros_like(tensor) for name, tensor in broadcast.items() if tensor.is_floating_point()}
        for shard in shards:
            local.load_state_dict(broadcast)
            train(local, shard.inputs, shard.targets)
            trained = local.state_dict()
            for name, tensor in mean.items():
                tensor.add_(trained[name], alpha=len(shard) / total)
        model.load_state_dict(broadcast | mean)

    return seconds(round)


quiet_libraries()
print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}\n")
rounds = []
for network in ("mlp", "small-cnn", "cifar-resnet18"):
    (plain, shards), (batched, _) = (ours(network, "fedavg", way) for way in ("plain", "batched"))
    times = [bare(network, shards), plain, batched, ours(network, "fltom")[0]]
    rounds.append([f"`{network}`", *(f"{time:.3f} s ({time / times[0]:.2f} x)" for time in times)])
print(markdown(["A round", "Bare loop", "FedAvg, `plain`", "FedAvg, `batched`", "FLToM"], rounds), end="\n\n")

updates = torch.randn(30, 5_000_000, device="cuda")
rules = {
    "A plain mean": partial(torch.mean, dim=0),
    "Multi-Krum": partial(functional.multi_krum, f=6),
    "NNM": partial(functional.nearest_neighbor_mixing, f=6),
    "median": functional.median,
    "trimmed mean": partial(functional.trimmed_mean, f=6),
}
timed = [[name, f"{1e3 * seconds(partial(rule, updates)):.1f} ms"] for name, rule in rules.items()]
print(markdown(["Rule on 30 x 5M floats", "Time"], timed))
