"""Dealing a round's clients into groups."""

from collections.abc import Mapping
from random import Random

SUSPECT = 0.1  # the probability of lying from which a client is kept away from the others
LEAST_PASSING = 0.4  # the probability that a group of suspects passes. One that is sure to fail would tell nothing


def dealt(probabilities: Mapping[str, float], size: int, seed: int) -> list[tuple[str, ...]]:
    """Random groups of at least this size, from each client's probability of lying.

    Suspects go together. But suspects who only ever fail together are never told apart, so up to half of the others
    serve as witnesses: they fill a group in the place of further suspects.

    >>> groups = dealt(dict.fromkeys("abcdefghi", 0.05), size=4, seed=0)
    >>> sorted(map(len, groups))
    [4, 5]
    """
    clients = sorted(probabilities)
    Random(seed).shuffle(clients)
    clear = [client for client in clients if probabilities[client] < SUSPECT]
    suspects = sorted((client for client in clients if probabilities[client] >= SUSPECT), key=probabilities.__getitem__)
    count, groups = len(clients) // size, []
    witnesses = max(len(clients) // max(1, count) - 1, len(clear) // 2)
    for number in range(count):
        members, passing = list[str](), 1.0
        for _ in range((len(clients) + number) // count):  # the smaller groups come first
            is_telling = not members or passing * (1 - probabilities[suspects[-1]] if suspects else 1) >= LEAST_PASSING
            if suspects and (is_telling or not (witnesses and clear)):
                members.append(suspects.pop())
                passing *= 1 - probabilities[members[-1]]
            else:
                members.append(clear.pop())
                witnesses = max(0, witnesses - 1)
        groups.append(tuple(sorted(members)))
    return sorted(groups)
