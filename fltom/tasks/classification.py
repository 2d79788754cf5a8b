"""One class for each input."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from sklearn.metrics import roc_auc_score
from torch import Tensor, nn
from torch.nn import functional as F
from torchmetrics import CatMetric, MeanMetric, Metric

from fltom.belief.probes.classification import ClassificationProbe
from fltom.tasks.base import Task
from fltom.tasks.models.classifiers import Shape
from fltom.tasks.samples import Samples


def _as_a_clinical_test(cases: Tensor | list[Tensor]) -> dict[str, float]:
    """From rows of log odds and the true class. What needs a class that is absent is NaN.

    >>> _as_a_clinical_test(torch.tensor([[2.0, 1], [-1.0, 1], [-2.0, 0], [-0.5, 0]]))
    {'auroc': 0.75, 'sensitivity': 0.5, 'specificity': 1.0}
    """
    odds, truth = torch.as_tensor(cases).view(-1, 2).cpu().T
    positive, negative = odds[truth == 1], odds[truth == 0]
    has_both = len(positive) and len(negative)
    return {
        "auroc": float(roc_auc_score(truth, odds.nan_to_num(0))) if has_both else math.nan,
        "sensitivity": float((positive > 0).float().mean()),
        "specificity": float((negative <= 0).float().mean()),
    }


class Classification(Task):
    """With two classes it is also scored as a clinical test is, and class 1 is the positive one."""

    name, probe = "classification", ClassificationProbe

    def __init__(self, shape: Shape, classes: int, vocabulary: int = 0) -> None:
        super().__init__(shape, classes, vocabulary)
        self.scores = ("accuracy", "auroc", "sensitivity", "specificity") if classes == 2 else ("accuracy",)

    def fits(self, output_shape: Shape) -> bool:
        return output_shape >= self.output_shape  # further logits are classes that never occur

    def loss(self, model: Callable[[Tensor], Any], batch: Samples) -> Tensor:
        return F.cross_entropy(model(batch.inputs), batch.targets)

    def metrics(self, device: torch.device, *, across_ranks: bool) -> dict[str, Metric]:
        found: dict[str, Metric] = {
            name: MeanMetric("disable", sync_on_compute=across_ranks) for name in ("accuracy", "loss")
        }
        if self.classes == 2:
            found["cases"] = CatMetric("disable", sync_on_compute=across_ranks)
        return {name: metric.to(device) for name, metric in found.items()}

    def measure(self, model: nn.Module, batch: Samples, metrics: dict[str, Metric]) -> None:
        logits = model(batch.inputs).float()
        metrics["accuracy"].update((logits.argmax(-1) == batch.targets).float())
        metrics["loss"].update(F.cross_entropy(logits, batch.targets, reduction="none"))
        if "cases" in metrics:
            metrics["cases"].update(torch.stack([logits[:, 1] - logits[:, 0], batch.targets], 1))

    def results(self, metrics: dict[str, Metric]) -> dict[str, float]:
        found = super().results({name: metric for name, metric in metrics.items() if name != "cases"})
        return found | _as_a_clinical_test(metrics["cases"].compute()) if "cases" in metrics else found

    def relabel(self, batch: Samples, change: Callable[[Tensor], Tensor]) -> Samples:
        return replace(batch, targets=change(batch.targets[:, None])[:, 0])

    def other_than(self, batch: Samples, label: int) -> Samples:
        return batch[batch.targets != label]
