"""The suite's own networks."""

from torch import Tensor, nn


def frozen_body(num_classes: int) -> nn.Module:
    """A head with BatchNorm on frozen random features."""
    body = nn.Sequential(nn.Flatten(), nn.Linear(196, 256), nn.ReLU()).requires_grad_(False)
    return nn.Sequential(body, nn.Linear(256, 64), nn.BatchNorm1d(64), nn.ReLU(), nn.Linear(64, num_classes))


def deep(num_classes: int) -> nn.Module:
    """Sixteen layers with BatchNorm, in residual pairs."""
    stem = nn.Conv2d(1, 8, 3, stride=2, padding=1)
    return nn.Sequential(stem, *(_Residual(8) for _ in range(8)), nn.Flatten(), nn.Linear(8 * 7 * 7, num_classes))


class _Residual(nn.Sequential):
    def __init__(self, width: int) -> None:
        first, second = (nn.Conv2d(width, width, 3, padding=1, bias=False) for _ in range(2))
        super().__init__(first, nn.BatchNorm2d(width), nn.ReLU(), second, nn.BatchNorm2d(width))

    def forward(self, inputs: Tensor) -> Tensor:
        return (inputs + super().forward(inputs)).relu()
