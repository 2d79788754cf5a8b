"""A classifier's probe is one input, and its answer is the logits."""

from torch import Tensor, nn

from fltom.belief.inputs import count, output_tensor, outputs_of
from fltom.belief.probes.base import Probe


def as_logits(outputs: object, inputs: int) -> Tensor:
    """`(inputs, classes)`, from what a classifier returns. One logit is `[0, z]`."""
    logits = output_tensor(outputs, inputs, (1, 2), "logits of shape (inputs, classes)").reshape(inputs, -1)
    return nn.functional.pad(logits, (1, 0)) if logits.shape[1] == 1 else logits


class ClassificationProbe(Probe):
    def read(self, model: nn.Module) -> Tensor:
        return self.cycled(as_logits(outputs_of(model, self.inputs), count(self.inputs)))
