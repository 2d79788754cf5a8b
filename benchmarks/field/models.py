"""Fine-tuning on a frozen network, which is outside the state dict, so that only what is trained is federated."""

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

BASE, WIDTHS, RANK = "data/field/base.safetensors", (196, 128, 128), 4


class Frozen(nn.Module):
    """A linear layer of the base, to which LoRA adds a product of two thin matrices."""

    def __init__(self, layer: int, rank: int) -> None:
        super().__init__()
        for name in ("weight", "bias"):
            self.register_buffer(name, load_file(BASE)[f"{2 * layer}.{name}"], persistent=False)
        self.adapter = None
        if rank:
            self.adapter = nn.Sequential(
                nn.Linear(WIDTHS[layer], rank, False), nn.Linear(rank, WIDTHS[layer + 1], False)
            )
            nn.init.zeros_(self.adapter[1].weight)

    def forward(self, inputs: Tensor) -> Tensor:
        outputs = nn.functional.linear(inputs, self.weight, self.bias)
        return torch.relu(outputs + self.adapter(inputs) if self.adapter else outputs)


def lora(num_classes: int, rank: int = RANK) -> nn.Module:
    return nn.Sequential(nn.Flatten(), Frozen(0, rank), Frozen(1, rank), nn.Linear(WIDTHS[-1], num_classes))


def head(num_classes: int) -> nn.Module:
    return lora(num_classes, rank=0)
