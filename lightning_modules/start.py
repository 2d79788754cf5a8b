"""Where a federation's model starts, if not from random weights."""

import hashlib
from dataclasses import replace
from pathlib import Path

from filelock import FileLock
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from fltom.core.layout import Layout
from fltom.core.replica import Replica
from fltom.core.storage import cache_folder, load_tensors, save_tensors
from fltom.simulation.training import LocalTraining
from fltom.tasks.base import Task
from fltom.tasks.samples import Samples

FORMAT_VERSION = 1  # also of the recipe below
RECIPE = LocalTraining(optimizer="adam", lr=2e-3, momentum=0, steps=1, batch_size=16, augment=True)


def load_start(model: nn.Module, path: Path) -> None:
    try:
        state = load_file(path)
    except SafetensorError as error:
        raise ValueError(f"{path} is cut off, or is not a safetensors file: {error}") from error
    if fault := Layout(model).fault(state):
        raise ValueError(f"{path} does not fit this network and these classes: it {fault}")
    model.load_state_dict(state)


def head_started(model: nn.Module, task: Task, samples: Samples, steps: int) -> dict[str, Tensor]:
    """The model's state after central training."""
    replica, digest = Replica(model), hashlib.sha256(f"{FORMAT_VERSION} {steps} {model}".encode())
    weights = replica.read()
    for tensor in (*weights, *samples.inputs, samples.targets):
        digest.update(tensor.cpu().numpy().tobytes())
    path = cache_folder() / f"head-start-{digest.hexdigest()[:24]}.safetensors"
    with FileLock(path.with_suffix(".lock")):  # the cells of a sweep wait for the first
        if not path.is_file():
            weights = replace(RECIPE, steps=steps).run(task, replica, weights, samples, seed=0)
            save_tensors(path, replica.layout.views(weights), kind="head start", version=FORMAT_VERSION)
    return load_tensors(path, kind="head start", version=FORMAT_VERSION)[0]
