"""Detection: boxes with classes, in square tiles."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torchmetrics import MeanMetric, Metric
from torchvision.utils import draw_bounding_boxes, make_grid

from fltom.belief.probes.detection import DetectionProbe
from fltom.tasks.base import Task
from fltom.tasks.detection import scoring, yolo
from fltom.tasks.detection.boxes import IGNORED, real, with_classes
from fltom.tasks.models.own import Network
from fltom.tasks.samples import Samples

SHOWN_SIDE = 320  # of a tile in TensorBoard


class Detection(Task):
    """Its targets are those of `fltom.tasks.detection.boxes`, and its models are ultralytics' YOLOs."""

    name, scores = "detection", ("map50", "map50_95")
    probe = DetectionProbe
    has_boxes = True

    def __init__(self, side: int, names: Sequence[str]) -> None:
        super().__init__((3, side, side), len(names))
        self.side, self.names = side, list(names)

    def build(self, network: Network) -> nn.Module:
        if not isinstance(network, str):
            raise ValueError("a detector is an ultralytics name, or a .yaml or .pt file, and takes no init_args")
        return yolo.build(network, self.names, self.side)

    def loss(self, model: Callable[[Tensor], Any], batch: Samples) -> Tensor:
        return yolo.loss(model, model(batch.inputs), batch.targets, self.side)

    def class_logits(self, outputs: Any) -> Tensor:
        return outputs[1].get("one2many", outputs[1])["scores"].amax(-1)

    def metrics(self, device: torch.device, *, across_ranks: bool) -> dict[str, Metric]:
        return {
            "map": scoring.mean_average_precision(across_ranks=across_ranks).to(device),
            "loss": MeanMetric("disable", sync_on_compute=across_ranks).to(device),
        }

    def measure(self, model: nn.Module, batch: Samples, metrics: dict[str, Metric]) -> None:
        raw = model(batch.inputs)[1]
        found = [scoring.detect(*own, self.side) for own in zip(*yolo.candidates(model, raw), strict=True)]
        metrics["map"].update(found, [scoring.truth(targets, self.classes) for targets in batch.targets])
        metrics["loss"].update(yolo.loss(model, raw, batch.targets, self.side), len(batch))

    def results(self, metrics: dict[str, Metric]) -> dict[str, float]:
        found = metrics["map"].compute()
        scores = {"map50": float(found["map_50"]), "map50_95": float(found["map"])}  # -1 if there is no box to find
        return {name: max(0.0, value) for name, value in scores.items()} | {"loss": float(metrics["loss"].compute())}

    def relabel(self, batch: Samples, change: Callable[[Tensor], Tensor]) -> Samples:
        classes = batch.targets[..., 0].long()
        changed = torch.where(real(batch.targets), change(classes.clamp_min(0)), classes)
        return replace(batch, targets=with_classes(batch.targets, changed))

    def other_than(self, batch: Samples, label: int) -> Samples:
        classes = batch.targets[..., 0]
        return replace(batch, targets=with_classes(batch.targets, classes.masked_fill(classes == label, IGNORED)))

    def augment(self, batch: Samples, generator: torch.Generator) -> Samples:
        """Mirror half the tiles, and make each up to a fifth brighter or darker."""
        mirrored, gain = torch.rand(2, len(batch), 1, 1, generator=generator).to(batch.inputs.device)
        images = torch.where(mirrored[..., None] < 0.5, batch.inputs.flip(-1), batch.inputs)
        turned = batch.targets.clone()
        turned[..., [1, 3]] = self.side - batch.targets[..., [3, 1]]
        return replace(
            batch,
            inputs=(images * (0.8 + 0.4 * gain[..., None])).clamp_(0, 1),
            targets=torch.where(mirrored < 0.5, turned, batch.targets),
        )

    def plot(self, model: nn.Module, batch: Samples) -> Tensor:
        """The true boxes in white, and the model's surer ones in yellow, with their classes."""
        zoom, tiles = SHOWN_SIDE / self.side, []
        shown = F.interpolate(batch.inputs, SHOWN_SIDE, mode="bilinear").mul(255).byte().cpu()
        candidates = yolo.candidates(model, model(batch.inputs)[1])
        for tile, targets, boxes, probabilities in zip(shown, batch.targets, *candidates, strict=True):
            found = scoring.detect(boxes, probabilities, self.side, least=0.25)
            labels = [f"{self.names[c]} {s:.2f}" for c, s in zip(found["labels"], found["scores"], strict=True)]
            for drawn, text, colour in (
                (targets[real(targets), 1:], None, "white"),
                (found["boxes"], labels, "yellow"),
            ):
                if len(drawn) and (drawn[:, 2:] >= drawn[:, :2]).all():
                    tile = draw_bounding_boxes(tile, zoom * drawn.cpu(), text, colour)
            tiles.append(tile)
        return make_grid(tiles, nrow=4)

    def export(self, model: nn.Module, folder: Path) -> None:
        yolo.export(model, self.side, folder / "model.pt")
