"""Everything that touches ultralytics: building, loading and exporting its detectors, and their loss."""

import copy
import io
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch  # before ultralytics, or torch gets one thread
from torch import Tensor, nn

from fltom.core.storage import write_whole
from fltom.tasks.detection.boxes import IGNORED, covered, real

# It would otherwise look up outside hosts, report its use and install packages.
os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", YOLO_VERBOSE="false")
os.environ.setdefault("OMP_NUM_THREADS", str(torch.get_num_threads()))

from ultralytics.cfg import get_cfg
from ultralytics.nn import tasks
from ultralytics.nn.modules import Detect, v10Detect
from ultralytics.utils.tal import make_anchors

tasks.SAFE_LOAD = True  # no code runs from a weights file or a model's YAML


def _read(path: Path) -> Any:
    if not path.is_file():
        raise FileNotFoundError(f"there are no weights at {path}; FLToM downloads none")
    try:
        checkpoint = tasks.torch_safe_load(str(path.resolve()), safe_only=True)[0]
    except (TypeError, ModuleNotFoundError) as error:
        raise ValueError(f"{path} is damaged, or holds more than an ultralytics model's layers and tensors") from error
    found = checkpoint.get("ema") or checkpoint.get("model")
    if not isinstance(found, tasks.DetectionModel):
        raise ValueError(f"{path} holds no ultralytics detector")
    return found


def build(network: str, names: Sequence[str], side: int) -> nn.Module:
    """An untrained detector by name or YAML file; or that of a `.pt` file, with every weight that fits the classes."""
    trained = _read(Path(network).expanduser()) if network.lower().endswith(".pt") else None
    try:
        plan = (
            copy.deepcopy(trained.yaml) if trained else tasks.yaml_model_load(f"{network.removesuffix('.yaml')}.yaml")
        )
    except FileNotFoundError as error:
        raise ValueError(
            f"unknown detector {network!r}: give a name such as yolov5n, or a .yaml or .pt file"
        ) from error
    if plan["head"][-1][2] not in (Detect.__name__, v10Detect.__name__):
        raise ValueError(f"{network} ends in {plan['head'][-1][2]}, and FLToM needs a YOLO that predicts plain boxes")
    model: Any = tasks.DetectionModel(plan, nc=len(names), verbose=False)
    if side % int(model.stride.max()):
        raise ValueError(f"{network} needs a data.tiles.size that is a multiple of {int(model.stride.max())}")
    if trained:
        model.load(trained, verbose=False)
    model.args, model.names = get_cfg(), dict(enumerate(names))
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = 0.1  # its own 0.03 would trail the weights by many rounds of a few steps
    return model.to(memory_format=torch.channels_last)


def loss(model: Any, raw: dict[str, Any], targets: Tensor, side: int) -> Tensor:
    """The model's own loss for each image. Anchors in an ignored region, and in no box, take no part."""
    if getattr(model, "criterion", None) is None:
        model.criterion = model.init_criterion()
    boxes = real(targets)
    if (ignored := targets[..., 0] == IGNORED).any():
        cells, strides = make_anchors(raw.get("one2many", raw)["feats"], model.stride)
        excused = (covered(cells * strides, targets, ignored) & ~covered(cells * strides, targets, boxes))[:, None]

        def silenced(head: dict[str, Any]) -> dict[str, Any]:
            return head | {"scores": head["scores"].masked_fill(excused, -30)}

        raw = {name: silenced(head) for name, head in raw.items()} if "one2many" in raw else silenced(raw)
    classes, low, high = targets[boxes].split([1, 2, 2], 1)
    batch = {"batch_idx": boxes.nonzero()[:, 0], "cls": classes, "bboxes": torch.cat([(low + high) / 2, high - low], 1)}
    batch["bboxes"] /= side
    return model.criterion(raw, batch)[0].sum() / len(targets)


def candidates(model: Any, raw: dict[str, Any]) -> tuple[Tensor, Tensor]:
    """Each anchor's box `(images, anchors, 4)` and its probability of each class `(images, anchors, classes)`."""
    head, raw = model.model[-1], raw.get("one2many", raw)
    cells, strides = make_anchors(raw["feats"], model.stride)
    before, after = head.dfl(raw["boxes"]).mT.chunk(2, -1)
    return torch.cat([cells - before, cells + after], -1) * strides, raw["scores"].mT.sigmoid()


def export(model: Any, side: int, path: Path) -> None:
    """Write what `ultralytics.YOLO(path)` loads."""
    plain = copy.deepcopy(model).cpu().to(memory_format=torch.contiguous_format)
    plain.criterion, plain.model[-1].shape = None, None  # the head then makes its anchors anew
    content = io.BytesIO()
    torch.save({"model": plain, "train_args": {"task": "detect", "imgsz": side}}, content)
    write_whole(path, content.getvalue())
