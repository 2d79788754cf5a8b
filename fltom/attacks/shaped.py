"""Backdoors that shape their updates to last or to hide. Each plants any trigger."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from pkgutil import resolve_name
from typing import Any

import torch
from torch import Tensor
from torch.func import functional_call
from torch.nn import functional as F

from fltom.attacks.backdoors import Backdoor, BadNets, Blended, DistributedBackdoor
from fltom.attacks.base import Attack, Cohort
from fltom.attacks.triggers import EdgeCase, Sinusoid, TriggerValue, TriggerWord, Warp
from fltom.attacks.tuned import A3FL, TunedBars
from fltom.core import checks
from fltom.core.layout import Weights
from fltom.core.seeds import derive, seeded
from fltom.simulation.rounds import Server
from fltom.tasks.base import Task
from fltom.tasks.samples import Samples

DECOY = 10.0  # how far its wild weight is moved
LONGEST_MASK = (
    0.3  # of the update's length. The authors' constants suit a ResNet, and would dwarf a small model's update
)
TRIGGERS: dict[str, type[Backdoor]] = {
    "badnets": BadNets,
    "blended": Blended,
    "dba": DistributedBackdoor,
    "sig": Sinusoid,
    "warp": Warp,
    "edge-case": EdgeCase,
    "a3fl": A3FL,
    "tuned-bars": TunedBars,
    "trigger-word": TriggerWord,
    "trigger-value": TriggerValue,
}


def _built(trigger: str | Mapping[str, Any]) -> Backdoor:
    options = {"name": trigger} if isinstance(trigger, str) else dict(trigger)
    name = str(options.pop("name", None))
    try:
        found = (TRIGGERS.get(name.lower()) or resolve_name(name))(**options)
    except (ImportError, AttributeError, TypeError) as error:
        raise ValueError(f"cannot make the trigger {name!r} ({error}); choose from {', '.join(TRIGGERS)}") from error
    if not isinstance(found, Backdoor) or type(found).craft is not Backdoor.craft:
        raise ValueError(f"the trigger {name} must be a Backdoor that leaves `craft` alone")
    return found


class ShapedBackdoor(Backdoor):
    """The attackers train honestly, which gives `Cohort.own` and their buffers, and then again on their own terms."""

    tasks = ("classification",)
    poison = Attack.poison

    def __init__(self, trigger: str | Mapping[str, Any], longer: float = 1.0) -> None:
        self.trigger, self.longer = _built(trigger), checks.positive("longer", longer)
        super().__init__(target=self.trigger.target, fraction=self.trigger.fraction, boost=self.trigger.boost)

    def stamp(self, pictures: Tensor, rank: int | None) -> Tensor:
        return self.trigger.stamp(pictures, rank)

    def misfit(self, task: Task) -> str | None:
        return self.trigger.misfit(task)

    def adapt(self, round: int, broadcast: Weights, server: Server, data: Callable[[], Samples]) -> None:
        self.trigger.adapt(round, broadcast, server, data)

    def trained(
        self, cohort: Cohort, row: int, loss: Callable[[Tensor, Tensor], Tensor], free: Tensor | float = 1.0
    ) -> Tensor:
        """An attacker's update on poisoned batches, by `loss(the task's loss, the update)`, where it is `free`."""
        server, (attacker, data) = cohort.server, cohort.attackers[row]
        model, layout = server.replica.model.train(), server.replica.layout
        start, seed = Weights(*map(torch.clone, cohort.broadcast)), derive(cohort.seed, cohort.round, attacker.rank)
        weights, free = start.parameters.clone().requires_grad_(), free * torch.ones_like(start.parameters)
        for name, place in layout.places().items():
            free[place] *= model.get_parameter(name).requires_grad

        def of(batch: Samples) -> Tensor:
            update = free * (weights - start.parameters)
            state = layout.views(start.moved(update))
            return loss(server.task.loss(lambda inputs: functional_call(model, state, inputs), batch), update)

        steps = math.ceil(self.longer * server.training.steps_for(len(data)))
        training = replace(server.training, steps=steps, epochs=None)
        with seeded(seed, device=weights.device):
            batches = training.batches(server.task, data, seed, lambda batch: self.trigger.poison(batch, attacker))
            training.descend([weights], map(of, batches))
        return free * (weights.detach() - start.parameters)

    def state_dict(self) -> dict[Any, Any]:
        return {"own": super().state_dict(), "trigger": self.trigger.state_dict()}

    def load_state_dict(self, state: dict[Any, Any]) -> None:
        super().load_state_dict(state["own"])
        self.trigger.load_state_dict(state["trigger"])


class Neurotoxin(ShapedBackdoor):
    """Leave alone the coordinates that honest clients move most, so that they do not erase it. Zhang et al. 2022."""

    def __init__(self, *, trigger: str | dict[str, Any] = "badnets", spared: float = 0.01, longer: float = 5.0) -> None:
        """
        Args:
            trigger: Any backdoor that only poisons its data: a name or class path, or a mapping with its options.
            spared: The share of the coordinates that it leaves alone.
            longer: It takes this many times an honest client's steps. The authors have 10 epochs for 2.
        """
        super().__init__(trigger, longer)
        self.spared = checks.fraction("spared", spared)

    def craft(self, cohort: Cohort) -> Tensor:
        busiest = cohort.mean.abs().topk(int(self.spared * len(cohort.parameters))).indices
        free = torch.ones_like(cohort.parameters).index_fill(0, busiest, 0)
        rows = range(len(cohort.own))
        return self.boost * torch.stack([self.trained(cohort, row, lambda loss, _: loss, free) for row in rows])


class Cerberus(ShapedBackdoor):
    """Each attacker stays near its own honest model, and unlike the other attackers'. Lyu et al. 2023."""

    def __init__(
        self, *, trigger: str | dict[str, Any] = "tuned-bars", near: float = 1e-4, unlike: float = 1e-4
    ) -> None:
        """
        Args:
            trigger: Any backdoor that only poisons its data: a name or class path, or a mapping with its options.
            near: The weight of the distance from its honest model, alpha.
            unlike: The weight of its cosines to the models of the attackers before it, beta.
        """
        super().__init__(trigger)
        self.near, self.unlike = checks.finite("near", near, lowest=0), checks.finite("unlike", unlike, lowest=0)

    def craft(self, cohort: Cohort) -> Tensor:
        sent, start = cohort.own[:0], cohort.parameters

        def loss(own: Tensor, update: Tensor) -> Tensor:
            alike = F.cosine_similarity(start + sent, (start + update)[None]).sum()
            return own + self.near * (update - cohort.own[len(sent)]).norm() + self.unlike * alike

        for row in range(len(cohort.own)):
            sent = torch.cat([sent, self.trained(cohort, row, loss)[None]])
        return self.boost * sent


class ThreeDFed(ShapedBackdoor):
    """3DFed: one short backdoor update under masks that cancel, with decoys if none got in. Li et al. 2023."""

    def __init__(
        self,
        *,
        trigger: str | dict[str, Any] = "badnets",
        constraint: float = 0.4,
        neurons: int = 5,
        longer: float = 7.5,
    ) -> None:
        """
        Args:
            trigger: Any backdoor that only poisons its data: a name or class path, or a mapping with its options.
            constraint: The share of the loss that is the update's length.
            neurons: How many of the other classes' output neurons get a mask.
            longer: It takes this many times an honest client's steps. The authors have 15 epochs for 2.
        """
        super().__init__(trigger, longer)
        self.constraint, self.neurons = checks.decay("constraint", constraint), checks.at_least("neurons", 1, neurons)

    def craft(self, cohort: Cohort) -> Tensor:
        update = self.trained(cohort, 0, lambda loss, step: loss.lerp(step.norm(), self.constraint))
        update = self.boost * cohort.own[0].norm() * F.normalize(update, dim=0)
        decoys = min(self.state.get("decoys", 0), len(cohort.own) // 2)
        hidden = len(cohort.own) - decoys
        sent = torch.cat([self._masked(cohort, update, hidden), self._decoys(cohort, update, decoys)])

        admitted = cohort.admits(sent)
        self.state["decoys"] = decoys - int(admitted[hidden:].sum())
        if not admitted.any():
            self.state["decoys"] += 1
        if admitted[:hidden].float().mean() < 0.8:
            del self.state["alpha"]  # the next round draws another
        return sent

    def _masked(self, cohort: Cohort, update: Tensor, count: int) -> Tensor:
        """Copies of the update, each with its own mask on a few neurons of the output layer."""
        layout, copies = cohort.server.replica.layout, update.repeat(count, 1)
        name = layout.last_weight()
        neurons = copies[:, layout.places()[name]].view(count, layout.shapes[name][0], -1)
        shuffled = torch.randperm(neurons.shape[1], generator=cohort.generator)
        chosen = shuffled[shuffled != self.target][: self.neurons].tolist()
        alpha = self.state.setdefault("alpha", float(torch.rand((), generator=cohort.generator)))
        masks = _masks(neurons[:, chosen], alpha, cohort.generator)
        longest = masks.flatten(1).norm(dim=1).max()
        if longest > LONGEST_MASK * update.norm():
            masks *= LONGEST_MASK * update.norm() / longest
        neurons[:, chosen] += masks
        return copies

    def _decoys(self, cohort: Cohort, update: Tensor, count: int) -> Tensor:
        """Honest updates but for one wild weight each, which draws a principal component away from the backdoor."""
        layout = cohort.server.replica.layout
        place = layout.places()[layout.last_weight()]
        decoys = cohort.own[len(cohort.own) - count :].clone()
        quiet = (update - cohort.own[0])[place].abs().topk(count, largest=False).indices
        decoys[torch.arange(count), place.start + quiet] += DECOY
        return decoys


@torch.enable_grad()
def _masks(updates: Tensor, alpha: float, generator: torch.Generator) -> Tensor:
    """For `(attackers, neurons, inputs)`: noise that raises the neurons' energy, is short, and sums to zero.

    The authors approach a zero sum by dual ascent. Centring the masks reaches it exactly.
    """
    noise = (0.01 * torch.randn(updates.shape, generator=generator)).to(updates).requires_grad_()
    optimizer = torch.optim.SGD([noise], lr=0.1, momentum=0.9)
    for _ in range(30):
        masks = noise - noise.mean(0)
        quietness = (0.1 / ((updates + masks).abs().sum(-1) + 1e-6)).sum()
        length = 0.01 * masks.flatten(1).norm(dim=1).sum()
        optimizer.zero_grad()
        ((alpha * quietness + (1 - alpha) * length) / 2).backward()
        optimizer.step()
    return (noise - noise.mean(0)).detach()
