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
    """What the model would answer with one upload's weights, running statistics included; or by its belief."""

    def __init__(self, found: Features) -> None:
        self.found, self.has_probabilities = found, found.probes.kind.has_probabilities
        self._harm: dict[tuple[int, ...], float] = {}

    @cached_property
    def _before(self) -> Tensor:
        probes, weights = self.found.probes, self.found.weights
        return probes.deployed(weights.batch.broadcast) if weights else probes.global_belief.cpu()

    def harm(self, *rows: int) -> float:
        """Of these uploads' mean. Above 1 if it overturns the broadcast model's answers; infinite if it gives none."""
        if rows not in self._harm:
            try:
                self._harm[rows] = self._compared(self._after(rows))
            except Exception:
                self._harm[rows] = torch.inf
        return self._harm[rows]

    def _after(self, rows: Sequence[int]) -> Tensor:
        if not self.found.weights:
            return self._before + self.found.beliefs[list(rows), :, : self._before.shape[1]].mean(0)
        parameters, buffers, counters = zip(*map(self.found.weights.batch.weights, rows), strict=True)
        mean = Weights(reduce(torch.add, parameters) / len(rows), reduce(torch.add, buffers) / len(rows), counters[0])
        return self.found.probes.deployed(mean)

    def _compared(self, after: Tensor) -> float:
        before = self._before
        if not before.abs().max() < LIMIT:
            return 0.0  # it is broken already
        if not after.abs().max() < LIMIT:
            return torch.inf
        spread, change = (float(logits.var(-1, correction=0).mean().sqrt()) for logits in (before, after - before))
        probabilities = before.softmax(-1)  # taken as true, they give the accuracy of any answers
        own, new = probabilities.amax(-1).mean(), probabilities.gather(-1, after.argmax(-1, keepdim=True)).mean()
        return max(change / max(1, spread) / MOST_CHANGE, float(own - new) / MOST_LOSS)


def _step_sizes(found: Features) -> Tensor:
    """How far the parameters, the variances, the other statistics and the whole numbers moved; or the logits."""
    if not found.weights:
        return found.lengths[:, None]
    batch = found.weights.batch
    counted = (batch.counters.double() - batch.broadcast.counters).norm(dim=1)
    return torch.column_stack([found.lengths, found.weights.buffers, counted.cpu()])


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
        outcomes, sizes, changed = Outcomes(found), _step_sizes(found), dict[int, Verdict]()
        # The steps of rounds with weights are no standard for a round of beliefs, nor the other way round.
        steps = [(then, size) for then, size in self._sizes.items() if then != round and len(size) == sizes.shape[1]]
        self._sizes = dict(sorted(steps)[-HISTORY:])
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
