"""Small stand-ins for models that would be too costly in a corpus."""

from torch import Tensor, nn

from fltom.tasks.models.classifiers import Centre


class _Residual(nn.Sequential):
    def forward(self, inputs: Tensor) -> Tensor:
        return (inputs + super().forward(inputs)).relu()


def deep_perceptron(in_features: int, num_classes: int, width: int, blocks: int) -> nn.Module:
    """Residual pairs of layers with BatchNorm. As in a ResNet, a small step changes its answers erratically."""

    def layer(inputs: int) -> list[nn.Module]:
        return [nn.Linear(inputs, width, bias=False), nn.BatchNorm1d(width)]

    body = [_Residual(*layer(width), nn.ReLU(), *layer(width)) for _ in range(blocks)]
    return nn.Sequential(Centre(), nn.Flatten(), *layer(in_features), nn.ReLU(), *body, nn.Linear(width, num_classes))


def shallow_cnn(in_channels: int, in_features: int, num_classes: int, width: int) -> nn.Module:
    """One convolution under a wide linear head, whose update has no more directions than there are classes."""
    pixels = in_features // in_channels
    convolution = nn.Conv2d(in_channels, width, 3, padding=1)
    return nn.Sequential(convolution, nn.ReLU(), nn.Flatten(), nn.Linear(width * pixels, num_classes))


def tuned_head(in_features: int, num_classes: int, hidden: int, batch_norm: bool) -> nn.Module:
    """A frozen body of random features, under a head with up to one hidden layer."""
    body = nn.Sequential(Centre(), nn.Flatten(), nn.Linear(in_features, 192), nn.ReLU()).requires_grad_(False)
    width = hidden or 192
    head: list[nn.Module] = [nn.Linear(192, hidden)] if hidden else []
    head += [nn.BatchNorm1d(width)] if batch_norm else []
    head += [nn.ReLU()] if hidden else []
    return nn.Sequential(body, *head, nn.Linear(width, num_classes))
