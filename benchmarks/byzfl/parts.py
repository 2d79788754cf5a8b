"""What ByzFL's benchmark has and our catalogue lacks."""

import torch
from torch import Tensor, nn

from fltom.defenses import Mixer, View
from fltom.tasks.models.classifiers import Standardise


def network(num_classes: int) -> nn.Module:
    """Two convolutions of 20 and 50 channels, and a hidden layer of 500."""
    convolutions = [nn.Conv2d(1, 20, 5), nn.MaxPool2d(2), nn.ReLU(), nn.Conv2d(20, 50, 5), nn.MaxPool2d(2), nn.ReLU()]
    head = [nn.Flatten(), nn.Linear(800, 500), nn.ReLU(), nn.Linear(500, num_classes)]
    model = nn.Sequential(Standardise(0.1307, 0.3081), *convolutions, *head)
    return model.to(memory_format=torch.channels_last)  # a CPU pools several times faster so


class Clipping(Mixer):
    """Shorten each update to a fixed length."""

    def __init__(self, *, length: float) -> None:
        self.length = length

    def mix(self, view: View) -> Tensor:
        return view.updates.renorm(2, 0, self.length)
