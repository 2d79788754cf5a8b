"""A class for each step of a sequence: the next token, or a label. A target is `(steps,)`."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torchmetrics import MeanMetric, Metric

from fltom.belief.probes import TokensProbe
from fltom.tasks.base import UNLABELLED, Task
from fltom.tasks.models.classifiers import Shape
from fltom.tasks.models.sequences import SequenceModel
from fltom.tasks.samples import Samples


class Tokens(Task):
    name, scores, probe = "tokens", ("accuracy", "perplexity"), TokensProbe
    usual_network = "lstm"

    @property
    def output_shape(self) -> Shape:
        return self.shape[0], self.classes

    def fits(self, output_shape: Shape) -> bool:
        return output_shape[0] == self.shape[0] and output_shape[1] >= self.classes

    def built_in(self, name: str) -> nn.Module:
        if name != "lstm":
            raise ValueError(f"{name} does not answer for each token: give --model.network lstm, or your own")
        return SequenceModel(self.shape, self.classes, self.vocabulary, pooled=False)

    def loss(self, model: Callable[[Tensor], Any], batch: Samples) -> Tensor:
        total = F.cross_entropy(model(batch.inputs).flatten(0, 1), batch.targets.flatten(), reduction="sum")
        return total / (batch.targets != UNLABELLED).sum().clamp_min(1)

    def metrics(self, device: torch.device, *, across_ranks: bool) -> dict[str, Metric]:
        return {name: MeanMetric("disable", sync_on_compute=across_ranks).to(device) for name in ("accuracy", "loss")}

    def measure(self, model: nn.Module, batch: Samples, metrics: dict[str, Metric]) -> None:
        labelled = batch.targets != UNLABELLED
        logits, targets = model(batch.inputs)[labelled].float(), batch.targets[labelled]
        metrics["accuracy"].update((logits.argmax(-1) == targets).float())
        metrics["loss"].update(F.cross_entropy(logits, targets, reduction="none"))

    def results(self, metrics: dict[str, Metric]) -> dict[str, float]:
        found = super().results(metrics)
        return found | {"perplexity": math.inf if found["loss"] > 700 else math.exp(found["loss"])}

    def relabel(self, batch: Samples, change: Callable[[Tensor], Tensor]) -> Samples:
        changed = change(batch.targets.clamp_min(0))
        return replace(batch, targets=changed.masked_fill(batch.targets == UNLABELLED, UNLABELLED))

    def main_classes(self, targets: Tensor) -> Tensor:
        """That of the first labelled step."""
        return targets.gather(1, (targets != UNLABELLED).byte().argmax(1, keepdim=True))[:, 0]
