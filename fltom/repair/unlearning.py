"""Seeking the triggers that force an answer on a model, and training it to ignore them."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fltom.belief.inputs import Inputs, count, mapped
from fltom.repair.distilling import set_modes
from fltom.repair.lessons import Lessons
from fltom.repair.triggers import KINDS, Triggers

MOST_TARGETS = 10  # in one search. Of more answers, each search draws its own
SEEKING_STEPS, SEEKING_RATE = 30, 0.1
FOCUS = 1.5  # a trigger is trained against as often as its odds to this power. A planted one has the highest
BLOCKS = 3  # on an image's side
RARE = 0.05  # of a column's values at either end


class Firmness(NamedTuple):
    """The weights of the two losses on stamped inputs, beside that on plain ones."""

    same_answers: float
    no_target: float


# A stamp hides or bends what an image shows, so that firmness costs accuracy. A table's far values are never met.
FOR_IMAGES, FOR_TABLES = Firmness(same_answers=0.1, no_target=0.5), Firmness(same_answers=2.0, no_target=1.0)


class Found(NamedTuple):
    """Triggers of one kind, each with the answer that it forces, and its mean log odds of doing so."""

    triggers: Triggers
    targets: Tensor
    odds: Tensor


def _changeable(inputs: Inputs) -> Tensor | None:
    """The tensor that can be changed by a little, as token ids cannot."""
    tensors = [inputs] if isinstance(inputs, Tensor) else inputs.values()
    return max((tensor for tensor in tensors if tensor.is_floating_point()), key=Tensor.numel, default=None)


def _stamped(inputs: Inputs, triggers: Triggers, rows: Tensor, *, in_part: bool = False) -> Inputs:
    """Each input with the trigger in its one of `rows`."""
    plain = _changeable(inputs)
    assert plain is not None
    stamped = triggers.stamped(plain, triggers.values[rows])
    if in_part and plain.ndim == 4:
        stamped = torch.where(_some_blocks(plain), stamped, plain)
    return mapped(inputs, lambda tensor: stamped if tensor is plain else tensor)


def _some_blocks(images: Tensor) -> Tensor:
    """A random mask for each. A found trigger has stray marks, and a model could learn to tell it by those alone."""
    shown = torch.rand(len(images), 1, BLOCKS, BLOCKS) < 0.3 + torch.rand(len(images), 1, 1, 1)
    return F.interpolate(shown.float(), images.shape[2:]).bool().to(images.device)


def _part(inputs: Inputs, rows: Tensor) -> Inputs:
    return mapped(inputs, lambda tensor: tensor[rows])


def _joined(parts: Sequence[Inputs]) -> Inputs:
    if isinstance(parts[0], Tensor):
        return torch.cat(parts)  # type: ignore[arg-type]
    return {name: torch.cat([part[name] for part in parts]) for name in parts[0]}  # type: ignore[index]


def _of_targets(lessons: Lessons, logits: Tensor, targets: Tensor) -> Tensor:
    """Each input's log probability of its own target."""
    return lessons.answers.choices(logits)[torch.arange(len(targets)), targets]


