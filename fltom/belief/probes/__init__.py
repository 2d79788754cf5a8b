"""A probe for each kind of output."""

import torch
from torch import nn

from fltom.belief.inputs import Inputs, count, outputs_of, placed
from fltom.belief.probes.base import Probe
from fltom.belief.probes.classification import ClassificationProbe
from fltom.belief.probes.detection import DetectionProbe
from fltom.core.seeds import seeded

KINDS: dict[str, type[Probe]] = {"classification": ClassificationProbe, "detection": DetectionProbe}


def kind_of(model: nn.Module, proxy: Inputs) -> type[Probe]:
    """The kind that recognises the model's output, or else a classifier's. The model is left in eval mode."""
    with seeded("kind", device=next(model.parameters()).device), torch.no_grad():
        outputs = outputs_of(model.eval(), placed(proxy, torch.arange(2) % count(proxy), model))
    return next((kind for kind in KINDS.values() if kind.recognises(outputs)), ClassificationProbe)
