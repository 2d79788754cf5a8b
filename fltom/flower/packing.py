"""An update as the one vector that SecAgg+ sums, which clips each value to a fixed range and rounds it to a grid."""

import torch
from torch import Tensor, nn

from fltom.core.layout import State, frozen_parameters

CLIPPING_RANGE = 32.0
COUNTER_UNIT = 1024  # batches, so that BatchNorm's count of a round stays in that range


class Packing:
    """Each tensor's change counts in units of its largest value, or of 1 if that is more. Frozen ones stay out.

    Whole weights would use the grid up, and BatchNorm's variances would be clipped.
    """

    def __init__(self, model: nn.Module, global_state: State) -> None:
        frozen, self._global = frozen_parameters(model), global_state
        self._units = {name: _unit(tensor) for name, tensor in global_state.items() if name not in frozen}

    def packed(self, state: State) -> Tensor:
        """In float64, since Flower adds the range to each value before it rounds."""
        changes = [(state[name].double() - self._global[name].double()) / unit for name, unit in self._units.items()]
        update = torch.cat([change.flatten() for change in changes])
        return update.nan_to_num(0).clamp(-CLIPPING_RANGE, CLIPPING_RANGE)  # a mask's -inf has not changed

    def unpacked(self, update: Tensor) -> dict[str, Tensor]:
        state = dict(self._global)
        changes = update.split([state[name].numel() for name in self._units])
        for (name, unit), change in zip(self._units.items(), changes, strict=True):
            values = state[name].double() + unit * change.view(state[name].shape)
            state[name] = (values if state[name].is_floating_point() else values.round()).to(state[name].dtype)
        return state


def _unit(tensor: Tensor) -> float:
    if not tensor.is_floating_point():
        return COUNTER_UNIT
    return max(1.0, float(tensor.nan_to_num(0, 0, 0).abs().max())) if tensor.numel() else 1.0
