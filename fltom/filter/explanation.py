"""Why a client got its verdict, found by asking the reasoner again with parts of the evidence taken away."""

import itertools
import math
from collections.abc import Collection, Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor

from fltom.belief.definition import PROBES, is_forged
from fltom.core.intention import Verdict
from fltom.filter.record import Case
from fltom.filter.standing import CALM
from fltom.reasoner.inputs import Evidence, gather_evidence
from fltom.reasoner.network import HISTORY, THRESHOLD, Reasoner

SHOWN = 9  # probes
AT_ONCE = 500  # clients, over all the variants of a round that are tried together
SOURCES = {
    "claim": "its claim",
    "verified": "how its model answers the probes",
    "global": "the broadcast model's confidence",
    "figures": "how its update compares with the others'",
}
_NONE = torch.zeros(1, PROBES, dtype=torch.bool)  # no probe is replaced


class WeighedProbe(NamedTuple):
    """
    Attributes:
        input: Its row of the proxy.
        spot: For a detector, the anchor's x and y; otherwise empty.
        weight: The log odds that it adds to the verdict, beside the cohort's median belief in its place.
        client: The class that the client's model gave it, and that class's chance. A detector's background is -1.
        broadcast: Likewise.
    """

    input: int
    spot: tuple[float, ...]
    weight: float
    client: tuple[int, float]
    broadcast: tuple[int, float]


@dataclass(frozen=True)
class Explanation:
    """All but the first two are empty if a rule rejected the client before the reasoner saw it.

    Attributes:
        summary: One sentence.
        probes: The nine that weighed most.
        neighbors: The scores of the clients it was compared with, nearest first.
        history: Its scores in the earlier rounds that the reasoner recalled.
        shares: How much of this round's evidence lay in the `claim`, the `verified` belief, the `global` one, and the
            update's `figures`.
    """

    summary: str
    verdict: Verdict
    probes: list[WeighedProbe] = field(default_factory=list)
    neighbors: dict[Hashable, float] = field(default_factory=dict)
    history: dict[int, float] = field(default_factory=dict)
    shares: dict[str, float] = field(default_factory=dict)


