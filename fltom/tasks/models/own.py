"""The user's own model, by its class path."""

import inspect
import math
from collections.abc import Callable, Mapping
from functools import partial
from pkgutil import resolve_name
from typing import Any

import torch
from torch import Tensor, nn

from fltom.tasks.models.classifiers import Shape

Network = str | dict[str, Any]
Convert = Callable[[Any, int], Tensor]  # as `Probe.tensor`


def path_and_arguments(network: Network) -> tuple[str, dict[str, Any]]:
    if isinstance(network, str):
        return network, {}
    if "class_path" not in network or network.keys() - {"class_path", "init_args"}:
        raise ValueError(f"model.network is a name, or a mapping of class_path and init_args, not {network}")
    return str(network["class_path"]), dict(network.get("init_args") or {})


def find(path: str) -> Callable[..., Any]:
    try:
        return resolve_name(path.replace(".py:", ":").replace("/", "."))
    except (ImportError, AttributeError, ValueError) as error:
        raise ValueError(f"cannot load the network {path}: {error}") from error


def _plain_layout(_: nn.Module, inputs: tuple[Tensor]) -> Tensor:
    """The simulator keeps images with their channels last, on which `view` fails."""
    return inputs[0].clone(memory_format=torch.contiguous_format)


def _converted(convert: Convert, _: nn.Module, inputs: tuple[Tensor], outputs: Any) -> Tensor:
    return convert(outputs, len(inputs[0]))


def _sizes(maker: Callable[..., Any], shape: Shape, classes: int, vocabulary: int) -> dict[str, int]:
    """The arguments that the data settles. Some names may mean something else, so they leave a default alone."""
    known = {"num_classes": classes, "n_classes": classes, "classes": classes, "in_channels": shape[0]}
    known |= {"in_features": shape[0]} if len(shape) == 1 and not vocabulary else {}
    likely = {"in_features": math.prod(shape) if len(shape) == 3 else shape[-1], "out_features": classes}
    likely |= {"input_size": shape[-1]} if len(shape) < 3 else {}
    likely |= {"vocab_size": vocabulary} if vocabulary else {}
    taken = inspect.signature(maker).parameters
    required = {name: likely[name] for name, it in taken.items() if name in likely and it.default is it.empty}
    return required | {name: known[name] for name in taken if name in known}


def build_own(
    path: str, arguments: Mapping[str, Any], shape: Shape, classes: int, vocabulary: int, convert: Convert
) -> tuple[nn.Module, Shape]:
    """The model, whose outputs pass through `convert`; and their shape for one input."""
    maker = find(path)
    try:
        model = maker(**_sizes(maker, shape, classes, vocabulary) | dict(arguments))
    except TypeError as error:
        raise ValueError(f"cannot make the network {path}: {error}; give its arguments as init_args") from error
    if not isinstance(model, nn.Module):
        raise ValueError(f"{path} makes a {type(model).__name__}, not a torch.nn.Module")
    model.register_forward_pre_hook(_plain_layout)
    try:
        with torch.no_grad():  # this also gives lazy layers their weights
            outputs = model.eval()(torch.full((2, *shape), vocabulary - 1) if vocabulary else torch.zeros(2, *shape))
    except (RuntimeError, ValueError, IndexError, AssertionError) as error:
        inputs = f"token ids up to {vocabulary - 1} in" if vocabulary else "inputs of"
        advice = "" if vocabulary else "; see data.shape, or --data.inputs raw for token ids and sequences"
        raise ValueError(f"{path} cannot take {inputs} the shape {shape}{advice}: {error}") from error
    model.register_forward_hook(partial(_converted, convert))
    return model.train(), tuple(convert(outputs, 2).shape[1:])
