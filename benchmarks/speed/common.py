"""What every contender shares: the reference setting's clients, models and steps, and how a result is handed back."""

import json
import os
import re
import sys
from itertools import pairwise
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from fltom.tasks.models.classifiers import MODELS

NETWORKS = ("small-cnn", "mlp")
CLIENTS, STEPS, BATCH, LR, MOMENTUM = 30, 5, 32, 0.02, 0.9
WARM_UP, ROUNDS = 2, 10  # the first rounds are not timed


def shard(client: int) -> tuple[Tensor, Tensor]:
    """A client's images and labels, as `run.py` saved them."""
    saved = load_file(Path(os.environ["BENCH_FOLDER"], f"{client}.safetensors"))
    return saved["pixels"].clone().permute(0, 3, 1, 2), saved["labels"].clone()


def build(network: str) -> nn.Module:
    return MODELS[network]((3, 32, 32), 10).to(memory_format=torch.channels_last)


def train(model: nn.Module, inputs: Tensor, labels: Tensor) -> None:
    optimizer = torch.optim.SGD(model.parameters(), LR, MOMENTUM)
    for chosen in torch.randint(len(labels), (STEPS, BATCH)):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(inputs[chosen]), labels[chosen]).backward()
        optimizer.step()


def durations(moments: list[float]) -> list[float]:
    """The timed rounds, from the moments between rounds."""
    return [end - start for start, end in pairwise(moments)][WARM_UP:]


def memory(field: str) -> int:
    """This process's VmRSS, or its peak, VmHWM, in bytes. Linux only."""
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def hand_back(results: dict[str, list[float]]) -> None:
    Path(sys.argv[1]).write_text(json.dumps(results))
