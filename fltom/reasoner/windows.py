"""Consecutive rounds of one cohort, with the truth: what the reasoner is trained and scored on."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from fltom.reasoner.inputs import ReasonerInputs, reasoner_inputs
from fltom.reasoner.network import HISTORY


class Windows(NamedTuple):
    """One or more windows as one graph.

    Attributes:
        recent: Each node's history, as `Reasoner.classify` takes it.
        truth: Each node's position among the five intentions.
        weights: Each node's weight in the loss.
    """

    inputs: ReasonerInputs
    recent: Tensor
    truth: Tensor
    weights: Tensor

    def labels(self, classes: int) -> Tensor:
        return self.truth.clamp_max(classes - 1)

    @staticmethod
    def join(parts: Sequence["Windows"], weight: float) -> "Windows":
        recent, nodes = [], 0
        for part in parts:
            recent.append(torch.where(part.recent < 0, -1, part.recent + nodes))
            nodes += len(part.truth)
        return Windows(
            ReasonerInputs.join([part.inputs for part in parts]),
            torch.cat(recent),
            torch.cat([part.truth for part in parts]),
            weight * torch.cat([part.weights for part in parts]),
        )


def cut(verified: Tensor, claims: Tensor, global_beliefs: Tensor, features: Tensor, truth: Tensor) -> Windows:
    """A window from `(rounds, clients, ...)` tensors."""
    nodes = truth.numel()
    recent = (torch.arange(nodes)[:, None] - truth.shape[1] * torch.arange(HISTORY)).clamp_min(-1)
    # A fixed weight, and no mean over the batch, gives the same gradient however the windows are dealt out.
    weights = torch.full((nodes,), 1 / 200)
    return Windows(reasoner_inputs(verified, claims, global_beliefs, features), recent, truth.flatten(), weights)
