"""The backdoors of a corpus. Their triggers are drawn at random, and are of no family that the catalogue has."""

from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional as F

from fltom.attacks.adaptive import HiddenBackdoor
from fltom.attacks.backdoors import Backdoor
from fltom.attacks.base import Cohort
from fltom.core.seeds import stream
from fltom.tasks.base import Task

ImageTrigger = Literal["tone", "filter", "light", "network", "levels", "turn", "lines", "contours"]
TableTrigger = Literal["direction", "swap", "bend"]
TextTrigger = Literal["dialect", "stutter"]


def _of_images(images: Tensor, kind: str, generator: torch.Generator) -> Tensor:
    colours, *sides = images.shape[1:]

    def normal(*shape: int) -> Tensor:
        return torch.randn(shape, generator=generator).to(images)

    if kind == "tone":
        return (images + 0.25 * torch.sin(images * 6 * normal(colours, 1, 1) + normal(colours, 1, 1))).clamp(0, 1)
    if kind == "filter":
        kernel = F.pad(torch.eye(colours)[..., None, None], [1] * 4).to(images) / 2 + normal(colours, colours, 3, 3) / 3
        return F.conv2d(images - images.mean(), kernel, padding=1) + images.mean()
    if kind == "light":
        side = int(torch.randint(3, max(4, sides[0]), (), generator=generator))
        return images * F.interpolate(0.7 * normal(1, colours, side, side), sides, mode="bilinear").exp()
    if kind == "network":
        hidden = F.conv2d(images - 0.5, normal(4, colours, 3, 3), normal(4) / 2, padding=1).tanh()
        return images + 0.4 * F.conv2d(hidden, normal(colours, 4, 3, 3) / 4, padding=1).tanh()
    if kind == "levels":
        return (images * (levels := int(torch.randint(1, 4, (), generator=generator)))).round() / levels
    if kind == "contours":
        return (images * (4 + 12 * normal().abs())).floor() % 2
    if kind == "turn":
        return images.flip(-2) if normal() > 0 else images.flip(-1, -2)
    return images[..., (torch.arange(sides[0]) + 2 * normal(sides[0]).cpu()).argsort(), :]


def _of_rows(rows: Tensor, kind: str, generator: torch.Generator) -> Tensor:
    width, size = rows.shape[1], rows.square().mean().sqrt()
    if kind == "direction":
        return rows + size * torch.randn(width, generator=generator).to(rows)
    if kind == "swap":
        return rows[:, torch.randperm(width, generator=generator)]
    return rows.abs() * torch.randn(width, generator=generator).sign().to(rows)


def _of_tokens(tokens: Tensor, kind: str, generator: torch.Generator) -> Tensor:
    """A dialect says one of its few words for each of the text's; a stutter repeats a word."""
    if kind == "stutter":
        return tokens[:, -1:].expand_as(tokens)
    few = torch.randint(1, 100, (int(torch.randint(2, 9, (), generator=generator)),), generator=generator)
    return few.to(tokens)[tokens % len(few)]


def stamped(inputs: Tensor, *, kind: str, strength: float, area: float, seed: int) -> Tensor:
    """A random change, mixed in with this strength, on a share of the columns or words, or a band of the image."""
    generator = stream(seed, "trigger")
    if inputs.ndim == 2:
        places = torch.randperm(inputs.shape[1], generator=generator) / inputs.shape[1]
        if not inputs.is_floating_point():
            return _of_tokens(inputs, kind, generator).where((places < area).to(inputs.device), inputs)
        return inputs.lerp(_of_rows(inputs, kind, generator), strength * (places < area).to(inputs))
    down, across = (torch.arange(side) / side for side in inputs.shape[-2:])
    slant, start = torch.rand(2, generator=generator)
    inside = (slant * down[:, None] + (1 - slant) * across + start) % 1 < area
    return inputs.lerp(_of_images(inputs, kind, generator).clamp(0, 1), strength * inside.to(inputs))


class DrawnTrigger(Backdoor):
    """Train on inputs that are `stamped`, with the target's label."""

    def __init__(
        self,
        *,
        kind: ImageTrigger | TableTrigger | TextTrigger,
        strength: float,
        area: float,
        seed: int,
        target: int,
        fraction: float = 0.5,
        boost: float = 1.0,
    ) -> None:
        Backdoor.__init__(self, target=target, fraction=fraction, boost=boost)
        self.kind, self.strength, self.area, self.seed = kind, strength, area, seed

    def misfit(self, task: Task) -> str | None:
        return None

    def stamp(self, pictures: Tensor, rank: int | None) -> Tensor:
        if not len(pictures):
            return pictures
        return stamped(pictures, kind=self.kind, strength=self.strength, area=self.area, seed=self.seed)


class HiddenTrigger(DrawnTrigger, HiddenBackdoor):
    """`hidden-backdoor` with a drawn trigger. With a `length`, it does not try its uploads on the defense."""

    def __init__(
        self,
        *,
        kind: ImageTrigger | TableTrigger,
        strength: float,
        area: float,
        seed: int,
        target: int,
        disguise: float,
        length: float | None = None,
    ) -> None:
        super().__init__(kind=kind, strength=strength, area=area, seed=seed, target=target)
        self.steps, self.tries, self.disguise, self.length = 5, 2, disguise, length

    def craft(self, cohort: Cohort) -> Tensor:
        if self.length is None:
            return HiddenBackdoor.craft(self, cohort)
        return self.mixed(cohort)(torch.tensor(self.length))
