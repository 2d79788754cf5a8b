"""The steps of a repair in their order, and the check of what comes out."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn
from tqdm import trange

from fltom.belief.inspection import Inspection
from fltom.core.layout import Layout, State, frozen_parameters
from fltom.core.replica import copy_of, shareable
from fltom.core.seeds import seeded
from fltom.repair.answers import check_served
from fltom.repair.distilling import descend, restart, set_modes, trainable
from fltom.repair.lessons import Lessons, check_size
from fltom.repair.projecting import project
from fltom.repair.unlearning import Unlearning

FRESH_RATE, TUNING_RATE = 5e-3, 1e-3  # AdamW's highest, for weights that are drawn afresh and for any others
FROM_PRETRAINED = 3  # times fewer steps than from fresh weights


class Phase(NamedTuple):
    """Whether the weights start again; how often triggers are sought; and how many steps follow each search."""

    restarts: bool
    searches: int
    steps: int

    def scaled(self, effort: float) -> "Phase":
        searches = max(1, round(effort * self.searches))
        return Phase(self.restarts, searches, max(1, round(effort * self.searches * self.steps / searches)))


# Each phase learns from the one before. Fresh weights take on less of a backdoor from a model that has unlearned it.
WHOLE = [Phase(restarts=False, searches=2, steps=150), Phase(restarts=True, searches=3, steps=600)]
LIGHT = [Phase(restarts=False, searches=1, steps=150)]


class WorseModelError(ValueError):
    """A repair was given up, since it would have cost too much."""


@dataclass(frozen=True)
class Repaired:
    """What `repair` made. It does not say that the model had a backdoor, or that it has none now.

    Attributes:
        state: The repaired state dict.
        changed: The share of the answers on held-out proxy inputs that changed. For a regression, that of the outputs
            which moved by more than half their spread.
        loss: The accuracy that was lost there, if the model's own probabilities are taken as true; or that on all but
            the commonest answer, if it is more. For a regression, the mean squared change beside the variance.
    """

    state: dict[str, Tensor]
    changed: float
    loss: float

    def __repr__(self) -> str:
        return f"Repaired({self.changed:.1%} of the held-out answers changed, at a loss of about {self.loss:.1%})"


def working_copy(model: nn.Module) -> nn.Module:
    """In float32, with the model's own memory for its frozen parameters."""
    frozen = frozen_parameters(model)
    if any(getattr(layer, "merged", False) is True for layer in model.modules()):
        raise ValueError("the model's adapters are merged into its weights: unmerge them, as loralib's `train()` does")
    copied = copy_of(model, list(shareable(model).values()))
    for layer in copied.modules():
        if isinstance(layer, nn.RNNBase):
            layer.dropout = 0  # it is run in training mode, for cuDNN's sake
        if hasattr(layer, "merge_weights"):
            layer.merge_weights = False  # type: ignore[assignment]  # or loralib merges its adapters in `eval`
    if any(parameter.dtype in (torch.float16, torch.bfloat16) for parameter in copied.parameters()):
        copied = copied.float()
    for name, parameter in copied.named_parameters():
        parameter.requires_grad_(parameter.is_floating_point() and name not in frozen)
    return copied.eval()


class Repairer:
    """Repairs any state of one model. It keeps a copy of the model, and refuses at once what it could not serve."""

    @torch.inference_mode(False)
    def __init__(self, model: nn.Module, found: Inspection, *, start: State | None, seed: int = 0) -> None:
        """See `repair`."""
        self._model, self._found, self._seed = working_copy(model), found, seed
        check_served(self._found, "repair")
        check_size(self._found.proxy)
        self._start = None if start is None else self._own_start(start)

    def _own_start(self, start: State) -> dict[str, Tensor]:
        own, frozen = self._model.state_dict(), frozen_parameters(self._model)
        needed = [name for name, parameter in self._model.named_parameters() if parameter.requires_grad]
        if missing := [name for name in needed if name not in start]:
            raise ValueError(f"start lacks the trainable parameter {missing[0]!r}")
        kept = {name: start[name] for name in own if name in start and name not in frozen}
        if fault := Layout(self._model, kept.keys()).fault(kept):
            raise ValueError(f"start {fault}")
        return {name: tensor.detach().clone() for name, tensor in kept.items()}

    @torch.inference_mode(False)
    @torch.enable_grad()
    def repaired(
        self, state: State, phases: Sequence[Phase], *, effort: float, max_loss: float, progress: bool
    ) -> Repaired:
        """`state` may be a part of the model's. The result has its keys, dtypes and devices."""
        original = self._holding(state)
        frozen, device = frozen_parameters(original), next(original.parameters()).device
        with seeded(self._seed, "repair", device=device), torch.autocast(device.type, enabled=False):
            student = original
            for phase in phases:
                lessons, student = Lessons(student, self._found, self._seed), working_copy(student)
                self._train(student, lessons, phase.scaled(effort), progress)
            changed, loss = Lessons(original, self._found, self._seed).difference(student)
        if not loss <= max_loss:
            raise WorseModelError(self._why_not(changed, loss, max_loss, len(lessons.rows)))
        own = {name: tensor for name, tensor in student.state_dict().items() if name not in frozen}
        new = {name: own.get(name, tensor).detach().to(tensor, copy=True) for name, tensor in state.items()}
        return Repaired(new, changed, loss)

    def check_holds_all(self, state: State) -> None:
        trained = [name for name, parameter in self._model.named_parameters() if parameter.requires_grad]
        if missing := [name for name in trained if name not in state]:
            raise ValueError(
                f"a repair needs the whole trained model, and the global state lacks {missing[0]!r}: freeze that if "
                "nobody trains it. Layers that stay with the clients cannot be repaired on the server"
            )

    def _holding(self, state: State) -> nn.Module:
        """A model with these weights."""
        model = working_copy(self._model)
        shared = shareable(model)
        for name in shared.keys() & state.keys():  # its memory may be the caller's, so it is replaced and not written
            shared[name].data = state[name].detach().to(shared[name], copy=state[name].is_inference())
        model.load_state_dict({name: state[name] for name in state if name not in shared}, strict=False)
        return model

    def _train(self, student: nn.Module, lessons: Lessons, phase: Phase, progress: bool) -> None:
        if phase.restarts:
            restart(student, self._start)
        if phase.restarts and self._start is not None:
            phase = phase._replace(steps=max(1, phase.steps // FROM_PRETRAINED))
        rate = FRESH_RATE if phase.restarts and self._start is None else TUNING_RATE
        steps, unlearning = phase.searches * phase.steps, Unlearning(lessons)
        doing = "Distilling" if phase.restarts else "Unlearning"
        step = descend(trainable(student), rate, steps)
        for number in trange(steps, desc=doing, unit="step", disable=not progress, leave=False):
            if number % phase.steps == 0:
                unlearning.seek(student if number else lessons.teacher)  # a planted trigger is sharpest in the teacher
                if number + phase.steps == steps:
                    project(student, lessons, self._start)
                set_modes(student, learns_statistics=phase.restarts)
            step(unlearning.loss(student))

    def _why_not(self, changed: float, loss: float, max_loss: float, inputs: int) -> str:
        start = "" if self._start else "; or, if it was fine-tuned, its pre-trained weights as `start`"
        return (
            f"the proxy is too small to keep the model's quality: learning from {inputs:,} inputs, the repair would "
            f"change {changed:.0%} of the held-out answers and lose about {loss:.1%}, where {max_loss:.1%} is allowed. "
            f"Give it more inputs, or more `effort`{start}"
        )
