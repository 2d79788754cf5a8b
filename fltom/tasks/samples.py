"""Labelled data, held as tensors."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Samples:
    """Inputs and their targets. Indexing gives a subset.

    Attributes:
        inputs: One input a row. Images are channels x height x width: from 0 to 1, or 8-bit until `decoded`.
        targets: One target a row. What a target is belongs to the task: for a classifier, the class.
        ids: Each sample's position in its whole data set.
    """

    inputs: Tensor
    targets: Tensor
    ids: Tensor

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, index: Tensor | slice) -> "Samples":
        if isinstance(index, Tensor) and index.dtype == torch.int64 and self.inputs.stride()[1:2] == (1,):
            # Rows that lie in one piece, as channels-last images do, are copied twice as fast this way.
            inputs = self.inputs.movedim(1, -1).index_select(0, index.to(self.inputs.device)).movedim(-1, 1)
        else:
            inputs = self.inputs[index]
        return Samples(inputs, self.targets[index], self.ids[index])

    def split(self, size: int) -> list["Samples"]:
        return list(map(Samples, self.inputs.split(size), self.targets.split(size), self.ids.split(size)))

    def decoded(self) -> "Samples":
        """With 8-bit images brought to floats from 0 to 1."""
        return Samples(self.inputs / 255, self.targets, self.ids) if self.inputs.dtype == torch.uint8 else self

    def to(self, device: torch.device) -> "Samples":
        return Samples(self.inputs.to(device), self.targets.to(device), self.ids.to(device))

    @staticmethod
    def join(parts: Sequence["Samples"]) -> "Samples":
        return Samples(*(torch.cat([getattr(part, name) for part in parts]) for name in ("inputs", "targets", "ids")))
