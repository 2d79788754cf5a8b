"""The user's own model, by its class path."""

import inspect
import math
from collections.abc import Callable, Mapping
from functools import partial
from pkgutil import resolve_name
from typing import Any

import torch
from torch import Tensor, nn

from fltom.belief.inspection import how_to_read
from fltom.belief.outputs import Output, OutputReader
from fltom.belief.probes import Probe
from fltom.core.replica import copy_of
from fltom.core.seeds import seeded
from fltom.tasks.models.classifiers import Shape

Network = str | dict[str, Any]


def parts_of(network: Network) -> tuple[str, dict[str, Any], Output]:
    """Its name or class path, its arguments, and which of its outputs is read."""
    if isinstance(network, str):
        return network, {}, None
    if "class_path" not in network or network.keys() - {"class_path", "init_args", "output"}:
        raise ValueError(f"model.network is a name, or a mapping of class_path, init_args and output, not {network}")
    return str(network["class_path"]), dict(network.get("init_args") or {}), network.get("output")


def find(path: str) -> Callable[..., Any]:
    try:
        return resolve_name(path.replace(".py:", ":").replace("/", "."))
    except (ImportError, AttributeError, ValueError) as error:
        raise ValueError(f"cannot load the network {path}: {error}") from error


def _plain_layout(_: nn.Module, inputs: tuple[Tensor]) -> Tensor:
    """The simulator keeps images with their channels last, on which `view` fails."""
    return inputs[0].clone(memory_format=torch.contiguous_format)


def _converted(
    kind: type[Probe], readers: Mapping[bool, OutputReader], model: nn.Module, inputs: tuple[Tensor], outputs: Any
) -> Tensor:
    return kind.tensor(readers[model.training](outputs), len(inputs[0]))


def _training_reader(model: nn.Module, sample: Tensor, kind: type[Probe], output: Output) -> OutputReader:
    """A model may return other things while it trains, such as logits in place of probabilities."""
    with seeded("training reader"), torch.no_grad():
        trained = copy_of(model).train()  # a copy, whose running statistics may change
        return how_to_read(trained, sample, trained(sample), kind, output)[1]


def _sizes(maker: Callable[..., Any], shape: Shape, classes: int, vocabulary: int) -> dict[str, int]:
    """The arguments that the data settles. Some names may mean something else, so they leave a default alone."""
    known = {"num_classes": classes, "n_classes": classes, "classes": classes, "in_channels": shape[0]}
    known |= {"in_features": shape[0]} if len(shape) == 1 and not vocabulary else {}
    likely = {"in_features": math.prod(shape) if len(shape) == 3 else shape[-1], "out_features": classes}
    likely |= {"input_size": shape[-1]} if len(shape) < 3 else {}
    likely |= {"vocab_size": vocabulary} if vocabulary else {}
    taken = inspect.signature(maker).parameters
    required = {
        name: likely[name] for name, argument in taken.items() if name in likely and argument.default is argument.empty
    }
    return required | {name: known[name] for name in taken if name in known}


def build_own(
    network: Network, shape: Shape, classes: int, vocabulary: int, kind: type[Probe]
) -> tuple[nn.Module, Shape]:
    """The model, made to return the usual tensor of this kind; and that tensor's shape for one input."""
    path, arguments, output = parts_of(network)
    maker = find(path)
    try:
        model = maker(**_sizes(maker, shape, classes, vocabulary) | arguments)
    except TypeError as error:
        raise ValueError(f"cannot make the network {path}: {error}; give its arguments as init_args") from error
    if not isinstance(model, nn.Module):
        raise ValueError(f"{path} makes a {type(model).__name__}, not a torch.nn.Module")
    model.register_forward_pre_hook(_plain_layout)
    sample = torch.full((2, *shape), vocabulary - 1) if vocabulary else torch.zeros(2, *shape)
    try:
        with torch.no_grad():  # this also gives lazy layers their weights
            outputs = model.eval()(sample)
    except (RuntimeError, ValueError, IndexError, AssertionError) as error:
        inputs = f"token ids up to {vocabulary - 1} in" if vocabulary else "inputs of"
        advice = "" if vocabulary else "; see data.shape, or --data.inputs raw for token ids and sequences"
        raise ValueError(f"{path} cannot take {inputs} the shape {shape}{advice}: {error}") from error
    with seeded("reader"), torch.no_grad():
        _, reader = how_to_read(model, sample, outputs, kind, output)
    readers = {False: reader, True: _training_reader(model, sample, kind, output)}
    model.register_forward_hook(partial(_converted, kind, readers))
    return model.train(), tuple(kind.tensor(reader(outputs), 2).shape[1:])
