"""What a round shows of two camps: who is in the second, and whether their models label alike."""

from collections.abc import Callable
from typing import Any, NamedTuple

from scipy.optimize import linear_sum_assignment
from torch import Tensor

from fltom.core.intention import Intention
from fltom.core.layout import State
from fltom.filter.judging import Judged
from fltom.filter.scoring import SPLIT, Scorer
from fltom.filter.small_cohorts import MOST_LOSS
from fltom.reasoner.features.geometry import unit

RENAMED = 0.5  # in summed correlations. Swapping two classes back gains about 1.5, and chance next to nothing


def poisoners(judged: Judged, poisoner: Intention) -> list[Any]:
    """The clients whom the reasoner takes to train on wrong labels."""
    read = [client for client, name in judged.received.names.items() if name in judged.record.histories]
    verdicts = judged.verdicts
    return [client for client in read if verdicts[client].intention == poisoner]


def dissenters(judged: Judged, poisoner: Intention) -> list[Any]:
    """The second camp, if the cohort is split and each camp is over a third of it."""
    if not judged.split:
        return []
    found, read = poisoners(judged, poisoner), len(judged.record.histories)
    return found if min(len(found), read - len(found)) > SPLIT * read else []


def lacks_anchor(judged: Judged) -> bool:
    """Whether the reasoner read the cohort, with no trusted client and no labels to say who is right."""
    recorded, found = judged.record.recorded, judged.found
    return bool(recorded and found and not recorded.trusted.any() and not found.labelled)


def is_lone_pair(judged: Judged) -> bool:
    """Whether two clients took part, and nothing says which is right."""
    return lacks_anchor(judged) and len(judged.record.histories) == 2


def dissenter_of_pair(judged: Judged, new_scorer: Callable[[], Scorer]) -> list[Any]:
    """The second of two, if each would look wrong were the other right.

    One alone often looks so when the two merely hold other classes. Each question goes to a scorer with no memory,
    since a history that grew under a made-up trust would only confirm itself.
    """
    assert judged.found is not None
    first, second = judged.record.histories
    for right, other in ((first, second), (second, first)):
        scorer = new_scorer()
        if scorer.score(judged.record.round, judged.found, {right}).verdicts[other].intention != scorer.poisoner:
            return []
    return [client for client, name in judged.received.names.items() if name == second]


class Likeness(NamedTuple):
    """Of two models.

    Attributes:
        same_labels: No renaming of one's classes makes it much more like the other.
        can_be_averaged: Their answers are so alike that the second does not overturn the first.
    """

    same_labels: bool
    can_be_averaged: bool


def likeness(first: Tensor, second: Tensor) -> Likeness:
    """From their logits on the same probes.

    >>> import torch
    >>> logits = 4 * torch.eye(3).repeat(5, 1)
    >>> likeness(logits, logits / 2), likeness(logits, logits.roll(1, 1)).same_labels
    (Likeness(same_labels=True, can_be_averaged=True), False)
    """
    own, other = (unit((logits - logits.mean(0)).T) for logits in (first, second))
    correlations = (own @ other.T).nan_to_num(0)
    gain = correlations[linear_sum_assignment(correlations, maximize=True)].sum() - correlations.trace()
    probabilities = first.softmax(1)
    loss = (probabilities.amax(1) - probabilities.gather(1, second.argmax(1, keepdim=True))[:, 0]).mean()
    return Likeness(bool(gain < RENAMED), bool(loss < MOST_LOSS))


def compared(first: Judged, second: State) -> Likeness | None:
    """The first camp's model with the second's. It uses the probes of `first`, which must be the latest."""
    if first.found is None:
        return None
    probes = first.found.probes
    logits = probes.global_belief
    changes = probes.beliefs([0], lambda _: probes.flattened(second))[0, :, : logits.shape[1]]
    return likeness(logits.cpu(), (logits + changes).cpu())


def fit_to_labels(judged: Judged) -> float | None:
    """The log likelihood that the camp's model gives the server's labels, if it has any."""
    if not (labelled := judged.found and judged.found.labelled):
        return None
    return float((labelled.logits.log_softmax(0) * labelled.truth).sum())
