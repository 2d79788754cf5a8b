"""A private copy of a model, into which any client's weights can be loaded."""

import copy
from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only

from fltom.core.layout import Layout, State, Weights, frozen_parameters, is_plain
from fltom.core.threads import Job, Result, share_out, worker_count

MOST_COPIED = 2**27  # bytes, in all the workers' copies of a frugal replica


class _Detaching(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is Tensor.__deepcopy__ and not args[0].is_leaf:
            return args[0].detach().clone()
        return func(*args, **kwargs or {})


def _is_narrow(tensor: Tensor) -> bool:
    return tensor.dtype in (torch.float16, torch.bfloat16)


class _Widening(TorchFunctionMode):
    """Gives each operator its 16-bit parameters in float32, so that no wide copy of them all is ever held."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        args, kwargs = tree_map_only(
            nn.Parameter, lambda tensor: tensor.float() if _is_narrow(tensor) else tensor, (args, kwargs)
        )
        return func(*args, **kwargs or {})

    def begin(self, *_: object) -> None:
        self.__enter__()

    def end(self, *_: object) -> None:
        self.__exit__(None, None, None)


def copy_of(model: nn.Module, shared: Sequence[Tensor] = ()) -> nn.Module:
    """`deepcopy`, also of a model that holds a computed tensor, as `weight_norm` and pruning leave one.

    The copy's parameters for `shared` use their memory.
    """
    memo = {id(tensor): nn.Parameter(tensor.detach(), requires_grad=False) for tensor in shared}
    with _Detaching():
        copied = copy.deepcopy(model, memo)
    originals = dict(model.named_modules())
    for path, layer in copied.named_modules():
        if isinstance(layer, torch.jit.ScriptModule):  # its parameters were copied as plain tensors, like buffers
            for name, original in originals[path].named_parameters(recurse=False):
                setattr(layer, name, nn.Parameter(getattr(layer, name).detach(), original.requires_grad))
    return copied


def shareable(model: nn.Module) -> dict[str, nn.Parameter]:
    """The frozen parameters, but for those that their layer rewrites: by `max_norm`, or as `eval` merges adapters."""
    rewritten = {
        id(parameter)
        for layer in model.modules()
        if type(layer).train is not nn.Module.train or getattr(layer, "max_norm", None)
        for parameter in layer.parameters(recurse=False)
    }
    frozen = frozen_parameters(model).items()
    return {
        name: tensor
        for name, tensor in frozen
        if type(tensor) is nn.Parameter and is_plain(tensor) and id(tensor) not in rewritten
    }


class Replica:
    """Scratch space for running other people's weights. The original model is never touched."""

    def __init__(self, model: nn.Module, *, frugal: bool = False, layout: Layout | None = None) -> None:
        """A `frugal` one is only run, and never trained. It shares the model's frozen parameters, which its layout
        leaves out; and it runs a 16-bit model in float32, since its rounding would drown a small update.
        """
        shared = shareable(model) if frugal else {}
        self.model, self._frugal = copy_of(model, list(shared.values())), frugal
        self._shared = {name: self.model.get_parameter(name) for name in shared}
        if frugal and any(map(_is_narrow, model.parameters())):
            self._widen()
        self._state = self.model.state_dict()
        self.layout = layout or Layout(self.model, self._state.keys() - shared.keys())
        self._twins: list[Replica] = []

    def _widen(self) -> None:
        shared = set(self._shared.values())
        for tensor in chain(self.model.parameters(), self.model.buffers()):
            if tensor.is_floating_point() and tensor not in shared:
                tensor.data = tensor.float()
        if any(map(_is_narrow, shared)):
            self.model.register_forward_pre_hook(_Widening().begin, prepend=True)
            self.model.register_forward_hook(_Widening().end, always_call=True)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._state = self.model.state_dict()  # in a deep copy, it would no longer share the parameters' memory

    @property
    def device(self) -> torch.device:
        return next(self.model.parameters()).device

    def take(self, state: State) -> nn.Module:
        """Load these tensors, which may be any part of the model."""
        for name, tensor in state.items():
            own = self._state[name]
            if name not in self._shared:
                own.copy_(tensor.detach())
            elif not torch.equal(own, tensor.to(own.device)):  # it is not ours to overwrite
                dtype = torch.float32 if _is_narrow(own) else own.dtype
                with torch.inference_mode(False):
                    self._shared[name].data = tensor.detach().to(own.device, dtype, copy=True)
                    self._state = self.model.state_dict()
        return self.model

    def focus(self, state: State, layout: Layout) -> None:
        """Take on this state. From now on, `Weights` are of this layout, which may be a part of the model."""
        for replica in (self, *self._twins):
            replica.layout = layout
            replica.take({name: tensor for name, tensor in state.items() if name not in layout.homes})

    def load(self, weights: Weights) -> nn.Module:
        return self.take(self.layout.views(weights))

    def read(self) -> Weights:
        return self.layout.flatten(self._state)

    def each(self, work: Callable[["Replica", Job], Result], jobs: Sequence[Job]) -> list[Result]:
        """`work(replica, job)` for each job: on a CPU side by side, each worker with a replica of its own."""
        workers = worker_count(self.device, len(jobs))
        if self._frugal:
            copied = sum(tensor.nbytes for name, tensor in self._state.items() if name not in self._shared)
            workers = min(workers, max(1, MOST_COPIED // copied))
        with torch.inference_mode(False):
            missing = range(workers - 1 - len(self._twins))
            self._twins += [Replica(self.model, frugal=self._frugal, layout=self.layout) for _ in missing]
        replicas = [self, *self._twins]
        return share_out(lambda job, worker: work(replicas[worker], job), jobs, workers)
