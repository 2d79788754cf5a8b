"""The probe of an ultralytics YOLO."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fltom.belief.definition import PROBES, STEADY
from fltom.belief.probes.base import Probe
from fltom.core.seeds import stream

IMAGES = 48  # that the probes lie in
PER_IMAGE = 6  # of its surest anchors; more would mostly show one object again


class DetectionProbe(Probe):
    """A probe is one anchor of one image.

    Its answer is a zero for the background, the anchor's class logits, and the logs of its four distances to the box.
    """

    first_class = 1
    steady_inputs = IMAGES * STEADY // PROBES
    _chosen: Tensor | None = None

    @staticmethod
    def recognises(outputs: Any) -> bool:
        raw = outputs[1] if isinstance(outputs, tuple) and len(outputs) == 2 else None
        return isinstance(raw, Mapping) and {"scores", "boxes", "feats"} <= set(raw.get("one2many", raw))

    @staticmethod
    def classes(outputs: Any) -> int:
        raw = outputs[1]
        return raw.get("one2many", raw)["scores"].shape[1]

    def draw(self, model: nn.Module, order: Tensor) -> Tensor:
        return order[:IMAGES]

    def read(self, model: Any) -> Tensor:
        raw = model(self.inputs)[1]
        raw = raw.get("one2many", raw)
        if self._chosen is None:
            self._chosen = self._choose(raw["scores"].amax(1).nan_to_num(0))
            self._anchors = (model.model[-1].anchors * model.model[-1].strides).T.float().cpu()
        distances = model.model[-1].dfl(raw["boxes"]).clamp_min(0).add(0.1).log()
        return F.pad(torch.cat([raw["scores"], distances], 1).mT.flatten(0, 1)[self._chosen], (1, 0))

    def _choose(self, scores: Tensor) -> Tensor:
        """The steady ones; half where the broadcast model is surest of an object, few in any image; and random ones."""
        half, (images, anchors) = PROBES // 2, scores.shape
        best, places = scores.topk(min(anchors, max(PER_IMAGE, math.ceil(half / images))))
        places = places.cpu() + anchors * torch.arange(images)[:, None]
        # By place and not by score, so that other hardware's rounding seldom changes the order.
        surest = places.flatten()[best.flatten().topk(min(half, best.numel())).indices.cpu()].sort().values
        steady = torch.randint(min(images, self.steady_inputs) * anchors, (STEADY,), generator=stream("anchors"))
        others = torch.randint(scores.numel(), (PROBES - STEADY - len(surest),), generator=stream(self.seed, "anchors"))
        return torch.cat([steady, surest, others]).to(scores.device)

    def places(self) -> tuple[Tensor, Tensor]:
        assert self._chosen is not None
        chosen = self._chosen.cpu()
        return self.rows[chosen // len(self._anchors)], self._anchors[chosen % len(self._anchors)]

    def logits(self, answers: Tensor) -> Tensor:
        return answers[..., :-4]
