"""The user's own classifier, by its class path."""

import inspect
from collections.abc import Callable, Mapping
from pkgutil import resolve_name
from typing import Any

import torch
from torch import Tensor, nn

from fltom.belief.probes.classification import as_logits

Network = str | dict[str, Any]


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


def _logits(_: nn.Module, inputs: tuple[Tensor], outputs: Any) -> Tensor:
    return as_logits(outputs, len(inputs[0]))


def build_own(path: str, arguments: Mapping[str, Any], shape: tuple[int, ...], classes: int) -> nn.Module:
    """Arguments for the number of classes and of channels are filled in, unless they are given."""
    maker = find(path)
    known = {"num_classes": classes, "n_classes": classes, "classes": classes, "in_channels": shape[0]}
    try:
        model = maker(**{it: known[it] for it in inspect.signature(maker).parameters if it in known} | dict(arguments))
    except TypeError as error:
        raise ValueError(f"cannot make the network {path}: {error}; give its arguments as init_args") from error
    if not isinstance(model, nn.Module):
        raise ValueError(f"{path} makes a {type(model).__name__}, not a torch.nn.Module")
    model.register_forward_pre_hook(_plain_layout)
    model.register_forward_hook(_logits)
    try:
        with torch.no_grad():  # this also gives lazy layers their weights
            found = model.eval()(torch.zeros(2, *shape)).shape[1]
    except RuntimeError as error:
        raise ValueError(f"{path} cannot take inputs of the shape {shape}; see data.shape: {error}") from error
    if found < classes:
        raise ValueError(f"{path} returns {found} logits, and the data has {classes} classes")
    return model.train()
