"""The probe of a model with one independent logit for each label."""

from torch import Tensor, nn

from fltom.belief.probes.base import Probe


class MultiLabelProbe(Probe):
    """The answer begins with a zero for "no label", as a detector's does, so raising all labels at once shows."""

    first_class = 1

    def read(self, model: nn.Module) -> Tensor:
        return nn.functional.pad(super().read(model), (1, 0))
