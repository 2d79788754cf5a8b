"""A small model of any shape, for the corpus's generated tables."""

from typing import Literal

from torch import Tensor, nn


class _Adapted(nn.Module):
    """A frozen linear layer, to which LoRA adds a product of two thin matrices."""

    def __init__(self, inputs: int, outputs: int, rank: int) -> None:
        super().__init__()
        self.base = nn.Linear(inputs, outputs).requires_grad_(False)
        self.base.weight.mul_(6**0.5)  # so that the features keep the inputs' size
        self.adapter = None
        if rank:
            self.adapter = nn.Sequential(nn.Linear(inputs, rank, False), up := nn.Linear(rank, outputs, False))
            nn.init.zeros_(up.weight)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.base(inputs) + self.adapter(inputs) if self.adapter else self.base(inputs)


def perceptron(
    in_features: int,
    num_classes: int,
    widths: list[int],
    norm: Literal["batch", "layer"] | None = None,
    dropout: float = 0.0,
    rank: int | None = None,
) -> nn.Module:
    """With a `rank`, the hidden layers are frozen and have LoRA; at 0, only the head is trained."""
    layers: list[nn.Module] = [nn.Flatten()]
    for inputs, width in zip([in_features, *widths], widths, strict=False):
        layers.append(nn.Linear(inputs, width) if rank is None else _Adapted(inputs, width, rank))
        layers += [{"batch": nn.BatchNorm1d, "layer": nn.LayerNorm}[norm](width)] if norm else []
        layers += [nn.ReLU(), nn.Dropout(dropout)] if dropout else [nn.ReLU()]
    return nn.Sequential(*layers, nn.Linear([in_features, *widths][-1], num_classes))
