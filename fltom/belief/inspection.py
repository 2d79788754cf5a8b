"""Finding out, from one run of a model, what kind of output it has and how that is read.

A server and its clients must come to the same answer with different weights. So it rests on how the model is built.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from enum import Enum, auto
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode

from fltom.belief.inputs import Inputs, count, first_tensor, only_input, outputs_of, placed
from fltom.belief.outputs import Output, OutputReader, Squash, described
from fltom.belief.probes import (
    KINDS,
    ClassificationProbe,
    DetectionProbe,
    MultiLabelProbe,
    Probe,
    RegressionProbe,
    SegmentationProbe,
    TokensProbe,
)
from fltom.core.seeds import seeded

_SQUASHES: dict[str, Squash] = {
    "_softmax": "softmax",
    "softmax": "softmax",
    "sigmoid": "sigmoid",
    "sigmoid_": "sigmoid",
}


class Inspection(NamedTuple):
    """How to probe one model.

    Attributes:
        proxy: In the form that the model takes.
        width: How many logits or quantities the model gives for one input, token or pixel.
    """

    proxy: Inputs
    kind: type[Probe]
    reader: OutputReader
    width: int


class _Classes(Enum):
    """Where they are, in an output that has positions."""

    SECOND = auto()
    LAST = auto()
    NOWHERE = auto()
    UNKNOWN = auto()


def inspected(model: nn.Module, proxy: Inputs, task: str | None, output: Output) -> Inspection:
    """`model` is put in eval mode. A proxy, task or output that does not fit it is a ValueError."""
    if task is not None and task not in KINDS:
        raise ValueError(f"task must be one of {', '.join(KINDS)}, not {task!r}")
    device = next(model.parameters()).device
    with seeded("kind", device=device), torch.no_grad(), torch.autocast(device.type, enabled=False):
        proxy, sample, outputs = _first_run(model.eval(), proxy)
        if task in (None, "detection") and DetectionProbe.recognises(outputs):
            if output is not None:
                raise ValueError("a YOLO is read as a whole, and takes no `output`")
            return Inspection(proxy, DetectionProbe, OutputReader(), DetectionProbe.classes(outputs))
        if task == "detection":
            raise ValueError("the task detection is for the YOLOs of ultralytics, and the model's output is not theirs")
        kind, reader = how_to_read(model, sample, outputs, KINDS[task] if task else None, output)
        found = reader(outputs)
    kind.tensor(found, count(sample))  # refuses a shape that the task does not have
    width = found.shape[kind.class_axis] if kind in (TokensProbe, SegmentationProbe) else found[0].numel()
    return Inspection(proxy, kind, reader, width)


def _first_run(model: nn.Module, proxy: Inputs) -> tuple[Inputs, Inputs, Any]:
    """The proxy in the form that the model takes, two of its inputs, and what the model returns for those."""
    sample = placed(proxy, torch.arange(2) % count(proxy), model)
    try:
        return proxy, sample, outputs_of(model, sample)
    except Exception as error:  # a user's model can fail in any way
        tensor = only_input(model, proxy)
        if tensor is None:
            raise ValueError(
                f"the proxy must be what `forward` takes, and the model fails on {described(sample)}: {error!r}"
            ) from error
    return _first_run(model, tensor)


def how_to_read(
    model: nn.Module, sample: Inputs, outputs: Any, kind: type[Probe] | None, output: Output
) -> tuple[type[Probe], OutputReader]:
    """For a model that returned `outputs` for `sample`. Without a `kind`, it is the one that those show."""
    widths = _layer_widths(model)
    if output is None:
        output = _position(outputs, count(sample), widths)
    reader = OutputReader(output)
    found = reader(outputs)
    if kind is RegressionProbe or not isinstance(found, Tensor):
        return kind or ClassificationProbe, reader
    if not found.is_floating_point():
        raise ValueError(f"the model must return logits or probabilities, and it returns {found.dtype}")
    if found.ndim > 2 and kind in (None, TokensProbe, SegmentationProbe):
        kind, reader = _by_position(reader, kind, first_tensor(sample), found, widths)
    squash = _squash(reader(outputs), kind or ClassificationProbe, lambda: reader(outputs_of(model, sample)))
    if kind is None:
        has_labels = squash == "sigmoid" and found.ndim == 2 and found.shape[1] > 1
        kind = MultiLabelProbe if has_labels else ClassificationProbe
    return kind, replace(reader, squash=squash)


def _layer_widths(model: nn.Module) -> list[int]:
    """How many outputs each linear or convolutional layer has. The last is taken to be the head."""
    widths = (getattr(layer, "out_features", getattr(layer, "out_channels", None)) for layer in model.modules())
    return [width for width in widths if isinstance(width, int)]


def _position(outputs: Any, inputs: int, widths: list[int]) -> int | None:
    """That of a tuple's first tensor with a row for each input, which a mean loss has not. Features are refused."""
    if not isinstance(outputs, tuple | list) or hasattr(outputs, "logits"):
        return None
    answers = [place for place, item in enumerate(outputs) if isinstance(item, Tensor) and item.shape[:1] == (inputs,)]
    if not answers or isinstance(outputs[0], tuple | list | Mapping):
        return None

    def fits_head(tensor: Tensor) -> bool:
        sides = tensor.shape[1:] or (1,)
        return bool(widths) and widths[-1] in (sides[0], sides[-1], tensor[0].numel())

    from_head = [place for place in answers if fits_head(outputs[place])]
    if from_head and from_head[0] != answers[0]:
        raise ValueError(
            f"the model returns {described(outputs)}, and its last layer has {widths[-1]} outputs: "
            f"say which to read, as `output={from_head[0]}`"
        )
    return answers[0] or None


