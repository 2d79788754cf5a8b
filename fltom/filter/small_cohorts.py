"""The bound on length where fewer than three uploads are averaged. No median protects, so the last steps stand in."""

from collections.abc import Container, Mapping, Sequence
from functools import cached_property, reduce
from typing import Any

import torch
from torch import Tensor

from fltom.belief.definition import LIMIT
from fltom.core.intention import Verdict
from fltom.core.layout import Weights
from fltom.filter.features import Features
from fltom.reasoner.network import HISTORY

FEWEST = 3  # uploads, for a median that no one of them decides
UNUSUAL = 4  # times the largest recent step. What an ordinary step does, however skewed, the next ones can undo
MOST_LOSS = 0.15  # of accuracy, by the model's own probabilities; an untrained model has less than that to lose
MOST_CHANGE = 10  # of the logits, in their spread if that is above 1; a smaller one leaves a softmax some gradient
_UNCONFIRMED = "its step is drastic, and too few clients take part to confirm it, so only an override lets it in"


class Outcomes:
    """What the model would answer with one upload's weights, running statistics included."""

    def __init__(self, found: Features) -> None:
        self.found, self.has_probabilities = found, found.probes.kind.has_probabilities
        self._harm: dict[tuple[int, ...], float] = {}

    @cached_property
    def _before(self) -> Tensor:
        return self.found.probes.deployed(self.found.batch.broadcast)

    def harm(self, *rows: int) -> float:
        """Of these uploads' mean. Above 1 if it overturns the broadcast model's answers; infinite if it gives none."""
        if rows not in self._harm:
            try:
                self._harm[rows] = self._compared(self.found.probes.deployed(self._mean(rows)))
            except Exception:
                self._harm[rows] = torch.inf
        return self._harm[rows]

    def _mean(self, rows: Sequence[int]) -> Weights:
        parameters, buffers, counters = zip(*map(self.found.batch.weights, rows), strict=True)
        return Weights(reduce(torch.add, parameters) / len(rows), reduce(torch.add, buffers) / len(rows), counters[0])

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


def _first_steps(outcomes: Outcomes, rows: list[int]) -> list[int]:
    """Those that pass while there is no earlier step to compare with."""
    sound = [row for row in rows if outcomes.harm(row) < torch.inf]
    if not outcomes.has_probabilities:  # nothing then says that the model knows anything
        return sound
    harmless = [row for row in sound if outcomes.harm(row) <= 1]
    # Two sites with different classes each overturn the model, and their mean does not.
    if not harmless and len(sound) > 1 and outcomes.harm(*sound) <= 1:
        return sound
    return harmless


class StepCheck:
    """Of one or two admitted uploads, holds back an unusually large one that is suspect or overturns the model."""

    def __init__(self) -> None:
        self._sizes: dict[int, list[float]] = {}  # of the latest steps, by round

    def revised(
        self, round: int, found: Features, verdicts: Mapping[int, Verdict], suspects: Container[int]
    ) -> dict[int, Verdict]:
        """The verdicts that change, by row."""
        self._sizes = dict(sorted(step for step in self._sizes.items() if step[0] != round)[-HISTORY:])
        outcomes, sizes, changed = Outcomes(found), _step_sizes(found), dict[int, Verdict]()
        admitted = [row for row, verdict in verdicts.items() if verdict.admitted]
        if len(admitted) < FEWEST:
            if self._sizes:
                passed = [row for row in admitted if self._passes(outcomes, sizes[row], row, row in suspects)]
            else:
                passed = _first_steps(outcomes, admitted)
            for row in set(admitted) - set(passed):
                broken = Verdict.rejection("the model gives no finite answer with its weights")
                changed[row] = broken if outcomes.harm(row) == torch.inf else Verdict.left_out(_UNCONFIRMED)
            admitted = passed
        if admitted and (step := sizes[admitted].median(0).values)[0] > 0:
            self._sizes[round] = step.clamp_max(LIMIT).tolist()
        return changed

    def _passes(self, outcomes: Outcomes, size: Tensor, row: int, suspect: bool) -> bool:
        if outcomes.harm(row) == torch.inf:
            return False
        largest = size.new_tensor(list(self._sizes.values())).amax(0)
        if (size <= UNUSUAL * largest).all():
            return True
        return outcomes.harm(row) <= 1 and not suspect

    def state_dict(self) -> dict[str, Any]:
        return {"steps": [[round, list(sizes)] for round, sizes in self._sizes.items()]}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._sizes = dict(state["steps"])
