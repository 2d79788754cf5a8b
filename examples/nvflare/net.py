"""The model, and a hospital's file as tensors."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn


class Net(nn.Module):
    def __init__(self, features: int = 10) -> None:
        super().__init__()
        self.features = features  # NVFlare builds the model again from the attributes named as its arguments
        self.layers = nn.Sequential(nn.Linear(features, 32), nn.ReLU(), nn.Linear(32, 2))

    def forward(self, inputs: Tensor) -> Tensor:
        return self.layers(inputs)


def load(folder: Path, name: str) -> tuple[Tensor, Tensor]:
    with np.load(folder / f"{name}.npz") as arrays:
        return torch.from_numpy(arrays["x"]), torch.from_numpy(arrays["y"])