def _by_position(
    reader: OutputReader, kind: type[Probe] | None, given: Tensor, found: Tensor, widths: list[int]
) -> tuple[type[Probe], OutputReader]:
    """The kind of an output with a class for each token or pixel, and a reader that puts the classes in its axis."""
    has_tokens = found.ndim == 3 and given.ndim == 2 and not given.is_floating_point()
    classes = _classes_of(given.shape[1:], found.shape[1:], widths, has_tokens)
    if kind is None and classes is _Classes.UNKNOWN:
        raise ValueError(
            f"which axis of the model's output {described(found)} holds the classes? Name the task: tokens for "
            "(inputs, steps, classes), segmentation for (inputs, classes, length) or a mask, or regression"
        )
    if kind is None:
        kind = TokensProbe if found.ndim == 3 and classes is _Classes.LAST else SegmentationProbe
    if kind is TokensProbe:
        return kind, replace(reader, moved_axis=(1, -1) if found.ndim == 3 and classes is _Classes.SECOND else None)
    is_mask = classes is _Classes.NOWHERE or (classes is _Classes.UNKNOWN and given.ndim > 3)
    return kind, replace(reader, lacks_class_axis=is_mask, moved_axis=(-1, 1) if classes is _Classes.LAST else None)


def _classes_of(given: torch.Size, sides: torch.Size, widths: list[int], has_tokens: bool) -> _Classes:
    """From the shapes of one input and of its output. The classes are as many as the head has outputs."""
    head = widths[-1] if widths else None
    first, last = sides[0], sides[-1]
    only_first, only_last = head == first != last, head == last != first
    if has_tokens:
        return _Classes.SECOND if only_first and last in given else _Classes.LAST
    lacks_channels = sides == given[1:]
    if len(sides) > 2:
        if lacks_channels and head == 1 != first:
            return _Classes.NOWHERE
        return _Classes.LAST if only_last and sides[:-1] in (given[1:], given[:-1]) else _Classes.SECOND
    if lacks_channels or (head == 1 and 1 not in sides):
        return _Classes.NOWHERE
    if only_first and (last in given or last not in widths):
        return _Classes.SECOND
    return _Classes.LAST if only_last else _Classes.UNKNOWN


class _Squashes(TorchDispatchMode):
    """Notes the result of each softmax and sigmoid, also inside TorchScript."""

    def __init__(self) -> None:
        super().__init__()
        self._results: list[tuple[Tensor, Squash]] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        if squash := _SQUASHES.get(func.overloadpacket.__name__):
            self._results.append((result, squash))
        return result

    def behind(self, tensor: Tensor) -> Squash | None:
        """The one whose result this is, or is a view of."""
        memory = tensor.untyped_storage().data_ptr()
        return next((squash for result, squash in self._results if result.untyped_storage().data_ptr() == memory), None)


def _squash(found: Tensor, kind: type[Probe], run_again: Callable[[], Tensor]) -> Squash | None:
    """What made probabilities of these outputs, if anything. An untrained model's logits may lie from 0 to 1 too."""
    if not ((found >= 0) & (found <= 1)).all():
        return None
    with _Squashes() as squashes:
        found = run_again()
    squash = squashes.behind(found)
    if found.ndim < 2 or found.shape[kind.class_axis] == 1:
        return "sigmoid" if squash else None  # also for one column of a softmax
    adds_up_to_one = (found.sum(kind.class_axis) - 1).abs().max() < 1e-4  # as an ensemble's mean does
    return squash or ("softmax" if adds_up_to_one else None)
