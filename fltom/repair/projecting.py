"""Making a model's first layer blind to whatever the proxy's inputs never hold."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fltom.core.layout import State
from fltom.repair.lessons import Lessons

ENERGY = 0.99  # of the first layer's inputs, which the directions that are kept hold
MOST_WIDTH = 4096  # of a layer's input. The directions of a wider one cannot be found from a proxy


def _first_layer(model: nn.Module, lessons: Lessons) -> tuple[str, nn.Module] | None:
    """The first to be run of those with a trainable matrix."""
    run: list[tuple[str, nn.Module]] = []
    hooks = [
        layer.register_forward_pre_hook(lambda layer, _, name=name: run.append((name, layer)))
        for name, layer in model.named_modules()
        if isinstance(layer, nn.Linear | nn.Conv2d | nn.Embedding) and layer.weight.requires_grad
    ]
    lessons.answers.of(model, lessons.inputs(lessons.rows[:2]))
    for hook in hooks:
        hook.remove()
    return run[0] if run else None


def _as_rows(layer: nn.Module, inputs: Tensor) -> Tensor:
    """Each vector that the layer's matrix is multiplied by."""
    if isinstance(layer, nn.Conv2d):
        inputs = F.unfold(inputs, layer.kernel_size, layer.dilation, stride=layer.stride).mT
    return inputs.flatten(0, -2).float()


def _kept_directions(moments: Tensor) -> Tensor:
    """
    >>> _kept_directions(torch.diag(torch.tensor([0.001, 5.0, 1.0]))).abs()
    tensor([[0., 0.],
            [0., 1.],
            [1., 0.]])
    """
    energies, directions = torch.linalg.eigh(moments.double())
    return directions[:, energies.cumsum(0) > (1 - ENERGY) * energies.sum()].to(moments)


@torch.no_grad()
def project(model: nn.Module, lessons: Lessons, start: State | None) -> None:
    """The first layer keeps its weights along the proxy's directions, or for its tokens; the rest become `start`'s."""
    if (first := _first_layer(model.eval(), lessons)) is None:
        return
    name, layer = first
    weight = layer.get_parameter("weight")
    is_embedding = isinstance(layer, nn.Embedding)
    if not is_embedding and (weight[0].numel() > MOST_WIDTH or getattr(layer, "groups", 1) > 1):
        return
    width = len(weight) if is_embedding else weight[0].numel()
    seen = torch.zeros([width] if is_embedding else [width, width], device=weight.device)

    def note(_: nn.Module, inputs: tuple[Tensor]) -> None:
        if is_embedding:
            seen[inputs[0].flatten()] = 1
        else:
            rows = _as_rows(layer, inputs[0])
            seen.addmm_(rows.T, rows)

    with layer.register_forward_pre_hook(note):
        for rows in lessons.rows.split(lessons.batch_size):
            lessons.answers.of(model, lessons.inputs(rows))
    origin = (start or {}).get(f"{name}.weight".lstrip("."), torch.zeros_like(weight)).to(weight)
    learned = (weight - origin).flatten(1)
    if is_embedding:
        kept = learned * seen[:, None]
    else:
        directions = _kept_directions(seen).to(weight)
        kept = learned @ directions @ directions.T
    weight.copy_(origin + kept.view(weight.shape))
