"""Where fewer than three clients are compared or averaged, no median protects. The broadcast model stands in."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from fltom.belief.definition import LIMIT, is_forged
from fltom.core.intention import Verdict
from fltom.core.rules.geometry import clip_factors
from fltom.filter.aggregation import median_buffers
from fltom.filter.features import Features

FEWEST = 3  # uploads, for a median that no one of them decides
MOST_LOSS = 1 / 3  # of what the model knows; an honest client with a few classes costs up to about a quarter
LEAST_KNOWN = 0.3  # of accuracy above chance, as which any less counts: an untrained model has nothing to lose
MOST_LOGIT = 1e3  # further on, a softmax passes no gradient, so even an untrained model has something to lose
PATIENCE = 3  # rounds in a row with nobody admitted; after them it is the broadcast model that is taken to be wrong
_OVERTURNS = "it would overturn the model's answers, and too few clients take part to confirm that"
_UNLIKE = "it is unlike the only other upload, and two cannot show which of them is at fault"


class Outcomes:
    """What the model would answer after a step by some of the round's uploads."""

    def __init__(self, found: Features, clip: float) -> None:
        self._found, self._clip = found, clip
        self.has_probabilities = found.probes.kind.has_probabilities

    @cached_property
    def _before(self) -> Tensor:
        return self._found.probes.deployed(self._found.batch.broadcast)

    def loss(self, rows: list[int]) -> float:
        """The share of its accuracy above chance that the model expects to lose; infinite if it breaks."""
        batch, lengths = self._found.batch, self._found.lengths[rows]
        updates, buffers, counters = (matrix[rows] for matrix in batch.sent)
        factors = clip_factors(lengths, self._clip * lengths.median()).to(updates) / len(rows)
        try:
            after = self._found.probes.deployed(
                median_buffers(batch.broadcast, buffers, counters).moved(factors @ updates)
            )
        except Exception:
            return torch.inf
        if not self._before.abs().max() < LIMIT:
            return 0.0  # it is broken already
        if not after.abs().max() < LIMIT:
            return torch.inf
        if (after - self._before).abs().max() > self._before.abs().max().clamp_min(MOST_LOGIT):
            return 1.0
        probabilities = self._before.softmax(-1)
        before, now = probabilities.amax(-1).mean(), probabilities.gather(-1, after.argmax(-1, keepdim=True)).mean()
        return float((before - now) / (before - 1 / probabilities.shape[-1]).clamp_min(LEAST_KNOWN))


def unblamed(
    found: Features, outcomes: Outcomes, verdicts: Mapping[int, Verdict], clean: list[int]
) -> dict[int, Verdict]:
    """Of two clients, one that is flagged only beside the other. `clean` are the rows with clean histories."""
    doubted = [row for row in clean if verdicts[row].flagged]
    truthful = [row for row in doubted if not is_forged(found.claims[row], found.verified[row])]
    return {row: Verdict.left_out(_UNLIKE, 0.5) for row in truthful if outcomes.loss([row]) <= MOST_LOSS}


class StepCheck:
    """Holds back a step by one or two clients that would destroy the model."""

    def __init__(self) -> None:
        self._held: list[int] = []  # the latest rounds, for as long as no step has passed
        self._passed = False  # until one has, a model without probabilities may as well be untrained

    def held_back(self, round: int, outcomes: Outcomes, admitted: list[int]) -> dict[int, Verdict]:
        self._held = [it for it in self._held if it < round][-PATIENCE:]
        if not admitted:
            return {}
        if len(admitted) >= FEWEST or (together := outcomes.loss(admitted)) <= MOST_LOSS:
            self._held, self._passed = [], True
            return {}
        alone = {row: outcomes.loss([row]) for row in admitted} if len(admitted) > 1 else {admitted[0]: together}
        kept = [min(alone, key=alone.__getitem__)]
        if alone[kept[0]] > MOST_LOSS:
            doubted = len(self._held) == PATIENCE or not (outcomes.has_probabilities or self._passed)
            outvoted = doubted and alone[kept[0]] < torch.inf
            kept = [] if not outvoted else admitted if together < torch.inf else kept
            self._held.append(round)
        broken = Verdict.rejection("the model gives no finite answer with its weights")
        left = (row for row in admitted if row not in kept)
        return {row: broken if alone[row] == torch.inf else Verdict.left_out(_OVERTURNS) for row in left}

    def state_dict(self) -> dict[str, Any]:
        return {"held_back": list(self._held), "passed": self._passed}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._held, self._passed = list(state.get("held_back", [])), state.get("passed", False)
