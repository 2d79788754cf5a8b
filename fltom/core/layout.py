"""A model's state as three flat vectors, and back."""

from collections.abc import Collection, Mapping
from fnmatch import fnmatchcase
from itertools import accumulate, pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

State = Mapping[str, Tensor]

_DTYPES = {torch.float64, torch.float32, torch.float16, torch.bfloat16, torch.bool}
_DTYPES |= {torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8}


class Weights(NamedTuple):
    """A flat model. Distances, signs and crafted attacks use `parameters` only."""

    parameters: Tensor
    buffers: Tensor  # floating-point statistics, such as BatchNorm's
    counters: Tensor  # whole-number buffers

    def moved(self, update: Tensor) -> "Weights":
        return self._replace(parameters=self.parameters + update)


def is_plain(tensor: object) -> bool:
    """Whether it is a dense tensor of real numbers, which any operator can read."""
    return (
        isinstance(tensor, Tensor)
        and not is_lazy(tensor)
        and tensor.layout == torch.strided
        and tensor.dtype in _DTYPES
        and not (tensor.is_meta or tensor.is_nested)
    )


def frozen_parameters(model: nn.Module) -> dict[str, nn.Parameter]:
    """Under each of their names. If all are frozen, the model is only meant to be run, and none counts."""
    parameters = dict(model.named_parameters(remove_duplicate=False))
    frozen = {name: parameter for name, parameter in parameters.items() if not parameter.requires_grad}
    return frozen if len(frozen) < len(parameters) else {}


class Layout:
    """Where each entry of a model's state dict lies in its `Weights`. A tied tensor lies there once.

    Attributes:
        homes: For each name, the first name of its tensor.
        names: Each tensor's first name.
    """

    def __init__(self, model: nn.Module, names: Collection[str] | None = None) -> None:
        """`names` narrows it to a part of the state dict."""
        state = {
            name: tensor for name, tensor in model.state_dict(keep_vars=True).items() if names is None or name in names
        }
        if odd := [name for name, tensor in state.items() if not is_plain(tensor)]:
            raise ValueError(f"the model has no dense real tensor at {odd[0]!r}")
        first_name: dict[int, str] = {}
        self.homes = {name: first_name.setdefault(id(tensor), name) for name, tensor in state.items()}
        self.shapes = {name: tensor.shape for name, tensor in state.items()}
        self._groups: tuple[list[str], list[str], list[str]] = ([], [], [])
        for name in first_name.values():
            group = 2 if not state[name].is_floating_point() else 0 if isinstance(state[name], nn.Parameter) else 1
            self._groups[group].append(name)
        self.names, self.parameter_names = list(first_name.values()), self._groups[0]
        if not self.parameter_names:
            raise ValueError("the model has no parameters" if names is None else "the global state has no parameters")
        real = torch.float64 if any(tensor.dtype == torch.float64 for tensor in state.values()) else torch.float32
        self._dtypes = (real, real, torch.int64)
        self._variances = [name for name in self._groups[1] if name.endswith("running_var")]

    @classmethod
    def of_part(cls, model: nn.Module, global_state: State) -> "Layout":
        """The layout of what is federated: the whole state dict, or a part such as adapters."""
        known = model.state_dict().keys()
        whole = not isinstance(global_state, Mapping) or known.isdisjoint(global_state)
        layout = cls(model, None if whole else global_state.keys())
        if fault := layout.fault(global_state, global_state):
            raise ValueError(f"the global state {fault}")
        return layout

    def without(self, model: nn.Module, names: Collection[str]) -> "Layout":
        """Narrowed by the tensors with these first names, unless no parameter would be left."""
        if not names or all(name in names for name in self.parameter_names):
            return self
        return Layout(model, {name for name, home in self.homes.items() if home not in names})

    def fault(self, state: object, broadcast: State | None = None) -> str | None:
        """Why this is not a state dict of the model, if it is not.

        A server's momentum can step a variance below zero, and a client that got such a `broadcast` is not at fault.
        """
        if not isinstance(state, Mapping):
            return f"is a {type(state).__name__}, not a state dict"
        missing = [f"lacks the key {name!r}" for name in self.shapes if name not in state]
        extra = [f"has the extra key {name!r}" for name in state if name not in self.shapes]
        if missing or extra:  # one of each shows a wrapper's prefix, such as `module.`
            return ", and ".join(missing[:1] + extra[:1])
        for name, shape in self.shapes.items():
            tensor = state[name]
            if not is_plain(tensor):
                return f"has no dense real tensor at {name!r}"
            if tensor.shape != shape:
                return f"has the shape {tuple(tensor.shape)} at {name!r}, not {tuple(shape)}"
        negative = [name for name in self._variances if (state[name] < 0).any()]
        if negative := [name for name in negative if not (broadcast and (broadcast[name] < 0).any())]:
            return f"has a negative variance at {negative[0]!r}"
        if broken := [name for name in self._groups[2] if not state[name].isfinite().all()]:
            return f"has a counter that is not finite at {broken[0]!r}"
        return None

    def matching(self, pattern: str) -> Tensor:
        """A mask of the flat parameters whose names match a shell-style pattern."""
        names = self._groups[0]
        found = torch.tensor([fnmatchcase(name, pattern) for name in names])
        if not found.any():
            raise ValueError(f"no parameter's name matches {pattern!r}; they run from {names[0]} to {names[-1]}")
        return found.repeat_interleave(torch.tensor([self.shapes[name].numel() for name in names]))

    def places(self) -> dict[str, slice]:
        """Where each parameter lies among the flat ones."""
        ends = list(accumulate((self.shapes[name].numel() for name in self.parameter_names), initial=0))
        return {name: slice(*pair) for name, pair in zip(self.parameter_names, pairwise(ends), strict=True)}

    def last_weight(self) -> str:
        """The name of the last layer's: the last parameter with several dimensions, if any has."""
        return max(reversed(self.parameter_names), key=lambda name: len(self.shapes[name]) > 1)

    def variances(self) -> Tensor:
        """A mask of the flat buffers that are running variances."""
        names = self._groups[1]
        sizes = torch.tensor([self.shapes[name].numel() for name in names], dtype=torch.int64)
        return torch.tensor([name in self._variances for name in names], dtype=torch.bool).repeat_interleave(sizes)

    def flatten(self, state: State, device: torch.device | None = None) -> Weights:
        """Copy a state dict into new vectors."""
        device = device or state[self._groups[0][0]].device
        return Weights(*(self.vector(state, part, device) for part in range(len(Weights._fields))))

    def vector(self, state: State, part: int, device: torch.device) -> Tensor:
        """One of `flatten`'s three."""
        pieces = [state[name].detach().reshape(-1).to(device, self._dtypes[part]) for name in self._groups[part]]
        return torch.cat(pieces) if pieces else torch.empty(0, dtype=self._dtypes[part], device=device)

    def views(self, weights: Weights) -> dict[str, Tensor]:
        """The state dict as views of the vectors."""
        found: dict[str, Tensor] = {}
        for names, vector in zip(self._groups, weights, strict=True):
            pieces = vector.split([self.shapes[name].numel() for name in names]) if names else ()
            found |= {name: piece.view(self.shapes[name]) for name, piece in zip(names, pieces, strict=True)}
        return {name: found[home] for name, home in self.homes.items()}
