"""Whole rounds of `fltom federate`, with records, TensorBoard and checkpoints, but no evaluation; and FLToM's parts."""

import os
from collections.abc import Callable
from dataclasses import replace
from time import perf_counter

import torch
from common import NETWORKS, ROUNDS, durations, hand_back
from lightning.pytorch.callbacks import LambdaCallback

from fltom import extract_belief
from fltom.cli.errors import quiet_libraries
from fltom.cli.federate import Federate
from fltom.defenses.fltom import FLToM
from fltom.reasoner.network import HISTORY


def run(network: str, defense: str) -> tuple[Federate, list[float]]:
    flags = {"config": "cifar10-small.yaml", "model.network": network, "defense": defense}
    flags |= {"data.root": os.environ["BENCH_DATA"], "trainer.default_root_dir": os.environ["BENCH_FOLDER"]}
    # The last round ends with the run's files, so it is one more than is timed.
    flags |= {"trainer.max_epochs": ROUNDS + 1, "trainer.limit_val_batches": 0, "trainer.enable_progress_bar": False}
    command, moments = Federate([f"--{flag}={value}" for flag, value in flags.items()]), []
    command.trainer.callbacks.append(LambdaCallback(on_train_epoch_start=lambda *_: moments.append(perf_counter())))
    command.start()
    return command, durations(moments)


def timed(work: Callable[[int], object], skipped: int) -> list[float]:
    moments = [perf_counter()]
    for round in range(1, skipped + ROUNDS):
        work(round)
        moments.append(perf_counter())
    return durations(moments[skipped:])


def verdicts(command: Federate, clients: int) -> list[float]:
    """From beliefs to verdicts, with full histories. Beyond the run's 30, clients are noisy copies of them."""
    view, defense = command.round.view, FLToM()
    defense.setup(view.server)
    uploads = view.uploads[torch.arange(clients) % len(view.uploads)]
    updates, beliefs = (values * (1 + 0.3 * torch.randn_like(values)) for values in (uploads.updates, uploads.beliefs))
    uploads = replace(uploads, clients=torch.arange(clients), updates=updates, beliefs=beliefs, claims=beliefs.clone())
    return timed(lambda round: defense.screen(replace(view, round=round, uploads=uploads)), HISTORY)


def claim(command: Federate) -> list[float]:
    model, proxy = command.model.network, command.round.server.proxy
    return timed(lambda round: extract_belief(model, model.state_dict(), proxy, round), 1)


quiet_libraries()
results = {f"{network}/ours": run(network, "fedavg")[1] for network in NETWORKS}
defended, results["fltom"] = run("small-cnn", "fltom")
hand_back(results | {f"verdicts/{n}": verdicts(defended, n) for n in (30, 300)} | {"claim": claim(defended)})