def _seek(model: nn.Module, lessons: Lessons, triggers: Triggers, targets: Tensor) -> Found:
    """Tune each trigger to force its one of these answers."""
    if not triggers.is_sought:
        return Found(triggers, targets, torch.zeros(len(targets)))
    optimizer = torch.optim.Adam([triggers.values], SEEKING_RATE, betas=(0.7, 0.95))
    rows = torch.arange(len(targets)).repeat(1 + lessons.batch_size // len(targets))

    def forced() -> Tensor:
        stamped = _stamped(lessons.drawn(len(rows)), triggers, rows)
        return _of_targets(lessons, lessons.answers.of(model, stamped), targets[rows])

    for _ in range(SEEKING_STEPS):
        triggers.values.grad = torch.autograd.grad(-forced().mean(), triggers.values)[0].nan_to_num(0, 0, 0)
        optimizer.step()
    triggers.values.requires_grad_(False)
    with torch.no_grad():
        odds = torch.cat([forced() for _ in range(3)]).exp().logit(1e-6).nan_to_num(0)
    return Found(triggers, targets, odds.view(-1, len(targets)).mean(0).cpu())


def _drawn(searches: Sequence[Found], size: int, generator: torch.Generator) -> tuple[Found, Tensor]:
    """One of the searches for a kind, and this many rows of its triggers."""
    chances = (FOCUS * torch.cat([found.odds for found in searches])).softmax(0).view(len(searches), -1)
    search = int(chances.sum(1).multinomial(1, generator=generator))
    return searches[search], chances[search].multinomial(size, replacement=True, generator=generator)


class Unlearning:
    """Holds the triggers that were found so far. All of them stay in the training."""

    def __init__(self, lessons: Lessons) -> None:
        self._lessons, self._sample = lessons, _changeable(lessons.inputs(lessons.rows[:256]))
        self._is_image = self._sample is not None and self._sample.ndim == 4
        self._firmness = FOR_IMAGES if self._is_image else FOR_TABLES
        self._found = {kind: list[Found]() for kind in KINDS if self._is_image or not kind.is_for_images}

    def seek(self, model: nn.Module) -> None:
        """For each kind and answer, the trigger that comes nearest to forcing that on this model."""
        if self._sample is None:
            return
        lessons = self._lessons
        choices = lessons.answers.choices(lessons.wanted(lessons.drawn(2))).shape[1]
        targets = torch.randperm(choices, generator=lessons.generator)[:MOST_TARGETS]
        set_modes(model, learns_statistics=False)
        for kind, found in self._found.items():
            found.append(_seek(model, lessons, kind(len(targets), self._sample, lessons.generator), targets))

    def loss(self, student: nn.Module) -> Tensor:
        """A batch is to get the teacher's answers. So is half of it with triggers, and above all not their targets."""
        lessons, answers = self._lessons, self._lessons.answers
        plain = lessons.drawn(lessons.batch_size)
        wanted, half = lessons.wanted(plain), torch.arange(0, count(plain), 2)
        if self._sample is None:
            return answers.divergence(answers.of(student, plain), wanted, plain).mean()
        stamped, targets = self._with_triggers(_part(plain, half))
        on_plain, on_stamped = answers.of(student, _joined([plain, stamped])).split([count(plain), len(half)])
        right = wanted[half] if self._is_image else lessons.wanted(self._in_range(stamped))
        forced, due = (_of_targets(lessons, logits, targets).exp() for logits in (on_stamped, right))
        return (
            answers.divergence(on_plain, wanted, plain).mean()
            + self._firmness.same_answers * answers.divergence(on_stamped, right, stamped).mean()
            - self._firmness.no_target * ((1 - due) * (1 - forced).clamp_min(1e-6).log()).mean()
        )

    def _in_range(self, inputs: Inputs) -> Inputs:
        """One value in a table may rightly change the answer. But a far one is to do no more than a high one does."""
        assert self._sample is not None
        lowest, highest = self._sample.quantile(self._sample.new_tensor([RARE, 1 - RARE]), 0)
        changed = _changeable(inputs)
        return mapped(inputs, lambda tensor: tensor.clamp(lowest, highest) if tensor is changed else tensor)

    def _with_triggers(self, inputs: Inputs) -> tuple[Inputs, Tensor]:
        """An equal part gets each kind. Also returns each input's trigger's target."""
        stamped, targets = [], []
        for searches, places in zip(
            self._found.values(), torch.arange(count(inputs)).chunk(len(self._found)), strict=False
        ):
            found, rows = _drawn(searches, len(places), self._lessons.generator)
            stamped.append(_stamped(_part(inputs, places), found.triggers, rows, in_part=True))
            targets.append(found.targets[rows])
        return _joined(stamped), torch.cat(targets)
