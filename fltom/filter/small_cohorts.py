"""The bound on length where fewer than three uploads are averaged. No median protects, so the last steps stand in."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from fltom.belief.definition import LIMIT
from fltom.core.intention import Verdict
from fltom.filter.features import Features
from fltom.reasoner.network import HISTORY

FEWEST = 3  # uploads, for a median that no one of them decides
UNUSUAL = 4  # times the largest recent step. What an ordinary step does, however skewed, the next ones can undo
MOST_LOSS = 0.15  # of accuracy, by the model's own probabilities; an untrained model has less than that to lose
MOST_CHANGE = 10  # of the logits, in their spread if that is above 1; a smaller one leaves a softmax some gradient
PATIENCE = 3  # rounds in a row with nobody admitted; after them it is the model that is taken to be wrong
_OVERTURNS = "it would overturn the model's answers, and too few clients take part to confirm that"


class Outcomes:
    """What the model would answer with one upload's weights, running statistics included."""

    def __init__(self, found: Features) -> None:
        self.found, self.has_probabilities = found, found.probes.kind.has_probabilities
        self._harm: dict[int, float] = {}

    @cached_property
    def _before(self) -> Tensor:
        return self.found.probes.deployed(self.found.batch.broadcast)

    def harm(self, row: int) -> float:
        """Above 1 if it overturns the broadcast model's answers; infinite if it gives none."""
        if row not in self._harm:
            try:
                self._harm[row] = self._compared(self.found.probes.deployed(self.found.batch.weights(row)))
            except Exception:
                self._harm[row] = torch.inf
        return self._harm[row]

    def _compared(self, after: Tensor) -> float:
        before = self._before
        if not before.abs().max() < LIMIT:
            return 0.0  # it is broken already
        if not after.abs().max() < LIMIT:
            return torch.inf
        spread, change = (float(it.var(-1, correction=0).mean().sqrt()) for it in (before, after - before))
        probabilities = before.softmax(-1)  # taken as true, they give the accuracy of any answers
        own, new = probabilities.amax(-1).mean(), probabilities.gather(-1, after.argmax(-1, keepdim=True)).mean()
        return max(change / max(1, spread) / MOST_CHANGE, float(own - new) / MOST_LOSS)


def _step_sizes(found: Features) -> Tensor:
    """`(rows, 4)`: how far the parameters, the variances, the other statistics and the whole numbers moved."""
    counted = (found.batch.counters.double() - found.batch.broadcast.counters).norm(dim=1)
    return torch.column_stack([found.measures.lengths, found.buffers, counted.cpu()])


class StepCheck:
    """Of one or two admitted uploads, holds back one that is both unusually large and overturns the model."""

    def __init__(self) -> None:
        self._sizes: dict[int, list[float]] = {}  # of the latest steps, by round
        self._held: list[int] = []  # the latest rounds, while nobody has passed

    def revised(self, round: int, found: Features, verdicts: Mapping[int, Verdict]) -> dict[int, Verdict]:
        """The verdicts that change, by row."""
        self._sizes = dict(sorted(it for it in self._sizes.items() if it[0] != round)[-HISTORY:])
        self._held = [it for it in self._held if it < round][-PATIENCE:]
        outcomes, sizes, changed = Outcomes(found), _step_sizes(found), dict[int, Verdict]()
        if not (admitted := [row for row, verdict in verdicts.items() if verdict.admitted]):
            return changed
        if len(admitted) < FEWEST:
            passed = [row for row in admitted if self._passes(outcomes, sizes, row)]
            self._held = [] if passed else [*self._held, round]
            if len(self._held) > PATIENCE:
                passed = [row for row in admitted if outcomes.harm(row) < torch.inf]
            for row in set(admitted) - set(passed):
                broken = Verdict.rejection("the model gives no finite answer with its weights")
                changed[row] = broken if outcomes.harm(row) == torch.inf else Verdict.left_out(_OVERTURNS)
            admitted = passed
        else:
            self._held = []
        if admitted and (step := sizes[admitted].median(0).values)[0] > 0:
            self._sizes[round] = step.clamp_max(LIMIT).tolist()
        return changed

    def _passes(self, outcomes: Outcomes, sizes: Tensor, row: int) -> bool:
        if (harm := outcomes.harm(row)) <= 1 or harm == torch.inf:
            return harm <= 1
        if not self._sizes:
            return not outcomes.has_probabilities  # nothing then says that the model knows anything
        return bool((sizes[row] <= UNUSUAL * sizes.new_tensor(list(self._sizes.values())).amax(0)).all())

    def state_dict(self) -> dict[str, Any]:
        return {"held_back": list(self._held), "steps": [[round, list(it)] for round, it in self._sizes.items()]}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._held, self._sizes = list(state.get("held_back", [])), dict(state.get("steps", []))
