"""What is being learned: all that the simulator knows of models, targets, losses and scores."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torchmetrics import Metric

from fltom.belief.probes import Probe
from fltom.tasks.models.classifiers import Shape
from fltom.tasks.models.own import Network
from fltom.tasks.samples import Samples


class Task(ABC):
    """A kind of learning problem on inputs of one shape.

    Besides the probes and the attacks on boxes, nothing else looks inside a target or a model's output.
    """

    score: str  # the name of the headline metric
    probe: type[Probe]
    has_boxes = False

    def __init__(self, shape: Shape, classes: int) -> None:
        self.shape = shape
        self.classes = classes

    @abstractmethod
    def build(self, network: Network) -> nn.Module:
        """A new model, by name."""

    @abstractmethod
    def loss(self, model: Callable[[Tensor], Any], batch: Samples) -> Tensor:
        """The training loss."""

    @abstractmethod
    def metrics(self, device: torch.device, *, across_ranks: bool) -> dict[str, Metric]:
        """New metrics."""

    @abstractmethod
    def measure(self, model: nn.Module, batch: Samples, metrics: dict[str, Metric]) -> None:
        """Add a batch to the metrics."""

    @abstractmethod
    def relabel(self, batch: Samples, change: Callable[[Tensor], Tensor]) -> Samples:
        """The batch with its classes changed. `change` maps classes of shape `(samples, labels)` to new ones."""

    @abstractmethod
    def augment(self, batch: Samples, generator: torch.Generator) -> Samples:
        """The batch, randomly varied."""

    @abstractmethod
    def other_than(self, batch: Samples, label: int) -> Samples:
        """What is left to score of the batch without this class."""

    def class_logits(self, outputs: Any) -> Tensor:
        """`(samples, classes)`, from what a model returns in eval mode."""
        return outputs

    def results(self, metrics: dict[str, Metric]) -> dict[str, float]:
        """The values of `metrics`, among them `loss` and the one that `score` names."""
        return {name: float(metric.compute()) for name, metric in metrics.items()}

    def plot(self, model: nn.Module, batch: Samples) -> Tensor | None:
        """The model's answers drawn on a few samples, if there is anything to draw."""
        return None

    def export(self, model: nn.Module, folder: Path) -> None:  # noqa: B027 (optional)
        """Write the model in any format of the task's own."""
