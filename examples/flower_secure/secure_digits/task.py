"""The model, its training and its data files. Flower bundles no file from outside an app, nor a link."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn


def make_model() -> nn.Module:
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10))


def load(folder: object, name: object) -> dict[str, Tensor]:
    with np.load(Path(str(folder), f"{name}.npz")) as file:
        return {key: torch.from_numpy(file[key]) for key in file}


def train(model: nn.Module, inputs: Tensor, labels: Tensor, seed: int) -> None:
    generator = torch.Generator().manual_seed(seed)
    for rows in torch.randint(len(labels), (60, 32), generator=generator):
        model.zero_grad()
        nn.functional.cross_entropy(model(inputs[rows]), labels[rows]).backward()
        with torch.no_grad():
            for parameter in model.parameters():
                parameter -= 0.3 * parameter.grad
