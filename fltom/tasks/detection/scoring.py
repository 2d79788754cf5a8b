"""From a detector's candidates to detections, and from those to COCO's mAP."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only
from torchmetrics.detection import MeanAveragePrecision
from torchvision.ops import batched_nms

from fltom.tasks.detection.boxes import IGNORED, real

MOST = 100  # detections in an image, as COCO counts them
CANDIDATES = 1000
Detections = dict[str, Tensor]


def detect(boxes: Tensor, probabilities: Tensor, side: int, least: float = 0.001) -> Detections:
    """One image's detections, after non-maximum suppression within each class."""
    scores, places = probabilities.flatten().nan_to_num(0).topk(min(CANDIDATES, probabilities.numel()))
    scores, places = scores[scores > least], places[scores > least]
    found, labels = (
        boxes[places // probabilities.shape[1]].nan_to_num(0).clamp(0, side),
        places % probabilities.shape[1],
    )
    kept = batched_nms(found, scores, labels, 0.6)[:MOST]
    return {"boxes": found[kept], "scores": scores[kept], "labels": labels[kept]}


def truth(targets: Tensor, classes: int) -> Detections:
    """One image's boxes. An ignored region is a crowd of every class: a stray detection in it is not counted."""
    objects, regions = targets[real(targets)], targets[targets[:, 0] == IGNORED]
    every = torch.arange(classes, device=targets.device).repeat_interleave(len(regions))
    return {
        "boxes": torch.cat([objects[:, 1:], regions[:, 1:].repeat(classes, 1)]),
        "labels": torch.cat([objects[:, 0].long(), every]),
        "iscrowd": (torch.arange(len(objects) + len(every), device=targets.device) >= len(objects)).long(),
    }


class _UnevenRanks(MeanAveragePrecision):
    """Ranks may hold different numbers of images. torchmetrics gathers image by image, and would fall out of step."""

    def _sync_dist(self, dist_sync_fn: Any = None, process_group: Any = None) -> None:
        parts: list[Any] = [None] * torch.distributed.get_world_size(process_group)
        own = tree_map_only(Tensor, Tensor.cpu, self.metric_state)
        torch.distributed.all_gather_object(parts, own, process_group)
        for name in own:
            setattr(self, name, [item for part in parts for item in part[name]])


def mean_average_precision(*, across_ranks: bool) -> MeanAveragePrecision:
    # COCO's own thresholds: torchmetrics makes them in float32, which moves some across a recall such as 7/10.
    overlaps, recalls = np.linspace(0.5, 0.95, 10).tolist(), np.linspace(0, 1, 101).tolist()
    return _UnevenRanks(
        iou_thresholds=overlaps, rec_thresholds=recalls, backend="faster_coco_eval", sync_on_compute=across_ranks
    )
