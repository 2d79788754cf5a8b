"""A private copy of a model, into which any client's weights can be loaded."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from fltom.core.layout import Layout, State, Weights
from fltom.core.threads import Job, Result, share_out, worker_count


class _Detaching(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is Tensor.__deepcopy__ and not args[0].is_leaf:
            return args[0].detach().clone()
        return func(*args, **kwargs or {})


def copy_of(model: nn.Module) -> nn.Module:
    """`deepcopy`, also of a model that holds a computed tensor, as `weight_norm` and pruning leave one."""
    with _Detaching():
        return copy.deepcopy(model)


class Replica:
    """Scratch space for running other people's weights. The original model is never touched."""

    def __init__(self, model: nn.Module, *, widen: bool = False, layout: Layout | None = None) -> None:
        """`widen` runs a 16-bit model in float32, since its rounding would drown a small update."""
        self.model = copy_of(model)
        if widen and any(it.dtype in (torch.float16, torch.bfloat16) for it in model.parameters()):
            self.model.float()
        self.layout = layout or Layout(self.model)
        self._state = self.model.state_dict()
        self._twins: list[Replica] = []

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._state = self.model.state_dict()  # in a deep copy, it would no longer share the parameters' memory

    @property
    def device(self) -> torch.device:
        return next(self.model.parameters()).device

    def focus(self, state: State, layout: Layout) -> None:
        """Take on this state. From now on, `Weights` are of this layout, which may be a part of the model."""
        for replica in (self, *self._twins):
            replica.layout = layout
            for name in state.keys() - layout.homes.keys():
                replica._state[name].copy_(state[name].detach())

    def load(self, weights: Weights) -> nn.Module:
        for name, view in self.layout.views(weights).items():
            self._state[name].copy_(view)
        return self.model

    def read(self) -> Weights:
        return self.layout.flatten(self._state)

    def each(self, work: Callable[["Replica", Job], Result], jobs: Sequence[Job]) -> list[Result]:
        """`work(replica, job)` for each job: on a CPU side by side, each worker with a replica of its own."""
        workers = worker_count(self.device, len(jobs))
        with torch.inference_mode(False):
            self._twins += [Replica(self.model, layout=self.layout) for _ in range(workers - 1 - len(self._twins))]
        replicas = [self, *self._twins]
        return share_out(lambda job, worker: work(replicas[worker], job), jobs, workers)
