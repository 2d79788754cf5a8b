"""Layers that stay with each client, as under FedBN and FedPer; and layers that nobody trains."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from fltom.core.layout import Layout, Weights


def named(model: nn.Module, patterns: Sequence[str], option: str) -> set[str]:
    """The first names of the tensors that match. Besides shell-style patterns there are `head` and `batchnorm`."""
    layout, found = Layout(model), set[str]()
    norms = [name for name, layer in model.named_modules() if isinstance(layer, _BatchNorm)]
    last_matrix = max(reversed(layout.shapes), key=lambda name: len(layout.shapes[name]) > 1)  # also a tied one
    layers = {"head": [last_matrix.rpartition(".")[0]], "batchnorm": norms}
    for pattern in patterns:
        own = {
            name
            for name in layout.homes
            if fnmatchcase(name, pattern) or name.rpartition(".")[0] in layers.get(pattern, ())
        }
        if not own:
            span = f"they run from {layout.names[0]} to {layout.names[-1]}"
            raise ValueError(f"{option} has {pattern!r}, which matches none of the model's tensors; {span}")
        found |= {layout.homes[name] for name in own}
    return found


def _use_running_statistics(layer: nn.Module, _: object) -> None:
    layer.eval()


def freeze_all_but(model: nn.Module, patterns: Sequence[str]) -> None:
    """A frozen BatchNorm also keeps its statistics, since the frozen layers after it could not follow new ones."""
    trained = named(model, patterns, "model.trainable")
    for name, parameter in model.named_parameters():
        parameter.requires_grad_(name in trained)
    if not any(parameter.requires_grad for parameter in model.parameters()):
        raise ValueError("model.trainable matches no parameter")
    for layer in model.modules():
        if isinstance(layer, _BatchNorm) and layer.affine and not layer.weight.requires_grad:
            layer.register_forward_pre_hook(_use_running_statistics)


class PersonalLayers:
    """Where such layers lie in a flat model. A client's own values are its parameters there, and its buffers."""

    def __init__(self, model: nn.Module, patterns: Sequence[str]) -> None:
        layout, names, state = Layout(model), named(model, patterns, "model.personal"), model.state_dict()
        if all(name in names for name, parameter in model.named_parameters() if parameter.requires_grad):
            raise ValueError("model.personal leaves no trainable parameter to federate")
        marks = layout.flatten({name: torch.full_like(tensor, name in names) for name, tensor in state.items()})
        self._masks = marks.parameters.bool(), marks.buffers.bool()

    def of(self, weights: Weights) -> list[Tensor]:
        return [vector[mask].cpu() for vector, mask in zip(weights, self._masks, strict=False)]

    def put(self, weights: Weights, own: Sequence[Tensor]) -> Weights:
        """A copy of these weights, with those values."""
        parameters, buffers = (
            vector.masked_scatter(mask, values.to(vector))
            for vector, mask, values in zip(weights, self._masks, own, strict=False)
        )
        return Weights(parameters, buffers, weights.counters)
