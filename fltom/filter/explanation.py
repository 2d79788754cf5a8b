"""Why a client got its verdict, found by asking the reasoner again with parts of the evidence taken away."""

import itertools
import math
from collections.abc import Collection, Hashable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from fltom.belief.definition import PROBES, is_forged
from fltom.core.intention import Verdict
from fltom.filter import evidence
from fltom.filter.audit import entries
from fltom.filter.reading import CohortInputs
from fltom.filter.record import RoundRecord
from fltom.reasoner.inputs import ReasonerInputs, reasoner_inputs
from fltom.reasoner.memory import with_pasts
from fltom.reasoner.network import HISTORY, THRESHOLD, Reasoner, attack_odds

SHOWN = 9  # probes
AT_ONCE = 500  # clients, over all the variants of a round that are tried together
SOURCES = ("claim", "verified", "global", "figures")
_ADMITTED_BY = {
    "admit": "an override",
    "max_dropped": "the cap on what may be dropped",
    "monitor": "monitor mode",
    "on_error": "the fallback for an error",
    "on_all_rejected": "the fallback for a round in which all are rejected",
}
_NONE = torch.zeros(1, PROBES, dtype=torch.bool)  # no probe is replaced


class WeighedProbe(NamedTuple):
    """
    Attributes:
        input: Its row of the proxy.
        spot: The x and y of a detector's anchor or of a pixel, or a token's step; otherwise empty.
        weight: The log odds that it adds to the verdict, beside the cohort's median belief in its place.
        client: The class that the client's model gave it, and that class's probability. A detector's background is -1.
        broadcast: Likewise.
    """

    input: int
    spot: tuple[float, ...]
    weight: float
    client: tuple[int, float]
    broadcast: tuple[int, float]


@dataclass(frozen=True)
class Explanation:
    """`probes`, `neighbors` and `shares` are empty if the reasoner did not see the client, or if it is from a log.

    Attributes:
        summary: One sentence.
        probes: The nine that weighed most.
        neighbors: The scores of the clients it was compared with, nearest first.
        history: Its scores in the earlier rounds that the reasoner recalled.
        shares: How much of this round's evidence lay in the `claim`, the `verified` belief, the `global` one, and the
            update's `figures`.
        threshold: That of its round.
    """

    summary: str
    verdict: Verdict
    probes: list[WeighedProbe] = field(default_factory=list)
    neighbors: dict[Hashable, float] = field(default_factory=dict)
    history: dict[int, float] = field(default_factory=dict)
    shares: dict[str, float] = field(default_factory=dict)
    threshold: float = THRESHOLD


