"""A probe for each kind of output."""

import torch
from torch import nn

from fltom.belief.inputs import Inputs, count, outputs_of, placed
from fltom.belief.probes.base import Probe
from fltom.belief.probes.classification import ClassificationProbe
from fltom.belief.probes.detection import DetectionProbe
from fltom.belief.probes.multi_label import MultiLabelProbe
from fltom.belief.probes.positions import SegmentationProbe, TokensProbe
from fltom.belief.probes.regression import RegressionProbe
from fltom.core.seeds import seeded

KINDS: dict[str, type[Probe]] = {
    "classification": ClassificationProbe,
    "detection": DetectionProbe,
    "multi-label": MultiLabelProbe,
    "regression": RegressionProbe,
    "tokens": TokensProbe,
    "segmentation": SegmentationProbe,
}


def kind_of(model: nn.Module, proxy: Inputs, task: str | None) -> type[Probe]:
    """The task's; with no task, the kind that recognises the model's output, or else a classifier's."""
    if task is not None and task not in KINDS:
        raise ValueError(f"task must be one of {', '.join(KINDS)}, not {task!r}")
    if task not in (None, "detection"):
        return KINDS[task]
    with seeded("kind", device=next(model.parameters()).device), torch.no_grad():
        outputs = outputs_of(model.eval(), placed(proxy, torch.arange(2) % count(proxy), model))
    if task == "detection" and not DetectionProbe.recognises(outputs):
        raise ValueError("the task detection is for the YOLOs of ultralytics, and the model's output is not theirs")
    return next((kind for kind in KINDS.values() if kind.recognises(outputs)), ClassificationProbe)
