"""Attackers who know the defense: they try their uploads on it, and send the worst that it admits."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fltom.attacks.backdoors import BadNets
from fltom.attacks.base import Attack, Cohort
from fltom.attacks.colluding import Direction, unit_direction
from fltom.core import checks
from fltom.core.intention import Intention
from fltom.core.layout import Layout

WEAKEST, STRONGEST, STEP = 0.02, 8.0, 1.4  # a strength is in lengths of the attacker's own update


def strongest_admitted(cohort: Cohort, craft: Callable[[Tensor], Tensor], tries: int, state: dict[Any, Any]) -> Tensor:
    """`craft(strengths)` with each attacker's greatest strength that got through, or its least if none did.

    Each searches from where it ended the round before: up or down in growing steps, and then by halves.
    """
    known = state.setdefault("strengths", {})
    tried = torch.tensor([known.get(client, 0.5) for client in cohort.own_clients])
    passed, failed = torch.zeros_like(tried), torch.full_like(tried, torch.inf)
    for attempt in range(1, tries + 1):
        admitted = cohort.admits(craft(tried[:, None].to(cohort.own)))
        passed, failed = torch.where(admitted, tried, passed), torch.where(admitted, failed, tried)
        onwards = torch.where(admitted, tried * STEP**attempt, tried / STEP**attempt)
        tried = torch.where((passed > 0) & failed.isfinite(), (passed * failed).sqrt(), onwards).clamp(
            WEAKEST, STRONGEST
        )
    known.update(zip(cohort.own_clients, torch.where(passed > 0, passed, tried).tolist(), strict=True))
    return craft(passed[:, None].to(cohort.own))


class Evasion(Attack):
    """Add to the attacker's own update as long a harmful step as the defense admits."""

    def __init__(self, *, direction: Direction = "mean", memory: float = 0.0, tries: int = 3) -> None:
        """
        Args:
            direction: Step against the honest spread, the honest mean, or its sign.
            memory: The share of the last round's direction that is kept. A steady direction hides in the response.
            tries: How many lengths each attacker tries on the defense in a round.
        """
        self.direction, self.tries = direction, checks.at_least("tries", 1, tries)
        self.memory = checks.fraction("memory", memory)

    def step(self, cohort: Cohort) -> Tensor:
        """Each attacker's, as long as its own update."""
        direction = unit_direction(cohort, self.direction)
        if "direction" in self.state:
            direction = direction.lerp(self.state["direction"].to(direction), self.memory)
        self.state["direction"] = direction
        return cohort.own.norm(dim=1, keepdim=True) * F.normalize(direction, dim=0)

    def craft(self, cohort: Cohort) -> Tensor:
        step = self.step(cohort)
        return strongest_admitted(cohort, lambda strengths: cohort.own - strengths * step, self.tries, self.state)


def first_convolution(model: nn.Module, layout: Layout) -> slice | None:
    """Where the kernels that read grey or colour pixels lie among the flat parameters, if they do."""
    layers = (pair for pair in model.named_modules() if isinstance(pair[1], nn.Conv2d))
    prefix, layer = next(layers, ("", None))
    if layer is None or layer.groups > 1 or layer.in_channels not in (1, 3):
        return None
    return layout.places().get(f"{prefix}.weight".lstrip("."))


class HiddenBackdoor(BadNets):
    """Add to an honest update as much as the defense admits of a step that plants BadNets' trigger unseen.

    The step is trained on the server's own proxy, to leave the answers on clean inputs and the first convolution as
    they are. The sum has the honest update's length.
    """

    intention = Intention.DATA
    poison = Attack.poison

    def __init__(
        self, *, size: int = 5, target: int = 2, steps: int = 10, disguise: float = 10.0, tries: int = 3
    ) -> None:
        """
        Args:
            size: The patch's side in pixels.
            target: The class that the trigger is to give.
            steps: How many steps of 32 inputs the backdoor is trained for in a round.
            disguise: The weight of the squared change in the clean inputs' logits, beside the backdoor's loss.
            tries: How many shares of it each attacker tries on the defense in a round.
        """
        super().__init__(size=size, target=target)
        self.steps, self.tries = checks.at_least("steps", 1, steps), checks.at_least("tries", 1, tries)
        self.disguise = checks.finite("disguise", disguise, lowest=0)

    def craft(self, cohort: Cohort) -> Tensor:
        return strongest_admitted(cohort, self.mixed(cohort), self.tries, self.state)

    def mixed(self, cohort: Cohort) -> Callable[[Tensor], Tensor]:
        """From the step's length, beside an honest update's, to the uploads."""
        lengths, own = cohort.own.norm(dim=1, keepdim=True), F.normalize(cohort.own)
        step = F.normalize(self._planted(cohort), dim=0)
        return lambda strengths: lengths * F.normalize(own + strengths * step)

    @torch.enable_grad()
    def _planted(self, cohort: Cohort) -> Tensor:
        server = cohort.server
        if server.task.has_boxes:
            raise ValueError("hidden-backdoor is for classifiers")
        layout, model = server.replica.layout, server.replica.model.eval()
        free, step = torch.ones_like(cohort.parameters), torch.zeros_like(cohort.parameters).requires_grad_()
        if watched := first_convolution(model, layout):
            free[watched] = 0

        def logits(inputs: Tensor, change: Tensor) -> Tensor:
            found = torch.func.functional_call(model, layout.views(cohort.broadcast.moved(change)), inputs)
            return found - found.mean(1, keepdim=True)

        optimizer = torch.optim.SGD([step], lr=0.01, momentum=0.9)
        for rows in torch.randint(len(server.proxy), (self.steps, 32), generator=cohort.generator):
            clean = server.proxy[rows]
            plain, stamped = logits(torch.cat([clean, self.stamp(clean, None)]), free * step).chunk(2)
            # The target is to gain on the stamped image beside the clean one, which no shift of the prior gives.
            gain = (stamped - plain)[:, self.target].mean()
            loss = self.disguise * F.mse_loss(plain, logits(clean, torch.zeros_like(step))) - gain
            optimizer.zero_grad()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(step, 1.0)
            optimizer.step()
        return step.detach().nan_to_num(0, 0, 0)
