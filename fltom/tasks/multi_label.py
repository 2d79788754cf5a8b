"""Any number of labels for each input. A target is a row of zeros and ones."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torchmetrics import MeanMetric, Metric
from torchmetrics.classification import MultilabelF1Score

from fltom.belief.probes import MultiLabelProbe
from fltom.tasks.base import Task
from fltom.tasks.samples import Samples


class MultiLabel(Task):
    name, scores, probe = "multi-label", ("f1", "micro_f1"), MultiLabelProbe

    def loss(self, model: Callable[[Tensor], Any], batch: Samples) -> Tensor:
        return F.binary_cross_entropy_with_logits(model(batch.inputs), batch.targets)

    def metrics(self, device: torch.device, *, across_ranks: bool) -> dict[str, Metric]:
        shared: dict[str, Any] = {"num_labels": self.classes, "validate_args": False, "sync_on_compute": across_ranks}
        return {
            "f1": MultilabelF1Score(average="macro", **shared).to(device),
            "micro_f1": MultilabelF1Score(average="micro", **shared).to(device),
            "loss": MeanMetric("disable", sync_on_compute=across_ranks).to(device),
        }

    def measure(self, model: nn.Module, batch: Samples, metrics: dict[str, Metric]) -> None:
        logits = model(batch.inputs).float()
        for name in self.scores:
            metrics[name].update((logits > 0).long(), batch.targets.long())
        metrics["loss"].update(F.binary_cross_entropy_with_logits(logits, batch.targets, reduction="none"))

    def relabel(self, batch: Samples, change: Callable[[Tensor], Tensor]) -> Samples:
        """Each label that a sample has becomes another."""
        labels = torch.arange(self.classes, device=batch.targets.device).expand_as(batch.targets)
        moved = torch.zeros_like(batch.targets).scatter_add(1, change(labels), batch.targets)
        return replace(batch, targets=moved.clamp_max(1))

    def main_classes(self, targets: Tensor) -> Tensor:
        """A sample's rarest label; or a class of its own, if it has none."""
        return F.pad(targets / targets.sum(0).clamp_min(1), (0, 1), value=1e-30).argmax(1)
