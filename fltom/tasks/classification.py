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
from fltom.tasks.models.classifiers import Shape
from fltom.tasks.samples import Samples


class Classification(Task):
    name, scores = "classification", ("accuracy",)
    probe = ClassificationProbe

    def fits(self, output_shape: Shape) -> bool:
        return output_shape >= self.output_shape  # further logits are classes that never occur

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
