"""One class for each input."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torchmetrics import MeanMetric, Metric

from fltom.belief.probes.classification import ClassificationProbe
from fltom.tasks.base import Task
from fltom.tasks.models.classifiers import build_classifier
from fltom.tasks.models.own import Network
from fltom.tasks.samples import Samples


class Classification(Task):
    """One class for each image."""

    score = "accuracy"
    probe = ClassificationProbe

    def build(self, network: Network) -> nn.Module:
        return build_classifier(network, self.shape, self.classes)

    def loss(self, model: Callable[[Tensor], Any], batch: Samples) -> Tensor:
        return F.cross_entropy(model(batch.inputs), batch.targets)

    def metrics(self, device: torch.device, *, across_ranks: bool) -> dict[str, Metric]:
        return {name: MeanMetric("disable", sync_on_compute=across_ranks).to(device) for name in ("accuracy", "loss")}

    def measure(self, model: nn.Module, batch: Samples, metrics: dict[str, Metric]) -> None:
        logits = model(batch.inputs).float()
        metrics["accuracy"].update((logits.argmax(-1) == batch.targets).float())
        metrics["loss"].update(F.cross_entropy(logits, batch.targets, reduction="none"))

    def relabel(self, batch: Samples, change: Callable[[Tensor], Tensor]) -> Samples:
        return replace(batch, targets=change(batch.targets[:, None])[:, 0])

    def other_than(self, batch: Samples, label: int) -> Samples:
        return batch[batch.targets != label]

    def augment(self, batch: Samples, generator: torch.Generator) -> Samples:
        """Mirror half the images, and shift each by up to an eighth of its side."""
        if batch.inputs.ndim != 4:
            raise ValueError("model.augment is for images, and the data is a table")
        count, _, height, width = batch.inputs.shape

        def shifted(side: int) -> Tensor:
            shift = torch.randint(-(side // 8), side // 8 + 1, (count, 1), generator=generator)
            return (torch.arange(side) + shift).clamp(0, side - 1)

        rows, columns = shifted(height), shifted(width)
        columns = torch.where(torch.rand(count, 1, generator=generator) < 0.5, columns.flip(1), columns)
        pixels = batch.inputs[torch.arange(count)[:, None, None], :, rows[:, :, None], columns[:, None, :]]
        return replace(batch, inputs=pixels.permute(0, 3, 1, 2))
