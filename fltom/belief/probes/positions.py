"""The probes of models that classify each position of an input: each token, or each pixel."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from fltom.belief.definition import PROBES, STEADY
from fltom.belief.inputs import mapped
from fltom.belief.outputs import checked_output
from fltom.belief.probes.base import Probe, at_least_two, uses_batch_statistics
from fltom.core.seeds import stream

INPUTS = 32  # that the probes lie in
MOST_VALUES = 2**23  # of a model's output at a time, unless one input has more


class PositionProbe(Probe):
    """A probe is one position of one input, drawn by the seed alone, and its answer is the logits there."""

    steady_inputs = INPUTS * STEADY // PROBES
    _chosen: Tensor | None = None

    def classes_last(self, logits: Tensor) -> Tensor:
        """`(inputs, ..., classes)`, from the task's usual shape."""
        return logits.movedim(self.class_axis, -1)

    def draw(self, model: nn.Module, order: Tensor) -> Tensor:
        return order[:INPUTS]

    def _run(self, model: nn.Module, rows: slice) -> Tensor:
        return self.classes_last(self.run(model, mapped(self.inputs, lambda tensor: tensor[rows])))

    def _unpadded(self, model: nn.Module, positions: int) -> Tensor:
        """`(inputs, positions)`: true wherever the proxy's `attention_mask` shows no padding."""
        mask = self.inputs.get("attention_mask") if isinstance(self.inputs, dict) else None
        if mask is not None and hasattr(model, "prompt_encoder") and "decoder_input_ids" not in self.inputs:
            mask = nn.functional.pad(mask, (positions - mask.shape[-1], 0))  # PEFT's virtual tokens come first
        if mask is None or mask.shape != (len(self.rows), positions):
            return torch.ones(len(self.rows), positions)
        return mask.cpu() != 0

    def _plan(self, model: nn.Module) -> Tensor:
        """The flat positions in each input, and how many batches the inputs make."""
        inputs, (_, *self._sides, classes) = len(self.rows), self._run(model, slice(2)).shape
        positions = math.prod(self._sides)
        self._batches = math.ceil(inputs / max(1, MOST_VALUES // (positions * classes)))
        if uses_batch_statistics(model):  # which one input may not give
            self._batches = max(1, min(self._batches, inputs // 2))
        real = self._unpadded(model, positions)
        ranks = torch.rand(inputs, positions, generator=stream(self.seed, "positions"))
        ranks[: self.steady_inputs].uniform_(generator=stream("positions"))
        order = (ranks + real).argsort(descending=True)
        return order.gather(1, torch.arange(math.ceil(PROBES / inputs)) % real.sum(1, keepdim=True).long().clamp_min(1))

    def read(self, model: nn.Module) -> Tensor:
        if self._chosen is None:
            self._chosen = self._plan(model)
        answers = []
        for rows in torch.arange(len(self.rows)).tensor_split(self._batches):
            logits = self._run(model, slice(int(rows[0]), int(rows[-1]) + 1)).flatten(1, -2)
            answers.append(logits[torch.arange(len(rows))[:, None], self._chosen[rows]])
        return torch.cat(answers).flatten(0, 1)[:PROBES]

    def places(self) -> tuple[Tensor, Tensor]:
        assert self._chosen is not None
        coordinates = torch.unravel_index(self._chosen.flatten()[:PROBES], self._sides)
        return self.rows.repeat_interleave(self._chosen.shape[1])[:PROBES], torch.stack(coordinates[::-1], 1).float()


class TokensProbe(PositionProbe):
    """Where the proxy has an `attention_mask`, no probe lies in the padding."""

    class_axis = -1

    @staticmethod
    def tensor(outputs: Any, inputs: int) -> Tensor:
        return at_least_two(checked_output(outputs, inputs, (3,), "logits of shape (inputs, steps, classes)"), 2)


class SegmentationProbe(PositionProbe):
    """For signals, images and volumes."""

    @staticmethod
    def tensor(outputs: Any, inputs: int) -> Tensor:
        expected = "logits of shape (inputs, classes, length), or with two or three sides"
        return at_least_two(checked_output(outputs, inputs, (3, 4, 5), expected), 1)
