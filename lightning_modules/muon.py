"""Muon (Jordan et al., 2024) for the reasoner's matrices, and AdamW for the rest, as one optimizer.

torch's own Muon takes matrices alone, and Lightning clips gradients only for a single optimizer. It also rounds to
bfloat16, which is slow on most CPUs and would make the weights depend on the number of devices.
"""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

MOMENTUM = 0.95
NARROWEST = 16  # rows and columns of a matrix. The last layer and the edges' are narrower
_POLYNOMIAL = 3.4445, -4.775, 2.0315  # of the Newton-Schulz iteration, as published
_ITERATIONS = 5
_ADAM_RMS = 0.2  # that of Adam's usual step, so that one learning rate serves both


def orthogonalised(matrix: Tensor) -> Tensor:
    """With the same singular vectors, and singular values near 1.

    >>> orthogonalised(torch.tensor([[9.0, 0.0], [0.0, -0.1]])).round().tolist()
    [[1.0, 0.0], [0.0, -1.0]]
    """
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    linear, cubic, quintic = _POLYNOMIAL
    matrix = matrix / (matrix.norm() + 1e-7)
    for _ in range(_ITERATIONS):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic), matrix, beta=linear)
    return matrix


def _is_matrix(parameter: Tensor) -> bool:
    return parameter.ndim == 2 and min(parameter.shape) >= NARROWEST


class Muon(torch.optim.AdamW):
    """A matrix steps along its orthogonalised Nesterov momentum."""

    def __init__(self, parameters: Iterable[Tensor], lr: float, weight_decay: float) -> None:
        super().__init__(parameters, lr, weight_decay=weight_decay, foreach=True)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        (group,) = self.param_groups
        for parameter in filter(_is_matrix, group["params"]):
            if parameter.grad is not None:
                self._step_matrix(parameter, parameter.grad, group["lr"], group["weight_decay"])
                parameter.grad = None  # so AdamW leaves it alone
        super().step()
        return loss

    @torch.no_grad()
    def _step_matrix(self, matrix: Tensor, gradient: Tensor, lr: float, weight_decay: float) -> None:
        state = self.state[matrix]
        if not state:  # AdamW expects a `step` in every state that it loads
            state.update(momentum=torch.zeros_like(matrix), step=torch.zeros(()))
        state["momentum"].lerp_(gradient, 1 - MOMENTUM)
        direction = orthogonalised(gradient.lerp(state["momentum"], MOMENTUM))
        matrix.mul_(1 - lr * weight_decay).sub_(direction, alpha=lr * _ADAM_RMS * max(matrix.shape) ** 0.5)
