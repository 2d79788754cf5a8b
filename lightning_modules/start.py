"""Where a federation's model starts, if not from random weights."""

import hashlib
import zipfile
from dataclasses import replace
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import torch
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


def _read(path: Path) -> Any:
    if not path.is_file():
        raise FileNotFoundError(f"there are no weights at {path}")
    if not zipfile.is_zipfile(path):
        try:
            return load_file(path)
        except SafetensorError as error:
            raise ValueError(f"{path} is cut off, or is not a safetensors file or one from torch.save") from error
    try:
        saved = torch.load(path, map_location="cpu", weights_only=True)
    except (RuntimeError, UnpicklingError) as error:
        raise ValueError(f"{path} is damaged, or holds more than tensors: save `model.state_dict()`") from error
    inner = (
        saved[key] for key in ("state_dict", "model_state_dict", "model") if isinstance(saved, dict) and key in saved
    )
    return next(inner, saved)


def load_start(model: nn.Module, path: Path) -> None:
    state = _read(path)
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
            weights = replace(RECIPE, steps=steps, augment=task.has_images).run(task, replica, weights, samples, seed=0)
            save_tensors(path, replica.layout.views(weights), kind="head start", version=FORMAT_VERSION)
    return load_tensors(path, kind="head start", version=FORMAT_VERSION)[0]
