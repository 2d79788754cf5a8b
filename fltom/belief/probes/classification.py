"""A classifier's probe is one input, and its answer is the logits."""

from typing import Any

from torch import Tensor

from fltom.belief.outputs import checked_output
from fltom.belief.probes.base import Probe, at_least_two


class ClassificationProbe(Probe):
    @staticmethod
    def tensor(outputs: Any, inputs: int) -> Tensor:
        logits = checked_output(outputs, inputs, (1, 2), "logits of shape (inputs, classes)")
        return at_least_two(logits.reshape(inputs, -1), 1)
