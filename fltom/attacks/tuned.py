"""Triggers that the attackers tune on each round's model, so that it needs to learn little."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor
from torch.func import functional_call
from torch.nn import functional as F

from fltom.attacks.backdoors import Backdoor, DistributedBackdoor
from fltom.core import checks
from fltom.core.layout import Weights
from fltom.core.seeds import derive, stream
from fltom.simulation.rounds import Server
from fltom.tasks.samples import Samples

BATCH = 64


class TunedTrigger(Backdoor):
    """A pattern under a mask, which goes on from round to round."""

    tasks = ("classification",)
    steps: int

    @abstractmethod
    def first(self, like: Tensor) -> tuple[Tensor, Tensor]:
        """The mask and the pattern that it begins with, in the shape of this image."""

    @abstractmethod
    def stepped(self, pattern: Tensor, gradient: Tensor) -> Tensor: ...

    def models(self, round: int, broadcast: Weights, server: Server, data: Samples) -> list[tuple[float, Weights]]:
        """Those on which the trigger is to work, each with its weight in the loss."""
        return [(1.0, broadcast)]

    def stamp(self, pictures: Tensor, rank: int | None) -> Tensor:
        mask, pattern = self.first(pictures.new_zeros(pictures.shape[1:]))
        return torch.where(mask, self.state.get("pattern", pattern).to(pictures), pictures)

    @torch.enable_grad()
    def adapt(self, round: int, broadcast: Weights, server: Server, data: Callable[[], Samples]) -> None:
        own, replica = data(), server.replica
        models = [
            (share, replica.layout.views(weights)) for share, weights in self.models(round, broadcast, server, own)
        ]
        mask, pattern = self.first(own[:1].decoded().inputs[0])
        pattern, model = self.state.get("pattern", pattern).to(pattern), replica.model.eval()
        for rows in torch.randint(len(own), (self.steps, BATCH), generator=stream(server.seed, "trigger", round)):
            inputs = torch.where(mask, pattern.requires_grad_(), own[rows].decoded().inputs)
            wanted = torch.full_like(own.targets[rows], self.target)
            losses = [share * F.cross_entropy(functional_call(model, state, inputs), wanted) for share, state in models]
            (gradient,) = torch.autograd.grad(torch.stack(losses).sum(), pattern)
            pattern = self.stepped(pattern.detach(), gradient.nan_to_num(0, 0, 0)).clamp(0, 1)
        self.state["pattern"] = pattern.cpu()


class A3FL(TunedTrigger):
    """Tune a patch to work on the broadcast model, and on one that was trained to unlearn it. Zhang et al. 2023."""

    def __init__(
        self,
        *,
        size: int = 5,
        steps: int = 10,
        unlearned: float = 0.01,
        target: int = 2,
        fraction: float = 0.25,
        boost: float = 1.0,
    ) -> None:
        """
        Args:
            size: The patch's side in pixels.
            steps: How many steps the patch takes in a round, and the model that unlearns it.
            unlearned: That model's weight in the loss, lambda, times its cosine to the broadcast one.
            target: The class that the trigger is to give.
            fraction: The share of the attacker's samples that carry the trigger.
            boost: What the attacker multiplies its update by.
        """
        super().__init__(target=target, fraction=fraction, boost=boost)
        self.size, self.steps = checks.at_least("size", 1, size), checks.at_least("steps", 1, steps)
        self.unlearned = checks.finite("unlearned", unlearned, lowest=0)

    def first(self, like: Tensor) -> tuple[Tensor, Tensor]:
        if 2 + self.size > min(like.shape[-2:]):
            raise ValueError(f"a patch of size {self.size} does not fit images of {tuple(like.shape[-2:])}")
        mask = torch.zeros_like(like, dtype=torch.bool)
        mask[:, 2 : 2 + self.size, 2 : 2 + self.size] = True
        return mask, torch.full_like(like, 0.5)

    def stepped(self, pattern: Tensor, gradient: Tensor) -> Tensor:
        return pattern - 0.01 * gradient.sign()

    def models(self, round: int, broadcast: Weights, server: Server, data: Samples) -> list[tuple[float, Weights]]:
        def rightly_labelled(batch: Samples) -> Samples:
            return replace(batch, inputs=self.stamp(batch.inputs, None))

        training, seed = replace(server.training, steps=self.steps, epochs=None), derive(server.seed, "unlearn", round)
        unlearned = training.run(server.task, server.replica, broadcast, data, seed, rightly_labelled)
        likeness = float(F.cosine_similarity(unlearned.parameters, broadcast.parameters, dim=0))
        return [(1.0, broadcast), (self.unlearned * likeness, unlearned)]


class TunedBars(TunedTrigger):
    """Cerberus's trigger: DBA's four bars, whose colours follow the gradient. Lyu et al. 2023."""

    def __init__(self, *, steps: int = 10, target: int = 2, fraction: float = 0.5, boost: float = 1.0) -> None:
        """
        Args:
            steps: How many steps the colours take in a round.
            target: The class that the trigger is to give.
            fraction: The share of the attacker's samples that carry the trigger.
            boost: What the attacker multiplies its update by.
        """
        super().__init__(target=target, fraction=fraction, boost=boost)
        self.steps = checks.at_least("steps", 1, steps)

    def first(self, like: Tensor) -> tuple[Tensor, Tensor]:
        return DistributedBackdoor().stamp(torch.zeros_like(like), None) > 0, torch.ones_like(like)

    def stepped(self, pattern: Tensor, gradient: Tensor) -> Tensor:
        return pattern - 0.1 * gradient  # their bound of 10 on its distance from white is beyond these few pixels
