"""What a repaired model learns from: the proxy, and the suspect model's answers to it."""

from functools import cached_property, partial
from itertools import product

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fltom.belief.inputs import Inputs, count, mapped, placed
from fltom.belief.inspection import Inspection
from fltom.core.seeds import stream
from fltom.repair.answers import Answers, Difference, difference

FEWEST = 64  # inputs in the proxy, of which some are held out
HELD_OUT = 1 / 8  # of the proxy, but from 16 to 512 inputs
BATCH = 48
MOST_LOGITS = 2**23  # in a batch, which is smaller for a language model
MOST_SHIFT = 1 / 8  # of an image's side
SHIFT_LOSS = 0.2  # of the teacher's accuracy. A shift that costs it more teaches its mistakes, not what it knows


def check_size(proxy: Inputs) -> None:
    if count(proxy) < FEWEST:
        raise ValueError(f"the proxy is too small for a repair: it has {count(proxy)} inputs, and needs {FEWEST}")


def _is_image(inputs: Tensor) -> bool:
    return inputs.ndim == 4 and inputs.is_floating_point()


def _shifted(images: Tensor, down: int, right: int) -> Tensor:
    """The pixels at the edges fill the gap. Other inputs stay as they are."""
    return F.pad(images, [right, -right, down, -down], mode="replicate") if _is_image(images) else images


class Lessons:
    """The proxy's inputs, but for some that are held out to judge the result.

    Attributes:
        teacher: The model that is repaired, as it was. It is only ever asked about inputs with no trigger.
        rows: Those of the proxy that are learned from.
    """

    def __init__(self, teacher: nn.Module, found: Inspection, seed: int) -> None:
        check_size(found.proxy)
        self.teacher, self._proxy, self.generator = teacher.eval(), found.proxy, stream(seed, "repair")
        order = torch.randperm(count(self._proxy), generator=stream("held out"))
        self._held_out, self.rows = order.tensor_split([min(512, max(16, round(HELD_OUT * len(order))))])
        self.answers = Answers(found, teacher, self.inputs(self.rows[: BATCH if found.width < 1000 else 2]))
        self.batch_size = max(2, min(BATCH, MOST_LOGITS // self.wanted(self.inputs(self.rows[:2]))[0].numel()))

    @cached_property
    def most_shift(self) -> int:
        """The most pixels by which the teacher still recognises an image. It is never under a quarter of the limit."""
        batches = [self.inputs(rows) for rows in self.rows[: 2 * BATCH].split(self.batch_size)]
        tensors = [batches[0]] if isinstance(batches[0], Tensor) else batches[0].values()
        side = min((min(tensor.shape[2:]) for tensor in tensors if _is_image(tensor)), default=0)
        largest, half, quarter = (round(MOST_SHIFT * side / part) for part in (1, 2, 4))
        for pixels in (largest, half):
            if not pixels or self._loss_by_shift(batches, pixels) <= SHIFT_LOSS:
                return pixels
        return quarter

    def _loss_by_shift(self, batches: list[Inputs], pixels: int) -> float:
        """Over the four diagonal shifts."""
        parts = []
        for inputs in batches:
            plain = self.wanted(inputs)
            for down, right in product((-pixels, pixels), repeat=2):
                shifted = mapped(inputs, partial(_shifted, down=down, right=right))
                parts.append(self.answers.differences(plain, self.wanted(shifted), inputs))
        return difference(torch.cat(parts)).loss

    def inputs(self, rows: Tensor) -> Inputs:
        return placed(self._proxy, rows, self.teacher)

    def drawn(self, size: int) -> Inputs:
        """Random inputs. Images are shifted and mirrored, and texts mixed, which makes the most of a small proxy."""
        inputs = self.inputs(self.rows[torch.randint(len(self.rows), (size,), generator=self.generator)])
        if isinstance(inputs, Tensor) and inputs.ndim == 2 and not inputs.is_floating_point():
            return self._mixed(inputs)
        return mapped(inputs, self._moved)

    def _mixed(self, tokens: Tensor) -> Tensor:
        """Each text takes some tokens from the next: from none of them to half."""
        share = torch.rand(len(tokens), 1, generator=self.generator) / 2
        taken = torch.rand(tokens.shape, generator=self.generator) < share
        return torch.where(taken.to(tokens.device), tokens.roll(1, 0), tokens)

    def _moved(self, inputs: Tensor) -> Tensor:
        if not _is_image(inputs):
            return inputs
        down, right = self.most_shift - torch.randint(2 * self.most_shift + 1, (2,), generator=self.generator)
        kept, mirrored = _shifted(inputs, int(down), int(right)).tensor_split(2)
        return torch.cat([kept, mirrored.flip(-1)])

    @torch.no_grad()
    def wanted(self, inputs: Inputs) -> Tensor:
        return self.answers.of(self.teacher, inputs)

    @torch.no_grad()
    def difference(self, student: nn.Module) -> Difference:
        """From the teacher, on the held-out inputs. A student that gives no finite answer has lost everything."""
        parts = []
        for inputs in map(self.inputs, self._held_out.split(self.batch_size)):
            given = self.answers.of(student.eval(), inputs)
            if not given.isfinite().all():
                return Difference(1.0, 1.0)
            parts.append(self.answers.differences(self.wanted(inputs), given, inputs))
        return difference(torch.cat(parts))