class Counterfactual:
    """One client's round, to be scored again. Its cohort and its history stay as they were."""

    def __init__(self, reasoner: Reasoner, record: RoundRecord, client: str) -> None:
        assert record.recorded is not None
        self.reasoner, self.recorded, self.row = reasoner, record.recorded, list(record.histories).index(client)
        groups, rows = self.recorded.members.T
        together = groups == groups[rows == self.row].max()
        self.cohort, self.features = rows[together], self.recorded.features[together]
        self.place = self.cohort.tolist().index(self.row)
        pasts = self.recorded.past_states.split(list(map(len, record.histories.values())))
        self.pasts = [pasts[row] for row in self.cohort]
        self.verified = self.recorded.verified[self.cohort]
        self.claims = self.recorded.claims[self.cohort]
        self.median = self.verified.median(0).values
        places = torch.cat([self.recorded.proxy_rows[:, None], self.recorded.spots], 1)
        self.copies = (places[:, None] == places).all(-1)  # a small proxy is cycled

    def inputs(self, replaced: Tensor, without: Collection[str] = ()) -> ReasonerInputs:
        """A round for each row of `replaced`, which marks the probes where the client has the cohort's median."""
        verified, claims, features, certainty = (
            it.expand(len(replaced), *it.shape).clone()
            for it in (self.verified, self.claims, self.features, self.recorded.global_belief)
        )
        own = self.verified[self.place]
        verified[:, self.place] = torch.where(replaced[..., None] | ("verified" in without), self.median, own)
        # A true claim follows the belief. A forged one is evidence of its own, and stays as it was sent.
        if "claim" in without or not is_forged(self.claims[self.place], own):
            claims[:, self.place] = verified[:, self.place]
        if "figures" in without:
            features[:, self.place] = self.features.nanmedian(0).values
        if "global" in without:
            certainty[:] = certainty.mean(1, keepdim=True)
        return reasoner_inputs(verified, claims, certainty, features)

    def odds(self, replaced: Tensor, without: Collection[str] = ()) -> Tensor:
        """The reasoner's log odds of an attack, for each row of `replaced`."""
        found = []
        for part in replaced.split(max(1, AT_ONCE // len(self.cohort))):
            inputs = self.inputs(part, without)
            states = self.reasoner.encode(inputs)
            logits = self.reasoner.classify(*with_pasts(states, self.pasts * len(part)), inputs.rounds)
            found.append(attack_odds(logits[self.place :: len(self.cohort)]))
        return torch.cat(found)

    def odds_without(self, kinds: Collection[str], standard: Tensor) -> float:
        """The log odds if the client had these kinds of evidence as those of the cohort have who are marked."""
        cohort = CohortInputs(self.verified, self.claims, self.recorded.global_belief, self.features, self.pasts)
        for kind in kinds:
            cohort = evidence.without(cohort, kind, self.cohort == self.row, standard)
        return float(attack_odds(cohort.read(self.reasoner)[1])[self.place])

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
        senders, receivers = self.inputs(_NONE).edges
        return self.cohort[senders[(receivers == self.place) & (senders != self.place)]].tolist()


def _summary(round: int, client: str, verdict: Verdict, threshold: float, override: str | None) -> str:
    score = f"a score of {verdict.score:.2f} (threshold {threshold:.2g})"
    if verdict.flagged:
        outcome = f"was flagged with {score}, because {verdict.reason}"
    elif not verdict.admitted:
        outcome = f"was left out without blame, because {verdict.reason}"
    else:
        outcome = (
            f"was admitted with {score}, though {verdict.reason}" if verdict.reason else f"looked benign, with {score}"
        )
    by = _ADMITTED_BY.get(override or "")
    return f"In round {round}, client {client} {outcome}" + (f"; it was admitted all the same, by {by}" if by else "")


def explain_logged(path: Path, client: str, round: int | None) -> Explanation:
    """From an audit log: of the given round, or of the last in which the client took part."""
    own = {it["round"]: it for it in entries(path) if it["client"] == client}
    if not own:
        raise ValueError(f"{path} has no line on client {client!r}")
    if (round := max(own) if round is None else round) not in own:
        raise ValueError(
            f"{path} has no line on client {client!r} in round {round}; it has {len(own)} from {min(own)} to {max(own)}"
        )
    entry = own[round]
    verdict = Verdict.from_plain(entry | {"admitted": entry["admitted"] and entry["override"] not in _ADMITTED_BY})
    earlier = sorted(it for it in own if (entry.get("history_from") or it) <= it < round)[1 - HISTORY :]
    summary = _summary(round, repr(client), verdict, entry["threshold"], entry["override"])
    return Explanation(
        f"{summary}.", verdict, history={it: own[it]["score"] for it in earlier}, threshold=entry["threshold"]
    )


@torch.no_grad()
@torch.autocast("cpu", enabled=False)
def explain(
    reasoner: Reasoner, record: RoundRecord, client: str, name: str = "", override: str | None = None
) -> Explanation:
    """`name` is what the client is called, where `client` is only its number. `override` is as in the audit log."""
    if client not in record.verdicts:
        raise ValueError(f"FLToM did not screen client {client} in round {record.round}")
    verdict, threshold = record.verdicts[client], record.threshold
    summary = _summary(record.round, client + (name and f" ({name})"), verdict, threshold, override)
    if client not in record.histories:
        return Explanation(f"{summary}.", verdict, threshold=threshold)
    counterfactual, clients = Counterfactual(reasoner, record, client), list(record.histories)
    recorded, shares = counterfactual.recorded, counterfactual.shares()
    distinct = (~counterfactual.copies.tril(-1).any(1)).nonzero()[:, 0]
    weights, order = (counterfactual.weights() * (1 if verdict.flagged else -1))[distinct].topk(
        min(SHOWN, len(distinct))
    )

    def weighed(place: int, weight: float) -> WeighedProbe:
        own, usual = (
            (int(recorded.answers[row, place]), float(recorded.probabilities[row, place]))
            for row in (counterfactual.row, -1)
        )
        return WeighedProbe(int(recorded.proxy_rows[place]), tuple(recorded.spots[place].tolist()), weight, own, usual)

    alone = float(counterfactual.odds(_NONE).sigmoid())
    if (alone > threshold) != (verdict.score > threshold) or (verdict.reason and not verdict.flagged):
        summary += f"; the reasoner alone would have scored it {alone:.2f}"
    return Explanation(
        f"{summary}.",
        verdict,
        list(map(weighed, distinct[order].tolist(), weights.tolist())),
        {clients[row]: record.verdicts[clients[row]].score for row in counterfactual.neighbors()},
        dict(reversed(record.histories[client])),
        shares,
        threshold,
    )
