"""Pre-trained image classifiers from the Hugging Face hub, by way of timm."""

from functools import partial
from importlib.util import find_spec
from typing import Any

from torch import Tensor, nn
from torch.nn import functional as F

PREFIX = "hf-hub:"


def _as_in_pretraining(config: dict[str, Any], _: nn.Module, inputs: tuple[Tensor]) -> Tensor:
    images = inputs[0].expand(-1, 3, -1, -1)
    if config.get("fixed_input_size"):  # as a transformer has
        images = F.interpolate(images, config["input_size"][1:], mode="bilinear")
    mean, std = (images.new_tensor(config[name]).view(-1, 1, 1) for name in ("mean", "std"))
    return (images - mean) / std


def pretrained_classifier(name: str, shape: tuple[int, ...], classes: int) -> nn.Module:
    """With a new head, and timm's own keys. It takes images from 0 to 1, at their own size if it can."""
    if len(shape) != 3:
        raise ValueError(f"{name} is for images, and the data is a table or a sequence")
    if find_spec("timm") is None:
        raise ValueError(f"{name} needs the hub extra: pip install 'fltom[hub]'")
    import timm

    try:
        model = timm.create_model(name, pretrained=True, num_classes=0)
    except Exception as error:  # the hub's client and timm have errors of many kinds
        raise ValueError(f"cannot load {name}, which must be one of timm's models: {error}") from error
    model.reset_classifier(classes)
    model.register_forward_pre_hook(partial(_as_in_pretraining, model.pretrained_cfg))
    return model.train()