class Retrial:
    """One client's round, to be judged again. Its cohort and its history stay as they were."""

    def __init__(self, reasoner: Reasoner, case: Case, client: str) -> None:
        assert case.exhibits is not None
        self.reasoner, self.exhibits, self.row = reasoner, case.exhibits, list(case.histories).index(client)
        panels, rows = self.exhibits.seats.T
        seated = panels == panels[rows == self.row].max()
        self.cohort, self.figures = rows[seated], self.exhibits.figures[seated]
        self.seat = self.cohort.tolist().index(self.row)
        self.past = self.exhibits.pasts.split(list(map(len, case.histories.values())))[self.row]
        self.verified = self.exhibits.verified[self.cohort]
        self.claims = self.exhibits.claims[self.cohort]
        self.median = self.verified.median(0).values
        places = torch.cat([self.exhibits.inputs[:, None], self.exhibits.spots], 1)
        self.copies = (places[:, None] == places).all(-1)  # a small proxy is cycled

    def evidence(self, replaced: Tensor, without: Collection[str] = ()) -> Evidence:
        """A round for each row of `replaced`, which marks the probes where the client has the cohort's median."""
        verified, claims, figures, certainty = (
            it.expand(len(replaced), *it.shape).clone()
            for it in (self.verified, self.claims, self.figures, self.exhibits.global_belief)
        )
        own = self.verified[self.seat]
        verified[:, self.seat] = torch.where(replaced[..., None] | ("verified" in without), self.median, own)
        # A true claim follows the belief. A forged one is evidence of its own, and stays as it was sent.
        if "claim" in without or not is_forged(self.claims[self.seat], own):
            claims[:, self.seat] = verified[:, self.seat]
        if "figures" in without:
            figures[:, self.seat] = self.figures.median(0).values
        if "global" in without:
            certainty[:] = certainty.mean(1, keepdim=True)
        return gather_evidence(verified, claims, certainty, figures)

    def odds(self, replaced: Tensor, without: Collection[str] = ()) -> Tensor:
        """The reasoner's log odds of an attack, for each row of `replaced`."""
        found = []
        for part in replaced.split(max(1, AT_ONCE // len(self.cohort))):
            states = self.reasoner.perceive(self.evidence(part, without))[self.seat :: len(self.cohort)]
            ages = torch.arange(HISTORY - 1)
            earlier = torch.where(ages < len(self.past), len(states) + ages, -1)
            recent = torch.cat([torch.arange(len(states))[:, None], earlier.expand(len(states), -1)], 1)
            chances = self.reasoner.judge(torch.cat([states, self.past]), recent).double()
            found.append((chances[:, 1:].sum(1) / chances[:, 0]).log())
        return torch.cat(found)

    def weights(self) -> Tensor:
        """What each probe, with its copies, adds to the log odds of an attack."""
        odds = self.odds(torch.cat([_NONE, self.copies]))
        return odds[0] - odds[1:]

    def shares(self) -> dict[str, float]:
        """The sizes of the sources' Shapley values."""
        subsets = [frozenset(it) for size in range(len(SOURCES) + 1) for it in itertools.combinations(SOURCES, size)]
        odds = {without: float(self.odds(_NONE, without)) for without in subsets}

        def value(source: str) -> float:
            others = [it for it in subsets if source not in it]
            return abs(sum((odds[it] - odds[it | {source}]) / math.comb(len(SOURCES) - 1, len(it)) for it in others))

        total = sum(map(value, SOURCES)) or 1
        return {source: value(source) / total for source in SOURCES}

    def neighbors(self) -> list[int]:
        """Their rows, nearest first."""
        senders, receivers = self.evidence(_NONE).edges
        return self.cohort[senders[(receivers == self.seat) & (senders != self.seat)]].tolist()


@torch.no_grad()
@torch.autocast("cpu", enabled=False)
def explain(reasoner: Reasoner, case: Case, client: str, name: str = "") -> Explanation:
    """`name` is what the client is called, where `client` is only its number."""
    if client not in case.verdicts:
        raise ValueError(f"FLToM did not screen client {client} in round {case.round}")
    verdict = case.verdicts[client]
    summary = f"In round {case.round}, client {client} {name and f'({name}) '}" + (
        f"was flagged with a score of {verdict.score:.2f}, because {verdict.reason}"
        if verdict.flagged
        else f"looked benign, with a score of {verdict.score:.2f}"
    )
    if client not in case.histories:
        return Explanation(f"{summary}.", verdict)
    retrial, clients = Retrial(reasoner, case, client), list(case.histories)
    exhibits, shares = retrial.exhibits, retrial.shares()
    distinct = (~retrial.copies.tril(-1).any(1)).nonzero()[:, 0]
    weights, order = (retrial.weights() * (1 if verdict.flagged else -1))[distinct].topk(min(SHOWN, len(distinct)))

    def weighed(place: int, weight: float) -> WeighedProbe:
        own, usual = (
            (int(exhibits.answers[row, place]), float(exhibits.chances[row, place])) for row in (retrial.row, -1)
        )
        return WeighedProbe(int(exhibits.inputs[place]), tuple(exhibits.spots[place].tolist()), weight, own, usual)

    main, alone = max(shares, key=shares.__getitem__), float((retrial.odds(_NONE) + CALM).sigmoid())
    if (alone > THRESHOLD) != (verdict.score > THRESHOLD):
        summary += f"; the reasoner alone would have scored it {alone:.2f}"
    elif shares[main]:
        summary += f"; the reasoner went mostly by {SOURCES[main]}"
    return Explanation(
        f"{summary}.",
        verdict,
        list(map(weighed, distinct[order].tolist(), weights.tolist())),
        {clients[row]: case.verdicts[clients[row]].score for row in retrial.neighbors()},
        dict(reversed(case.histories[client])),
        shares,
    )
