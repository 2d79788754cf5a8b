"""From whatever a model returns to the tensor that a probe reads."""

from collections.abc import Container, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from torch import Tensor

Output = int | str | None  # a position or a key among the things that a model returns
Squash = Literal["softmax", "sigmoid"]

LEAST_PROBABILITY = 1e-30  # of a softmax, so that its log and the log's gradient stay finite
SIGMOID_MARGIN = 1e-7  # float32 tells no probability that is closer to 1 from 1 itself


def picked(outputs: Any, output: Output) -> Any:
    """What the user's `output` names. Without one: `logits`, torchvision's `out`, or the first of a tuple."""
    if output is not None:
        outputs = _named(outputs, output)
    if isinstance(outputs, Mapping):
        outputs = outputs.get("logits", outputs.get("out", outputs))
    else:
        outputs = getattr(outputs, "logits", outputs)
    if isinstance(outputs, tuple | list) and outputs:
        return outputs[0]
    return outputs


def _named(outputs: Any, output: int | str) -> Any:
    if isinstance(outputs, Mapping) and output in outputs:
        return outputs[output]
    if isinstance(output, int) and isinstance(outputs, Mapping | tuple | list):
        items = list(outputs.values()) if isinstance(outputs, Mapping) else outputs
        if -len(items) <= output < len(items):
            return items[output]
    if isinstance(output, str) and not isinstance(outputs, Tensor) and hasattr(outputs, output):
        return getattr(outputs, output)
    raise ValueError(f"the model has no output {output!r}: it returns {described(outputs)}")


def described(outputs: Any) -> str:
    """
    >>> import torch
    >>> described({"loss": None, "scores": (torch.zeros(2, 5), torch.zeros(2))})
    "{'loss': NoneType, 'scores': [(2, 5), (2,)]}"
    """
    if isinstance(outputs, Tensor):
        return str(tuple(outputs.shape))
    if isinstance(outputs, Mapping):
        return "{" + ", ".join(f"{key!r}: {described(item)}" for key, item in outputs.items()) + "}"
    if isinstance(outputs, tuple | list):
        return "[" + ", ".join(map(described, outputs)) + "]"
    return type(outputs).__name__


def checked_output(found: Any, inputs: int, dimensions: Container[int], expected: str) -> Tensor:
    """It must be a tensor with a row for each input, and one of these numbers of dimensions."""
    if not isinstance(found, Tensor):
        raise ValueError(f"the model must return {expected}, not {described(found)}: choose one with `output`")
    if found.ndim not in dimensions or len(found) != inputs:
        raise ValueError(f"the model must return {expected}, not {described(found)}")
    return found


@dataclass(frozen=True)
class OutputReader:
    """Brings one model's outputs into the usual form of its task. By default it only picks the tensor.

    Attributes:
        squash: What made probabilities of the logits, and is undone.
        lacks_class_axis: The output is a mask with one logit for each pixel, and no axis for it.
        moved_axis: Where the classes are and where the task has them, if those differ.
    """

    output: Output = None
    squash: Squash | None = None
    lacks_class_axis: bool = False
    moved_axis: tuple[int, int] | None = None

    def __call__(self, outputs: Any) -> Any:
        found = picked(outputs, self.output)
        if self.lacks_class_axis:
            found = found[:, None]
        if self.moved_axis:
            found = found.movedim(*self.moved_axis)
        if self.squash == "softmax":
            return found.float().clamp_min(LEAST_PROBABILITY).log()
        if self.squash == "sigmoid":
            return found.float().logit(SIGMOID_MARGIN)
        return found


PLAIN = OutputReader()
