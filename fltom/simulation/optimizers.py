"""The clients' optimizers, as torch's functions: for a small model, their classes cost a tenth of a step."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor
from torch.optim.adam import adam
from torch.optim.sgd import sgd

from fltom.core import checks

Optimizer = Literal["sgd", "adam", "adamw"]
Moments = list[Tensor]  # an optimizer's state, which is empty before its first step

ADAM: dict[str, Any] = {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "amsgrad": False}


def _laid_out_like(parameter: Tensor, other: Tensor) -> Tensor:
    """A fused optimizer walks through both in memory order."""
    alike = other.stride() == parameter.stride() and other.device == parameter.device
    return other if alike else torch.empty_like(parameter).copy_(other)


@dataclass(frozen=True, kw_only=True)
class Descent:
    """See `FederatedModule` for the options."""

    optimizer: Optimizer
    lr: float
    momentum: float
    weight_decay: float = 0.0
    clip_norm: float | None = None
    prox: float = 0.0

    def __post_init__(self) -> None:
        checks.positive("lr", self.lr)
        checks.fraction("momentum", self.momentum)
        checks.finite("weight_decay", self.weight_decay, lowest=0)
        checks.finite("prox", self.prox, lowest=0)
        if self.clip_norm is not None:
            checks.positive("clip_norm", self.clip_norm)

    def descend(self, parameters: Iterable[Tensor], losses: Iterator[Tensor], moments: Moments | None = None) -> None:
        """A step for each loss. The optimizer goes on from `moments`, and leaves its state there."""
        trained = [parameter for parameter in parameters if parameter.requires_grad]
        first, second, counts = self._state(trained, moments or [])
        start = [parameter.detach().clone() for parameter in trained] if self.prox else []
        shared: dict[str, Any] = {"lr": self.lr, "weight_decay": self.weight_decay, "maximize": False, "fused": True}
        with torch.enable_grad():
            for loss in losses:
                found = torch.autograd.grad(loss, trained, materialize_grads=True)
                with torch.no_grad():
                    gradients = list(map(_laid_out_like, trained, self._regularised(found, trained, start)))
                    if self.optimizer == "sgd":
                        sgd(trained, gradients, first, momentum=self.momentum, dampening=0.0, nesterov=False, **shared)
                    else:
                        decoupled = self.optimizer == "adamw"
                        adam(
                            trained,
                            gradients,
                            first,
                            second,
                            [],
                            counts,
                            decoupled_weight_decay=decoupled,
                            **ADAM,
                            **shared,
                        )
        if moments is not None:
            moments[:] = [moment.cpu() for moment in (*first, *second, *counts) if moment is not None]

    def _state(self, trained: list[Tensor], kept: Moments) -> tuple[list[Any], list[Tensor], list[Tensor]]:
        size = len(trained)
        if kept:
            both = [_laid_out_like(trained[at % size], moment.clone()) for at, moment in enumerate(kept[: 2 * size])]
            return both[:size], both[size:], [count.to(trained[0].device, copy=True) for count in kept[2 * size :]]
        if self.optimizer == "sgd":
            return [None] * size, [], []
        first, second = (list(map(torch.zeros_like, trained)) for _ in range(2))
        return first, second, [torch.zeros((), device=parameter.device) for parameter in trained]

    def _regularised(self, gradients: Iterable[Tensor], trained: list[Tensor], start: list[Tensor]) -> Iterable[Tensor]:
        """With FedProx's pull towards the start, and then clipped, as `clip_grad_norm_` does."""
        if self.prox:
            gradients = [
                gradient + self.prox * (now - then)
                for gradient, now, then in zip(gradients, trained, start, strict=True)
            ]
        if self.clip_norm is not None:
            factor = (self.clip_norm / (torch.nn.utils.get_total_norm(gradients) + 1e-6)).clamp_max(1)
            gradients = [gradient * factor for gradient in gradients]
        return gradients
