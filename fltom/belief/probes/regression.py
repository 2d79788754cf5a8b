"""The probe of a model whose outputs are quantities."""

from typing import Any

import torch
from torch import Tensor, nn

from fltom.belief.inputs import Inputs, count, outputs_of
from fltom.belief.outputs import checked_output
from fltom.belief.probes.base import Probe
from fltom.core.seeds import stream

MOST_OUTPUTS = 1024  # that are read of an image or the like; the round's seed draws them
ANY_DIMENSIONS = range(1, 65)


class RegressionProbe(Probe):
    """Each output counts as two classes, low and high, with the logits `[-z / 2, z / 2]`.

    `z` is the output, standardised by the broadcast model's mean and spread over the probes. So no unit matters, and
    a shift of all outputs is a change like any other, which centring over the classes does not remove.
    """

    has_probabilities = False
    _scale: tuple[Tensor, Tensor] | None = None

    @staticmethod
    def tensor(outputs: Any, inputs: int) -> Tensor:
        return checked_output(outputs, inputs, ANY_DIMENSIONS, "a row of values for each input").reshape(inputs, -1)

    def run(self, model: nn.Module, inputs: Inputs) -> Tensor:
        found = self.reader(outputs_of(model, inputs))
        values = self.tensor(found, count(inputs))
        if found.ndim <= 2 or values.shape[1] <= MOST_OUTPUTS:
            return values
        return values[:, torch.randperm(values.shape[1], generator=stream(self.seed, "outputs"))[:MOST_OUTPUTS]]

    def read(self, model: nn.Module) -> Tensor:
        outputs = super().read(model).double()
        if self._scale is None:
            spread, mean = torch.std_mean(outputs.nan_to_num(0, 0, 0), 0)
            spread = spread.maximum(1e-5 * mean.abs())  # less is rounding; and outputs that are all zero have no unit
            self._scale = mean, spread.where(spread > 0, 1)
        half = (outputs - self._scale[0]) / (2 * self._scale[1])
        return torch.stack([-half, half], -1).flatten(1).float()
