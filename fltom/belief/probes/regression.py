"""The probe of a model whose outputs are quantities."""

import torch
from torch import Tensor, nn

from fltom.belief.probes.base import Probe


class RegressionProbe(Probe):
    """Each output counts as two classes, low and high, with the logits `[-z / 2, z / 2]`.

    `z` is the output, standardised by the broadcast model's mean and spread over the probes. So no unit matters, and
    a shift of all outputs is a change like any other, which centring over the classes does not remove.
    """

    has_probabilities = False
    _scale: tuple[Tensor, Tensor] | None = None

    def read(self, model: nn.Module) -> Tensor:
        outputs = super().read(model).double()
        if self._scale is None:
            spread, mean = torch.std_mean(outputs.nan_to_num(0, 0, 0), 0)
            spread = spread.maximum(1e-5 * mean.abs())  # less is rounding; and outputs that are all zero have no unit
            self._scale = mean, spread.where(spread > 0, 1)
        half = (outputs - self._scale[0]) / (2 * self._scale[1])
        return torch.stack([-half, half], -1).flatten(1).float()
