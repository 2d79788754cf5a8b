"""Who lied, from which groups failed. It is group testing with noise, solved by belief propagation.

A group fails if a member lies in that round, and now and then by itself. So a group that fits closely clears all its
members, and one that fails blames them only as far as no other member explains it.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Sequence
from typing import NamedTuple

PRIOR = 0.05  # that a client is a liar
LIES = 0.85  # that a liar makes its group fail. It may tell the truth in some rounds, or too small a lie
FALSE_ALARM = 0.01  # that a group with no liar fails
NAMED = 0.98  # the probability from which a client is called a liar
KEPT = 10  # results for each client
_ITERATIONS = 20


class Result(NamedTuple):
    """Of one group in one round. Clients go by their names."""

    round: int
    members: tuple[str, ...]
    failed: bool


class Case(NamedTuple):
    """What the results say of one client. It was in `groups`, and `failures` of those failed.

    `proofs` are the failures in which every other member has been cleared. Where all groups fail, there is none.
    """

    probability: float = PRIOR
    groups: int = 0
    failures: int = 0
    proofs: int = 0

    @property
    def is_named(self) -> bool:
        return self.probability > NAMED and self.proofs > 0


def recent(results: Sequence[Result]) -> list[Result]:
    """Without those of which every member has enough later ones. A named liar gets no later ones, and stays named."""
    later, kept = Counter[str](), []
    for result in reversed(results):
        if any(later[member] < KEPT for member in result.members):
            kept.append(result)
        later.update(result.members)
    return kept[::-1]


def without(results: Iterable[Result], client: str) -> list[Result]:
    """Without the failures that a client was in. With only its name taken out, they would blame its company."""
    return [result for result in results if not (result.failed and client in result.members)]


def _sigmoid(log_odds: float) -> float:
    return 0.5 + 0.5 * math.tanh(log_odds / 2)


def _probabilities(results: Sequence[Result], trusted: Container[str]) -> dict[str, float]:
    odds = defaultdict[str, float](lambda: math.log(PRIOR / (1 - PRIOR)))
    for result in results:
        for member in result.members:
            odds[member] += -math.inf if member in trusted else 0 if result.failed else math.log(1 - LIES)
    blames = [dict.fromkeys(result.members, 0.0) for result in results if result.failed]  # the log odds that each adds
    for _ in range(_ITERATIONS):
        for blame in blames:
            harmless = {member: 1 - LIES * _sigmoid(odds[member] - own) for member, own in blame.items()}
            passing = (1 - FALSE_ALARM) * math.prod(harmless.values())
            for member, own in blame.items():
                others_pass = passing / harmless[member]
                # Half of the way, or members who always failed together would take turns in being blamed.
                step = (math.log((1 - others_pass * (1 - LIES)) / (1 - others_pass)) - own) / 2
                blame[member] += step
                odds[member] += step
    return {member: _sigmoid(own) for member, own in odds.items()}


def cases(results: Sequence[Result], trusted: Container[str] = ()) -> dict[str, Case]:
    """
    >>> failed = [Result(round, ("liar", other), True) for round, other in enumerate("abc")]
    >>> found = cases([*failed, Result(3, tuple("abc"), False)])
    >>> [client for client, case in found.items() if case.is_named]
    ['liar']
    """
    probabilities = _probabilities(results, trusted)
    passes = Counter(member for result in results if not result.failed for member in result.members)
    cleared = {member for member, own in probabilities.items() if member in trusted or (passes[member] and own < PRIOR)}
    failures, proofs = Counter[str](), Counter[str]()
    for result in results:
        if result.failed:
            failures.update(result.members)
            suspects = set(result.members) - cleared
            proofs.update(suspects if len(suspects) == 1 else ())
    return {
        member: Case(probability, passes[member] + failures[member], failures[member], proofs[member])
        for member, probability in probabilities.items()
    }
