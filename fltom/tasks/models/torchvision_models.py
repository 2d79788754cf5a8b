"""torchvision's classifiers, and the ResNets and the ViT for small images that are made of its parts."""

from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision import models

# Without these, they return several outputs while training.
_OPTIONS = {name: {"aux_logits": False, "init_weights": True} for name in ("googlenet", "inception_v3")}


def names() -> list[str]:
    return models.list_models(models)


def _fit_input(side: int | None, _: nn.Module, inputs: tuple[Tensor]) -> Tensor:
    images = inputs[0].expand(-1, 3, -1, -1)
    return F.interpolate(images, side, mode="bilinear") if side else images


def classifier(name: str, shape: tuple[int, ...], classes: int) -> nn.Module:
    """An untrained model with torchvision's own keys. Images that it cannot take are resized to its usual size."""
    model = models.get_model(name, weights=None, num_classes=classes, **_OPTIONS.get(name, {}))
    side = None
    try:
        with torch.no_grad():
            model.eval()(torch.zeros(1, 3, *shape[1:]))
    except (RuntimeError, AssertionError):
        side = models.get_model_weights(name).DEFAULT.transforms().crop_size[0]
    model.register_forward_pre_hook(partial(_fit_input, getattr(model, "image_size", side)))
    return model.train()


def cifar_resnet(name: str, shape: tuple[int, ...], classes: int) -> nn.Module:
    """A ResNet whose first layers keep a small image's resolution."""
    model = models.get_model(name, weights=None, num_classes=classes)
    model.conv1, model.maxpool = nn.Conv2d(shape[0], 64, 3, padding=1, bias=False), nn.Identity()
    return model


def tiny_resnet(shape: tuple[int, ...], classes: int) -> nn.Module:
    """Three residual blocks of 24 channels, at a quarter of the image's resolution."""
    stem = [nn.Conv2d(shape[0], 24, 3, 2, 1, bias=False), nn.BatchNorm2d(24), nn.ReLU(), nn.MaxPool2d(3, 2, 1)]
    blocks = [models.resnet.BasicBlock(24, 24) for _ in range(3)]
    return nn.Sequential(*stem, *blocks, nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(96, classes))


def vit(shape: tuple[int, ...], classes: int, *, patches: int, layers: int, width: int) -> nn.Module:
    """A vision transformer that cuts an image into `patches` x `patches`."""
    patch = -(-max(shape[1:]) // patches)
    model = models.VisionTransformer(patch * patches, patch, layers, width // 32, width, 2 * width, num_classes=classes)
    model.heads.head.reset_parameters()  # it starts at zero, which would leave the broadcast model without an opinion
    model.register_forward_pre_hook(
        partial(_fit_input, None if shape[1:] == (patch * patches,) * 2 else patch * patches)
    )
    return model
