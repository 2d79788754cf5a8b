"""Finding two camps of about the same size, which the reasoner's own verdicts do not show.

Such a cohort has no majority to hold a client against. So the reasoner is asked who would look wrong if a few clients
were trusted. Those who look most wrong are trusted next, and so on. In a cohort with two camps this swings from one to
the other, and in any other it dies down.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from fltom.core.intention import CLASSES, Intention
from fltom.filter.camp_signs import lacks_anchor
from fltom.filter.features import Features
from fltom.filter.judging import Judged
from fltom.filter.reading import MOST_TOGETHER, CohortInputs
from fltom.filter.scoring import SPLIT
from fltom.reasoner.features.registry import FEATURES, features_of, group_of
from fltom.reasoner.features.running import RunningMeans
from fltom.reasoner.memory import Memory
from fltom.reasoner.network import THRESHOLD, Reasoner

FEWEST = 10  # admitted clients. A fifth are trusted at a time, and one alone lacks too many classes
SWINGS = 3  # there and back
EARLY = 12  # rounds, in which a search sees most. After those there is one in round 16, 32, 64 and so on

Question = Callable[[Tensor], Tensor]  # from a mask of the trusted clients, each client's chance of being a poisoner


def _question(reasoner: Reasoner, found: Features, rows: list[int]) -> Question:
    """Of this round's beliefs alone, since a history that grew under a made-up trust would only confirm itself."""
    names = [found.names[row] for row in rows]
    no_pasts = [Memory().past(name, 1) for name in names]
    poisoner = CLASSES[reasoner.classes].index(Intention.DATA)
    no_means = RunningMeans().begin(1, names, found.probes.classes.cpu())
    seen = replace(found, weights=None).observation(rows, (), no_means)
    trusting_nobody = features_of(seen)
    of_trust = [name for name in FEATURES if group_of(name) == "trusted"]

    def ask(trusted: Tensor) -> Tensor:
        trusting = replace(seen, trusted=trusted, means=RunningMeans().begin(1, names, found.probes.classes.cpu()))
        trusting.computed.update(seen.computed)  # these steps need no trust, since they were taken without it
        features = trusting_nobody.updated(features_of(trusting, of_trust))
        cohort = CohortInputs(seen.beliefs, seen.claims, seen.global_belief, features, seen.form.version, no_pasts)
        _, logits = cohort.read(reasoner)
        return logits.softmax(1)[:, poisoner].masked_fill(trusted, 0)

    return ask


def _highest_fifth(chances: Tensor, admitted: Tensor) -> Tensor:
    highest = chances.where(admitted, -1).topk(int(admitted.sum()) // 5).indices
    return torch.zeros_like(admitted).index_fill(0, highest, True)


def _even_camps(there: Tensor, back: Tensor) -> list[Tensor]:
    """Those who look wrong under one trust and not under the other, if each are over a third."""
    first, second = there > THRESHOLD, back > THRESHOLD
    camps = [first & ~second, second & ~first]
    return camps if all(int(members.sum()) > SPLIT * len(members) for members in camps) else []


def two_camps(ask: Question, scores: Tensor, admitted: Tensor) -> list[Tensor]:
    """A mask for each, or none. The search begins with the highest `scores`.

    Only the `admitted` are ever trusted, so a minority that is already dropped draws nobody into a camp of its own.
    """
    back = scores
    for _ in range(SWINGS):
        there = ask(_highest_fifth(back, admitted))
        back = ask(_highest_fifth(there, admitted))
        if max(there[admitted].max(), back[admitted].max()) < THRESHOLD:
            return []
    # A whole camp lacks no class. Beside it, those who merely hold other classes than the few no longer look wrong.
    sides = [admitted & (own > other.clamp_min(THRESHOLD)) for own, other in ((there, back), (back, there))]
    if min(int(members.sum()) for members in sides) < int(admitted.sum()) // 5:
        return []
    return _even_camps(*map(ask, sides))


def _is_due(round: int) -> bool:
    """In the first round the model is too raw.

    >>> [round for round in range(1, 100) if not _is_due(round - 1) and _is_due(round)]
    [2, 16, 32, 64]
    """
    return round > 1 and (round <= EARLY or round.bit_count() == 1)


@torch.inference_mode()
def even_camp(judged: Judged, reasoner: Reasoner) -> list[Any]:
    """The more suspect of two such camps, if there are two and no anchor."""
    record, found = judged.record, judged.found
    if not (found and lacks_anchor(judged) and _is_due(record.round)):
        return []
    verdicts = {name: record.verdicts[name] for name in record.histories}
    names = [name for name, verdict in verdicts.items() if verdict.admitted or verdict.intention == Intention.DATA]
    admitted = torch.tensor([verdicts[name].admitted for name in names])
    if int(admitted.sum()) < FEWEST or len(names) > MOST_TOGETHER:
        return []
    ask = _question(reasoner, found, [found.names.index(name) for name in names])
    scores = torch.tensor([verdicts[name].score for name in names])
    camps = two_camps(ask, scores, admitted)
    if not camps:
        return []
    suspect = max(camps, key=lambda members: float(scores[members].mean()))
    second = {name for name, is_member in zip(names, suspect, strict=True) if is_member}
    return [client for client, name in judged.received.names.items() if name in second]
