"""Why a client got its verdict: one sentence, and the evidence that a picture shows."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import torch

from fltom.core.intention import Verdict
from fltom.filter.audit import entries
from fltom.filter.counterfactual import Counterfactual
from fltom.filter.record import RoundRecord
from fltom.reasoner.network import HISTORY, THRESHOLD, Reasoner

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
        probes: The nine that together weighed most, of the sets that were tried.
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
    probes, weights = counterfactual.top_probes(flagged=verdict.flagged)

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
        list(map(weighed, probes.tolist(), weights.tolist())),
        {clients[row]: record.verdicts[clients[row]].score for row in counterfactual.neighbors()},
        dict(reversed(record.histories[client])),
        shares,
        threshold,
    )
