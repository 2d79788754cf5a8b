"""A model's answers in one form for every task, and how far two models' answers differ."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fltom.belief.inputs import Inputs, count, outputs_of
from fltom.belief.inspection import Inspection
from fltom.belief.probes import DetectionProbe, MultiLabelProbe, RegressionProbe

TEMPERATURE = 3.0  # of distilling. A softer answer says more of each input, and the proxy has few


class Difference(NamedTuple):
    """See `Repaired`."""

    changed: float
    loss: float


def check_served(found: Inspection, what: str) -> None:
    if found.kind is DetectionProbe:
        raise ValueError(f"{what} serves every task but detection, and the model is a detector")


class Answers:
    """Reads a model's output as logits of shape `(inputs, positions, classes)`.

    A classifier has one position. A label or a quantity is a position with two classes, low and high.
    """

    def __init__(self, found: Inspection, model: nn.Module, sample: Inputs) -> None:
        """A regression's outputs are standardised by what `model` gives for the `sample`."""
        self._kind, self._reader = found.kind, found.reader
        self._is_regression = found.kind is RegressionProbe
        self._has_two_sides = found.kind in (RegressionProbe, MultiLabelProbe)
        with torch.no_grad():
            outputs = self._outputs(model, sample)
        if not outputs.isfinite().all():
            raise ValueError("the model's outputs on the proxy are not finite, so there is nothing to keep of it")
        self._scale = torch.std_mean(outputs, 0) if self._is_regression else None

    def _outputs(self, model: nn.Module, inputs: Inputs) -> Tensor:
        return self._kind.tensor(self._reader(outputs_of(model, inputs)), count(inputs)).float()

    def of(self, model: nn.Module, inputs: Inputs) -> Tensor:
        outputs = self._outputs(model, inputs)
        if self._scale:
            spread, mean = self._scale
            outputs = (outputs - mean) / spread.clamp_min(1e-12)
        if self._has_two_sides:
            return torch.stack([-outputs / 2, outputs / 2], -1)
        logits = outputs.movedim(self._kind.class_axis, -1)
        return logits.reshape(len(logits), -1, logits.shape[-1])

    def divergence(self, logits: Tensor, wanted: Tensor, inputs: Inputs) -> Tensor:
        """For each input, the loss of giving `logits` in the place of `wanted`."""
        if self._is_regression:
            return _mean_over_positions((logits - wanted).square().sum(-1), inputs)
        own, target = ((values / TEMPERATURE).log_softmax(-1) for values in (logits, wanted))
        by_class = F.kl_div(own, target, reduction="none", log_target=True)
        return TEMPERATURE**2 * _mean_over_positions(by_class.sum(-1), inputs)

    def choices(self, logits: Tensor) -> Tensor:
        """`(inputs, choices)`: the log probability of each answer that a backdoor could force."""
        log_probabilities = logits.log_softmax(-1)
        return log_probabilities.flatten(1) if self._has_two_sides else log_probabilities.mean(1)

    def given(self, choices: Tensor, usual: Tensor) -> Tensor:
        """Each input's answer among its `choices`. Of labels or quantities, the one most above its `usual` value."""
        return (choices.exp() - usual.exp().mean(0) if self._has_two_sides else choices).argmax(1)

    def differences(self, before: Tensor, after: Tensor, inputs: Inputs) -> Tensor:
        """A row for each position but the padding: the earlier answer, whether it changed, and what that lost."""
        if self._is_regression:
            moves = (after - before).abs().sum(-1)
            answer, changed, lost = torch.zeros_like(moves), moves > 0.5, moves.square()
        else:
            probabilities, answer, new = before.softmax(-1), before.argmax(-1), after.argmax(-1, keepdim=True)
            changed = new[..., 0] != answer
            lost = probabilities.amax(-1) - probabilities.gather(-1, new)[..., 0]
        return torch.stack([answer.float(), changed.float(), lost], -1)[_unpadded(lost, inputs)]


def difference(rows: Tensor) -> Difference:
    """From `Answers.differences`. The loss is that on the rarer answers if it is more, since they are often the point.

    >>> difference(torch.tensor([[0.0, 0, 0], [0, 0, 0], [0, 0, 0], [1, 1, 0.5]]))
    Difference(changed=0.25, loss=0.5)
    """
    answers, changed, lost = rows.cpu().T
    on_rarer = lost[answers != answers.mode().values].mean().nan_to_num(0)
    return Difference(float(changed.mean()), float(max(lost.mean(), on_rarer)))


def _unpadded(values: Tensor, inputs: Inputs) -> Tensor:
    """Marks the positions that no `attention_mask` shows to be padding."""
    mask = inputs.get("attention_mask") if isinstance(inputs, dict) else None
    return torch.ones_like(values, dtype=torch.bool) if mask is None or mask.shape != values.shape else mask != 0


def _mean_over_positions(values: Tensor, inputs: Inputs) -> Tensor:
    real = _unpadded(values, inputs)
    return (values * real).sum(1) / real.sum(1).clamp_min(1)
