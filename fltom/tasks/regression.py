"""One or more quantities for each input. Targets and outputs are standardised; errors are in the targets' units."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torchmetrics import MeanAbsoluteError, MeanSquaredError, Metric

from fltom.belief.probes import RegressionProbe
from fltom.tasks.base import Task
from fltom.tasks.models.classifiers import Shape
from fltom.tasks.samples import Samples

BINS = 10  # of the first target, which stand for classes when the data is dealt out


class Regression(Task):
    """`r2` is the share of the squared error of the training mean that the model removes."""

    name, scores, probe = "regression", ("r2", "rmse", "mae"), RegressionProbe

    def __init__(self, shape: Shape, units: Tensor, vocabulary: int = 0) -> None:
        """`units` are the targets' standard deviations."""
        super().__init__(shape, len(units), vocabulary)
        self.units = units

    def loss(self, model: Callable[[Tensor], Any], batch: Samples) -> Tensor:
        return F.mse_loss(model(batch.inputs), batch.targets)

    def metrics(self, device: torch.device, *, across_ranks: bool) -> dict[str, Metric]:
        found: dict[str, Metric] = {"mae": MeanAbsoluteError(sync_on_compute=across_ranks)}
        found |= {
            name: MeanSquaredError(name != "rmse", sync_on_compute=across_ranks) for name in ("rmse", "loss", "of mean")
        }
        return {name: metric.to(device) for name, metric in found.items()}

    def measure(self, model: nn.Module, batch: Samples, metrics: dict[str, Metric]) -> None:
        outputs, targets = model(batch.inputs).float(), batch.targets
        metrics["loss"].update(outputs.flatten(), targets.flatten())
        metrics["of mean"].update(torch.zeros_like(targets).flatten(), targets.flatten())
        for name in ("rmse", "mae"):
            metrics[name].update(*((values * self.units.to(values)).flatten() for values in (outputs, targets)))

    def results(self, metrics: dict[str, Metric]) -> dict[str, float]:
        found = super().results(metrics)
        return {"r2": 1 - found["loss"] / max(found.pop("of mean"), 1e-12)} | found

    def relabel(self, batch: Samples, change: Callable[[Tensor], Tensor]) -> Samples:
        raise ValueError("a regression has no classes to change: its label attacks are mirror and bias")

    def mislabelled(self, samples: Samples, share: float, generator: torch.Generator) -> Samples:
        wrong = torch.rand(samples.targets.shape, generator=generator) < share
        return replace(
            samples, targets=torch.where(wrong, torch.randn(wrong.shape, generator=generator), samples.targets)
        )

    def main_classes(self, targets: Tensor) -> Tensor:
        return targets[:, 0].argsort(stable=True).argsort() * BINS // len(targets)
