"""Attacks that the corpus holds, so that the reasoner meets more kinds than the catalogue's."""

from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional as F

from fltom.attacks.adaptive import Evasion
from fltom.attacks.base import Attack, Attacker, Cohort
from fltom.attacks.colluding import Collusion, Direction
from fltom.attacks.labels import RenameClass
from fltom.core.seeds import normal_like, stream
from fltom.tasks.samples import Samples


class SwapClasses(RenameClass):
    """Train with two classes labelled as each other."""

    def wrong(self, labels: Tensor, batch: Samples, attacker: Attacker) -> Tensor:
        return super().wrong(labels, batch, attacker).masked_fill(labels == self.target, self.source)


class Pull(Evasion):
    """`evade` with a step of a fixed length."""

    def __init__(self, *, strength: float, direction: Direction = "mean", memory: float = 0.0) -> None:
        super().__init__(direction=direction, memory=memory)
        self.strength = strength

    def craft(self, cohort: Cohort) -> Tensor:
        return cohort.own - self.strength * self.step(cohort)


class Offset(Collusion):
    """Send the honest mean plus a step in a direction that has some order, as `drift`'s has not."""

    def __init__(
        self, *, along: Literal["ones", "model", "sign", "tensor", "answers"], strength: float, noise: float
    ) -> None:
        """The step is along all ones, the parameters, the mean's sign, noise in one tensor, or the last bias alone."""
        super().__init__(noise=noise)
        self.along, self.strength = along, strength

    def agree(self, cohort: Cohort) -> Tensor:
        random, places = stream(cohort.seed, "offset"), list(cohort.server.replica.layout.places().values())
        direction = {"ones": torch.ones_like(cohort.mean), "model": cohort.parameters, "sign": -cohort.mean.sign()}.get(
            self.along
        )
        if direction is None:
            place = places[-1 if self.along == "answers" else int(torch.randint(len(places), (), generator=random))]
            direction = torch.zeros_like(cohort.mean)
            direction[place] = normal_like(direction[place], random)
        return cohort.mean + self.strength * cohort.honest.norm(dim=1).median() * F.normalize(direction, dim=0)


class Reparametrise(Attack):
    """Send weights that give the honest answers, and spoil an average. It is for models that end in linear layers."""

    def __init__(self, *, way: Literal["permute", "rescale", "offset"], size: float) -> None:
        """Permute the last hidden units, scale them by `size`, or add that to every logit."""
        self.way, self.size = way, size

    def craft(self, cohort: Cohort) -> Tensor:
        layout, sent = cohort.server.replica.layout, cohort.parameters + cohort.own
        for row in sent:
            views = layout.views(cohort.broadcast._replace(parameters=row))
            *earlier, weight, bias = (views[name] for name in layout.parameter_names)
            start = max((at for at, tensor in enumerate(earlier) if tensor.ndim > 1), default=0)
            hidden = [tensor for tensor in earlier[start:] if len(tensor) == weight.shape[-1]]
            if self.way == "offset" or len(hidden) < 2:
                bias += self.size
            elif self.way == "rescale":
                torch._foreach_mul_(hidden[-2:], self.size)
                weight /= self.size
            else:
                order = torch.randperm(weight.shape[-1], generator=cohort.generator)
                for tensor in (*hidden, weight.T):
                    tensor.copy_(tensor[order])
        return sent - cohort.parameters
