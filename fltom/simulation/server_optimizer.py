"""What the server makes of a defense's update. Hsu et al. 2019; Reddi et al. 2021."""

import math
from typing import Literal

import torch
from torch import Tensor

from fltom.core import checks
from fltom.simulation.stateful import Stateful


class ServerOptimizer(Stateful):
    """Steps the parameters by the update that the defense decided on. Each rule is as Flower defines it."""

    def __init__(
        self,
        *,
        optimizer: Literal["fedavg", "fedavgm", "fedadam", "fedyogi"] = "fedavg",
        lr: float | None = None,
        momentum: float | None = None,
        beta2: float | None = None,
        tau: float | None = None,
    ) -> None:
        """
        Args:
            optimizer: The rule; fedavg adds the update, times the rate.
            lr: The server's rate: by default 1, or 0.01 for fedadam and fedyogi.
            momentum: Of fedavgm, or the first moment's decay for fedadam and fedyogi: by default 0.9.
            beta2: The second moment's decay, for fedadam and fedyogi: by default 0.99.
            tau: What they add to its root: by default 0.001.
        """
        self.optimizer, adaptive = optimizer, optimizer in ("fedadam", "fedyogi")
        unused = (
            {} if adaptive else {"beta2": beta2, "tau": tau, "momentum": momentum if optimizer == "fedavg" else None}
        )
        if given := [name for name, value in unused.items() if value is not None]:
            raise ValueError(f"server.{given[0]} would have no effect, as server.optimizer is {optimizer}")
        self.lr = checks.positive("server.lr", (0.01 if adaptive else 1.0) if lr is None else lr)
        self.momentum = checks.decay("server.momentum", 0.9 if momentum is None else momentum)
        self.beta2 = checks.decay("server.beta2", 0.99 if beta2 is None else beta2)
        self.tau = checks.positive("server.tau", 1e-3 if tau is None else tau)

    def step(self, update: Tensor, round: int) -> Tensor:
        """What to add to the parameters.

        >>> server = ServerOptimizer(optimizer="fedavgm", momentum=0.5)
        >>> [server.step(torch.ones(1), round).item() for round in (1, 2, 3)]
        [1.0, 1.5, 1.75]
        """
        if self.optimizer == "fedavg":
            return update if self.lr == 1 else self.lr * update
        first, second = (self.state.get(name, torch.zeros(())).to(update) for name in ("first", "second"))
        if self.optimizer == "fedavgm":
            self.state["first"] = self.momentum * first + update
            return self.lr * self.state["first"]
        first, square, rate = self.momentum * first + (1 - self.momentum) * update, update.square(), self.lr
        if self.optimizer == "fedadam":
            second = self.beta2 * second + (1 - self.beta2) * square
            rate *= math.sqrt(1 - self.beta2 ** (round + 1)) / (1 - self.momentum ** (round + 1))
        else:
            second = second - (1 - self.beta2) * square * (second - square).sign()
        self.state.update(first=first, second=second)
        return rate * first / (second.sqrt() + self.tau)
