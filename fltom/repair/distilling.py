"""Teaching new weights the suspect model's answers. What it does only on a trigger is not in the lesson."""

from collections.abc import Callable, Iterable, Sequence

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _NormBase

from fltom.core.layout import State


def trainable(model: nn.Module) -> list[nn.Parameter]:
    return [parameter for parameter in model.parameters() if parameter.requires_grad]


def _is_trained(layer: nn.Module) -> bool:
    """Whether it has parameters of its own, and none of them is frozen."""
    own = [parameter.requires_grad for parameter in layer.parameters(recurse=False)]
    return bool(own) and all(own)


def _draw_afresh(model: nn.Module, layers: Iterable[nn.Module]) -> None:
    """As each layer would itself. A matrix that none draws, as in GPT-2, gets noise of the spread that it had."""
    matrices = {parameter: parameter.clone() for parameter in trainable(model) if parameter.ndim > 1}
    for layer in layers:
        for name in ("reset_parameters", "_reset_parameters"):  # attention has the second
            getattr(layer, name, lambda: None)()
    for parameter, before in matrices.items():
        if torch.equal(parameter, before):
            parameter.normal_(0, float(before.square().mean().sqrt()))


@torch.no_grad()
def restart(model: nn.Module, start: State | None) -> None:
    """Give the trainable layers their values in `start`, or without one draw them afresh."""
    layers = {name: layer for name, layer in model.named_modules() if _is_trained(layer)}
    if start is None:
        _draw_afresh(model, layers.values())
        return
    for name, tensor in model.state_dict(keep_vars=True).items():
        if name in start and (tensor.requires_grad or name.rpartition(".")[0] in layers):
            tensor.copy_(start[name])


def set_modes(model: nn.Module, *, learns_statistics: bool) -> None:
    """Eval mode, in which the outputs are as a user gets them. cuDNN gives an RNN no gradient in that mode."""
    model.eval()
    for layer in model.modules():
        if isinstance(layer, nn.RNNBase) or (learns_statistics and isinstance(layer, _NormBase) and _is_trained(layer)):
            layer.train()


def descend(parameters: Sequence[Tensor], rate: float, steps: int) -> Callable[[Tensor], None]:
    """Returns the function that takes one of these steps of AdamW on a loss. The rate rises, and then falls to 0."""
    optimizer = torch.optim.AdamW(parameters, rate)
    rising = max(1, steps // 20)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: min((step + 1) / rising, 1 - step / steps))

    def step(loss: Tensor) -> None:
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(parameters, 5.0)
        optimizer.step()
        schedule.step()

    return step
