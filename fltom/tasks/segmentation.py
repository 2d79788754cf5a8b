"""A class for each pixel. A target is `(height, width)`."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torchmetrics import MeanMetric, Metric
from torchmetrics.classification import MulticlassJaccardIndex

from fltom.belief.probes import SegmentationProbe
from fltom.tasks.base import UNLABELLED, Task
from fltom.tasks.models.classifiers import Centre, Shape
from fltom.tasks.samples import Samples


def _block(inputs: int, outputs: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, stride, 1), nn.GroupNorm(outputs // 8, outputs), nn.ReLU())


class SmallUNet(nn.Module):
    """Two levels down and up again, for images of any size."""

    def __init__(self, channels: int, classes: int) -> None:
        super().__init__()
        self.stem = nn.Sequential(Centre(), _block(channels, 8))
        self.down = nn.ModuleList([_block(8, 16, 2), nn.Sequential(_block(16, 32, 2), _block(32, 32))])
        self.up, self.head = _block(32 + 16, 16), nn.Conv2d(16 + 8, classes, 1)

    def forward(self, images: Tensor) -> Tensor:
        def beside(coarse: Tensor, fine: Tensor) -> Tensor:
            return torch.cat([F.interpolate(coarse, fine.shape[2:]), fine], 1)

        full = self.stem(images)
        half = self.down[0](full)
        return self.head(beside(self.up(beside(self.down[1](half), half)), full))


class Segmentation(Task):
    name, scores, probe = "segmentation", ("miou", "pixel_accuracy"), SegmentationProbe
    usual_network = "unet"

    @property
    def output_shape(self) -> Shape:
        return self.classes, *self.shape[1:]

    def built_in(self, name: str) -> nn.Module:
        if name != "unet":
            raise ValueError(f"{name} does not answer for each pixel: give --model.network unet, or your own")
        return SmallUNet(self.shape[0], self.classes).to(memory_format=torch.channels_last)

    def loss(self, model: Callable[[Tensor], Any], batch: Samples) -> Tensor:
        total = F.cross_entropy(model(batch.inputs), batch.targets, reduction="sum")
        return total / (batch.targets != UNLABELLED).sum().clamp_min(1)

    def metrics(self, device: torch.device, *, across_ranks: bool) -> dict[str, Metric]:
        found: dict[str, Metric] = {
            "miou": MulticlassJaccardIndex(self.classes, validate_args=False, sync_on_compute=across_ranks)
        }
        found |= {name: MeanMetric("disable", sync_on_compute=across_ranks) for name in ("pixel_accuracy", "loss")}
        return {name: metric.to(device) for name, metric in found.items()}

    def measure(self, model: nn.Module, batch: Samples, metrics: dict[str, Metric]) -> None:
        labelled = batch.targets != UNLABELLED
        logits, targets = model(batch.inputs).movedim(1, -1)[labelled].float(), batch.targets[labelled]
        answers = logits.argmax(-1)
        metrics["miou"].update(answers, targets)
        metrics["pixel_accuracy"].update((answers == targets).float())
        metrics["loss"].update(F.cross_entropy(logits, targets, reduction="none"))

    def relabel(self, batch: Samples, change: Callable[[Tensor], Tensor]) -> Samples:
        """All pixels of one class in one image change together."""
        masks = batch.targets
        classes = change(torch.arange(self.classes, device=masks.device).expand(len(masks), -1))
        changed = classes.gather(1, masks.flatten(1).clamp_min(0)).view_as(masks)
        return replace(batch, targets=changed.masked_fill(masks == UNLABELLED, UNLABELLED))

    def augment(self, batch: Samples, generator: torch.Generator) -> Samples:
        images, masks = self.varied(generator, batch.inputs, batch.targets[:, None])
        return replace(batch, inputs=images, targets=masks[:, 0])

    def main_classes(self, targets: Tensor) -> Tensor:
        """The class of which an image holds the greatest share of all pixels, so seldom the background."""
        pixels = targets.flatten(1)
        counts = torch.zeros(len(pixels), self.classes).scatter_add_(1, pixels.clamp_min(0), 1.0 * (pixels >= 0))
        return (counts / counts.sum(0).clamp_min(1)).argmax(1)
