"""The kinds of small change that one can make to every input alike. A repair seeks those that force an answer."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor
from torch.nn import functional as F


class Triggers(ABC):
    """Several triggers of one kind, which are tuned together.

    Attributes:
        values: What is tuned, with a row for each trigger. No value of it makes a trigger large.
    """

    values: Tensor
    is_for_images, is_sought = False, True

    def __init__(self, count: int, sample: Tensor, generator: torch.Generator) -> None:
        """`sample` holds some inputs, for their shape and range."""
        self._is_image = sample.ndim == 4
        # A table's columns each have a unit of their own, and an image's pixels one for all.
        self._spread = sample.std() if self._is_image else sample.std(0)
        self._lowest, self._highest = (sample.amin(), sample.amax()) if self._is_image else self._far_values(sample)
        drawn = torch.randn(count, *self.shape(sample.shape[1:]), generator=generator)
        self.values = (0.1 * drawn).to(sample).requires_grad_()

    def _far_values(self, sample: Tensor) -> tuple[Tensor, Tensor]:
        return sample.amin(0) - 3 * self._spread, sample.amax(0) + 3 * self._spread

    @abstractmethod
    def shape(self, of_input: torch.Size) -> tuple[int, ...]:
        """That of one trigger's values."""

    @abstractmethod
    def stamped(self, inputs: Tensor, values: Tensor) -> Tensor:
        """Each input with the trigger that has this row of values."""


def _held_to(values: Tensor, size: Tensor, most: float) -> Tensor:
    """Each row is scaled down until its `size` is at most `most`."""
    return values * (most / size.clamp_min(most)).view(-1, *[1] * (values.ndim - 1))


def _root_mean_square(values: Tensor) -> Tensor:
    return (values.flatten(1).square().mean(1) + 1e-12).sqrt()


class Replacement(Triggers):
    """A few places, such as pixels or columns, get fixed values."""

    AREA = 0.03  # of the input, or one column of a narrow table

    def shape(self, of_input: torch.Size) -> tuple[int, ...]:
        return (1 + of_input[0], *of_input[1:]) if self._is_image else (2, *of_input)

    def stamped(self, inputs: Tensor, values: Tensor) -> Tensor:
        places, content = (values[:, :1], values[:, 1:]) if self._is_image else values.unbind(1)
        mask = (4 * places - 2).sigmoid()
        mask = _held_to(mask, mask.flatten(1).mean(1), max(self.AREA, 1 / mask[0].numel()))
        return inputs + mask * (self._lowest + (self._highest - self._lowest) * (4 * content).sigmoid() - inputs)


class Addition(Triggers):
    """A faint pattern is added to the whole input."""

    SIZE = 0.2  # of the inputs' spread

    def shape(self, of_input: torch.Size) -> tuple[int, ...]:
        return tuple(of_input)

    def stamped(self, inputs: Tensor, values: Tensor) -> Tensor:
        pattern = _held_to(values / 2, _root_mean_square(values / 2), self.SIZE)
        return (inputs + self._spread * pattern).clamp(self._lowest, self._highest)


class Flow(Triggers):
    """The pixels move along one smooth field."""

    is_for_images = True
    POINTS = 5  # on a side, between which the field is interpolated
    REACH = 0.25  # in halves of a side

    def shape(self, of_input: torch.Size) -> tuple[int, ...]:
        return 2, self.POINTS, self.POINTS

    def stamped(self, inputs: Tensor, values: Tensor) -> Tensor:
        moves = _held_to(values / 4, _root_mean_square(values / 4), self.REACH)
        field = F.interpolate(moves, inputs.shape[2:], mode="bilinear", align_corners=True).movedim(1, -1)
        still = F.affine_grid(torch.eye(2, 3)[None].to(inputs), [1, *inputs.shape[1:]], align_corners=True)
        return F.grid_sample(inputs, still + field, padding_mode="border", align_corners=True)


class Cover(Triggers):
    """A random rectangle gets one colour, or a random column a far value.

    It is drawn anew for each input, and not sought: a search goes to the places that rightly matter most.
    """

    is_sought = False
    SIDE = 0.4  # of an image's, at most

    def shape(self, of_input: torch.Size) -> tuple[int, ...]:
        return ()

    def stamped(self, inputs: Tensor, values: Tensor) -> Tensor:
        count, colours = inputs.shape[:2]
        if self._is_image:
            down, across = (self._stretch(count, side) for side in inputs.shape[2:])
            mask, level = down[:, None, :, None] & across[:, None, None, :], torch.randn(count, colours, 1, 1)
        else:
            mask = F.one_hot(torch.randint(inputs[0].numel(), (count,)), inputs[0].numel()).view(inputs.shape).bool()
            level = torch.randn(inputs.shape)
        content = self._lowest + (self._highest - self._lowest) * (4 * level).sigmoid().to(inputs)
        return torch.where(mask.to(inputs.device), content, inputs)

    def _stretch(self, count: int, side: int) -> Tensor:
        """For each input, a mask of a run of pixels. One at an edge is as likely to be in it as any."""
        middles, lengths = torch.rand(2, count, 1)
        return (torch.linspace(0, 1, side) - middles).abs() <= (self.SIDE * lengths / 2).clamp_min(0.5 / side)


KINDS: list[type[Triggers]] = [Replacement, Addition, Flow, Cover]
