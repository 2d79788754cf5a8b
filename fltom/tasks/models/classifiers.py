"""The built-in models with one row of outputs for each input. Each takes images from 0 to 1 of any size."""

import math
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

from fltom.tasks.models import torchvision_models

Shape = tuple[int, ...]


class Centre(nn.Module):
    """Bring pixels to about zero mean and unit spread. A table's columns have them already."""

    def forward(self, images: Tensor) -> Tensor:
        if images.ndim != 4:
            return images
        # CPU convolutions and pooling are fastest with the channels last. `memory_format` fails under `vmap`.
        return (images.movedim(1, -1).contiguous() - 0.5).mul_(4).movedim(-1, 1)


class Pixels(nn.Module):
    """Flatten with the channels last, which copies nothing."""

    def forward(self, images: Tensor) -> Tensor:
        return images.movedim(1, -1).flatten(1)


def _with_head(shape: Shape, classes: int, *layers: nn.Module) -> nn.Module:
    body = nn.Sequential(Centre(), *layers, nn.Flatten())
    with torch.no_grad():
        features = body.eval()(torch.zeros(1, *shape)).shape[1]
    return nn.Sequential(*body, nn.Linear(features, 64), nn.ReLU(), nn.Linear(64, classes)).train()


def _cnn(shape: Shape, classes: int, norm: Callable[[int], nn.Module]) -> nn.Module:
    padding = 1 if min(shape[1:]) < 24 else 0  # without it, little would be left of a small image
    return _with_head(
        shape,
        classes,
        nn.Conv2d(shape[0], 16, 4, stride=2, padding=padding),
        norm(16),
        nn.ReLU(inplace=True),
        nn.Conv2d(16, 32, 3, stride=2, padding=padding),
        norm(32),
        nn.ReLU(inplace=True),
        nn.MaxPool2d(2),
    )


def small_cnn(shape: Shape, classes: int) -> nn.Module:
    """The model of the reference setting: two strided convolutions with GroupNorm, and two linear layers.

    On 32 x 32 images the pooling drops an odd row and column, so the last four of the image's count only in
    GroupNorm's statistics. A trigger does not belong there.
    """
    return _cnn(shape, classes, lambda channels: nn.GroupNorm(channels // 8, channels))


def batchnorm_cnn(shape: Shape, classes: int) -> nn.Module:
    """`small_cnn` with BatchNorm."""
    return _cnn(shape, classes, nn.BatchNorm2d)


def plain_cnn(shape: Shape, classes: int) -> nn.Module:
    """One wide convolution with tanh, and no normalisation."""
    return _with_head(shape, classes, nn.Conv2d(shape[0], 16, 5, stride=2, padding=2), nn.Tanh(), nn.AvgPool2d(2))


class Standardise(nn.Module):
    def __init__(self, mean: float, std: float) -> None:
        super().__init__()
        self.mean, self.std = mean, std

    def forward(self, images: Tensor) -> Tensor:
        return (images - self.mean) / self.std


def mnist_cnn(shape: Shape, classes: int) -> nn.Module:
    """The model of Karimireddy et al. 2022: convolutions of 32 and 64 channels, a hidden layer of 128, and dropout."""
    features = 64 * math.prod((side - 4) // 2 for side in shape[1:])
    convolutions = [nn.Conv2d(shape[0], 32, 3), nn.ReLU(inplace=True), nn.Conv2d(32, 64, 3), nn.MaxPool2d(2)]
    head = [nn.Linear(features, 128), nn.ReLU(), nn.Dropout(0.5), nn.Linear(128, classes)]
    return nn.Sequential(Standardise(0.1307, 0.3081), *convolutions, nn.Dropout2d(0.25), Pixels(), *head)


def mlp(shape: Shape, classes: int) -> nn.Module:
    """Two hidden layers of 64 units."""
    return _with_head(shape, classes, Pixels(), nn.Linear(math.prod(shape), 64), nn.ReLU())


def linear(shape: Shape, classes: int) -> nn.Module:
    """Logistic regression."""
    return nn.Sequential(Centre(), Pixels(), nn.Linear(math.prod(shape), classes))


class Recurrent(nn.Module):
    """A GRU that reads an image row by row."""

    def __init__(self, shape: Shape, classes: int) -> None:
        super().__init__()
        self.centre, self.gru = Centre(), nn.GRU(shape[0] * shape[2], 48, batch_first=True)
        self.head = nn.Linear(48, classes)

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.gru(self.centre(images).movedim(1, -1).flatten(2))[0].mean(1))


def _vit(shape: Shape, classes: int, **size: int) -> nn.Module:
    return nn.Sequential(Centre(), torchvision_models.vit(shape, classes, **size))


MODELS: dict[str, Callable[[Shape, int], nn.Module]] = {
    "small-cnn": small_cnn,
    "batchnorm-cnn": batchnorm_cnn,
    "plain-cnn": plain_cnn,
    "mnist-cnn": mnist_cnn,
    "mlp": mlp,
    "linear": linear,
    "gru": Recurrent,
    "tiny-resnet": torchvision_models.tiny_resnet,
    "cifar-resnet18": partial(torchvision_models.cifar_resnet, "resnet18"),
    "cifar-resnet34": partial(torchvision_models.cifar_resnet, "resnet34"),
    "tiny-vit": partial(_vit, patches=3, layers=2, width=32),
    "small-vit": partial(_vit, patches=4, layers=4, width=96),
    "vit": partial(_vit, patches=8, layers=7, width=384),
}


def build_classifier(name: str, shape: Shape, classes: int) -> nn.Module:
    if name not in MODELS and name not in torchvision_models.names():
        choices = f"{', '.join(MODELS)}, lstm, a classifier of torchvision, or a class path"
        raise ValueError(f"unknown network {name!r}; choose from {choices}")
    if len(shape) != 3 and name not in ("mlp", "linear"):
        raise ValueError(
            f"{name} is for images, and the data is a table or a sequence: give --model.network mlp, or your own"
        )
    model = MODELS[name](shape, classes) if name in MODELS else torchvision_models.classifier(name, shape, classes)
    return model.to(memory_format=torch.channels_last)
