"""Why a client got its verdict, found by asking the reasoner again with parts of the evidence taken away."""

import itertools
import math
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from fltom.belief.definition import is_forged
from fltom.core.intention import Verdict
from fltom.filter import evidence
from fltom.filter.audit import entries
from fltom.filter.reading import CohortInputs, stacked
from fltom.filter.record import RoundRecord
from fltom.reasoner.features import GROUPS, Observation, Source, features_of
from fltom.reasoner.features.registry import computable_again, group_of
from fltom.reasoner.features.running import Means
from fltom.reasoner.network import HISTORY, THRESHOLD, Reasoner, attack_odds

SHOWN = 9  # probes
WEIGHED = 18  # probes, those on which a client is furthest from the cohort. Each costs a pass of the features
SOURCES = ("claim", "verified", "global", "figures")
_ADMITTED_BY = {
    "admit": "an override",
    "max_dropped": "the cap on what may be dropped",
    "monitor": "monitor mode",
    "on_error": "the fallback for an error",
    "on_all_rejected": "the fallback for a round in which all are rejected",
}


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
        probes: The nine that weighed most, among those on which the client is furthest from the cohort.
        neighbors: The scores of the clients it was compared with, nearest first.
        history: Its scores in the earlier rounds that the reasoner recalled.
        shares: How much of this round's evidence lay in the `claim`, the `verified` belief, the `global` one, and the
            `figures` that were measured on the weights.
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
        recorded, names = record.recorded, list(record.histories)
        self.reasoner, self.recorded, self.row = reasoner, recorded, names.index(client)
        groups, rows = recorded.members.T
        together = groups == groups[rows == self.row].max()
        self.rows = rows[together]
        self.place = self.rows.tolist().index(self.row)
        self._round, self._names = record.round, [names[row] for row in self.rows]
        pasts = recorded.past_states.split(list(map(len, record.histories.values())))
        self.cohort = CohortInputs(
            beliefs=recorded.beliefs[self.rows],
            claims=recorded.claims[self.rows],
            global_belief=recorded.global_belief,
            features=recorded.features.rows(together),
            belief_version=recorded.form.version,
            pasts=[pasts[row] for row in self.rows],
        )
        self.median = self.cohort.beliefs.median(0).values
        places = torch.cat([recorded.proxy_rows[:, None], recorded.spots], 1)
        self.copies = (places[:, None] == places).all(-1)  # a small proxy is cycled

    def _measured_again(self, cohort: CohortInputs) -> CohortInputs:
        """With the features that its beliefs now give."""
        recorded = self.recorded
        means = Means(recorded.means, self._round, self._names, recorded.classes)
        seen = Observation(*cohort[:3], recorded.form, means, recorded.trusted[self.rows])
        return cohort._replace(features=cohort.features.updated(features_of(seen, computable_again(recorded.form))))

    def _with_probes_replaced(self, replaced: Tensor, *, true_claim: bool = False) -> CohortInputs:
        """The client has the cohort's median on the marked probes."""
        beliefs, claims = self.cohort.beliefs.clone(), self.cohort.claims.clone()
        # A true claim follows the belief. A forged one is evidence of its own, and stays as it was sent.
        follows = true_claim or not is_forged(claims[self.place], beliefs[self.place])
        beliefs[self.place, replaced] = self.median[replaced]
        if follows:
            claims[self.place] = beliefs[self.place]
        return self.cohort._replace(beliefs=beliefs, claims=claims)

    def _without_sources(self, sources: Collection[str]) -> CohortInputs:
        replaced = torch.full((len(self.median),), "verified" in sources)
        cohort = self._with_probes_replaced(replaced, true_claim="claim" in sources)
        if "global" in sources:
            cohort = cohort._replace(global_belief=cohort.global_belief.mean(0).expand_as(cohort.global_belief))
        return self._measured_again(cohort)

    def _without_figures(self, cohort: CohortInputs) -> CohortInputs:
        names, values = cohort.features.names, cohort.features.values.clone()
        of_weights = torch.tensor([GROUPS.get(group_of(name)) == Source.WEIGHTS for name in names])
        values[self.place, of_weights] = values.nanmedian(0).values[of_weights]
        return cohort._replace(features=cohort.features._replace(values=values))

    def _odds(self, variants: Sequence[CohortInputs]) -> Tensor:
        """The reasoner's log odds that the client attacks, in each variant of the round."""
        return attack_odds(self.cohort.read(self.reasoner, variants)[1][self.place :: len(self.rows)])

    def odds(self, replaced: Tensor | None = None) -> Tensor:
        """The log odds as they were; or for each row of `replaced`, which marks probes that get the cohort's median."""
        if replaced is None:
            return self._odds([self.cohort])
        return self._odds([self._measured_again(self._with_probes_replaced(marked)) for marked in replaced])

    def odds_without(self, kinds: Collection[str], standard: Tensor) -> float:
        """The log odds if the client had these kinds of evidence as those of the cohort have who are marked."""
        return float(self._odds([evidence.without(self.cohort, kinds, self.rows == self.row, standard)]))

    def weights(self) -> tuple[Tensor, Tensor]:
        """The probes on which the client is furthest from the cohort, and what each adds to the log odds."""
        distinct = (~self.copies.tril(-1).any(1)).nonzero()[:, 0]
        apart = self.cohort.beliefs[self.place] - self.median
        distances = (apart - apart.mean(0)).norm(dim=1)[distinct]
        probes = distinct[distances.topk(min(WEIGHED, len(distinct))).indices]
        odds = self.odds(torch.cat([torch.zeros_like(self.copies[:1]), self.copies[probes]]))
        return probes, odds[0] - odds[1:]

    def shares(self) -> dict[str, float]:
        """The sizes of the sources' Shapley values."""
        subsets = [
            frozenset(sources) for size in range(len(SOURCES) + 1) for sources in itertools.combinations(SOURCES, size)
        ]
        variants = {without: self._without_sources(without) for without in subsets if "figures" not in without}
        variants |= {without | {"figures"}: self._without_figures(cohort) for without, cohort in variants.items()}
        odds = dict(zip(variants, self._odds(list(variants.values())).tolist(), strict=True))

        def value(source: str) -> float:
            others = [subset for subset in subsets if source not in subset]
            return abs(
                sum(
                    (odds[subset] - odds[subset | {source}]) / math.comb(len(SOURCES) - 1, len(subset))
                    for subset in others
                )
            )

        total = sum(map(value, SOURCES)) or 1
        return {source: value(source) / total for source in SOURCES}

    def neighbors(self) -> list[int]:
        """Their rows, nearest first."""
        nearest = self.reasoner.inputs(stacked([self.cohort])).neighbors[0, self.place]
        return self.rows[nearest[nearest != self.place]].tolist()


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
    own = {line["round"]: line for line in entries(path) if line["client"] == client}
    if not own:
        raise ValueError(f"{path} has no line on client {client!r}")
    if (round := max(own) if round is None else round) not in own:
        raise ValueError(
            f"{path} has no line on client {client!r} in round {round}; it has {len(own)} from {min(own)} to {max(own)}"
        )
    entry = own[round]
    verdict = Verdict.from_plain(entry | {"admitted": entry["admitted"] and entry["override"] not in _ADMITTED_BY})
    earlier = sorted(past for past in own if (entry.get("history_from") or past) <= past < round)[1 - HISTORY :]
    summary = _summary(round, repr(client), verdict, entry["threshold"], entry["override"])
    return Explanation(
        f"{summary}.", verdict, history={past: own[past]["score"] for past in earlier}, threshold=entry["threshold"]
    )


@torch.inference_mode()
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
    probes, weights = counterfactual.weights()
    weights, order = (weights if verdict.flagged else -weights).topk(min(SHOWN, len(probes)))

    def weighed(place: int, weight: float) -> WeighedProbe:
        own, usual = (
            (int(recorded.answers[row, place]), float(recorded.probabilities[row, place]))
            for row in (counterfactual.row, -1)
        )
        return WeighedProbe(int(recorded.proxy_rows[place]), tuple(recorded.spots[place].tolist()), weight, own, usual)

    alone = float(counterfactual.odds().sigmoid())
    if (alone > threshold) != (verdict.score > threshold) or (verdict.reason and not verdict.flagged):
        summary += f"; the reasoner alone would have scored it {alone:.2f}"
    return Explanation(
        f"{summary}.",
        verdict,
        list(map(weighed, probes[order].tolist(), weights.tolist())),
        {clients[row]: record.verdicts[clients[row]].score for row in counterfactual.neighbors()},
        dict(reversed(record.histories[client])),
        shares,
        threshold,
    )
