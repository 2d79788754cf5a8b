"""What a client intends, and the verdict on it."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, NamedTuple


class Intention(StrEnum):
    """The paper's five classes, and `malicious` for a verdict that does not tell the four attacks apart."""

    BENIGN = "benign"
    BYZANTINE = "byzantine"
    BELIEF = "belief"
    DATA = "data"
    BLEND = "blend"
    MALICIOUS = "malicious"


# A reasoner's outputs by their number. Corpora and weights store positions in these tuples.
CLASSES = {
    5: (Intention.BENIGN, Intention.BYZANTINE, Intention.BELIEF, Intention.DATA, Intention.BLEND),
    2: (Intention.BENIGN, Intention.MALICIOUS),
}


class Evidence(NamedTuple):
    """One measurement of an upload that counted against it.

    Attributes:
        kind: `length`, `direction`, `likeness`, `labels`, `outputs`, `shift`, `buffers`, `claim`, `trigger` or
            `sharing`.
        text: The measurement in words, with both figures.
        value: The client's.
        cohort: The median of the clients who were not flagged.
        weight: The log odds of an attack that it adds by itself; None if a fixed rule went by it.
        classes: For `labels`, the class whose predictions move, and the one that they move to.
    """

    kind: str
    text: str
    value: float
    cohort: float
    weight: float | None = None
    classes: tuple[int, ...] = ()


@dataclass(frozen=True)
class Verdict:
    """The judgement of one client in one round.

    Attributes:
        admitted: Whether the upload takes part in aggregation.
        intention: The likeliest intention; `benign` unless the client is flagged.
        score: From 0, honest, to 1, malicious.
        reason: Why the client is flagged, or is left out without blame; empty otherwise.
        evidence: Up to three measurements that the reason names, the strongest first.
    """

    admitted: bool
    intention: Intention
    score: float
    reason: str = ""
    evidence: tuple[Evidence, ...] = ()

    @property
    def flagged(self) -> bool:
        """Whether the filter suspects an attack. In monitor mode, a flagged client is admitted all the same."""
        return self.intention != Intention.BENIGN

    def plain(self) -> dict[str, Any]:
        """As JSON can hold it."""
        return vars(self) | {"evidence": [piece._asdict() for piece in self.evidence]}

    @classmethod
    def from_plain(cls, given: Mapping[str, Any]) -> "Verdict":
        evidence = tuple(Evidence(**piece | {"classes": tuple(piece["classes"])}) for piece in given["evidence"])
        return cls(given["admitted"], Intention(given["intention"]), given["score"], given["reason"], evidence)

    @classmethod
    def rejection(cls, reason: str, intention: Intention = Intention.MALICIOUS) -> "Verdict":
        return cls(False, intention, 1.0, reason)

    @classmethod
    def left_out(cls, reason: str, score: float = 0.0) -> "Verdict":
        """Not admitted, and not blamed."""
        return cls(False, Intention.BENIGN, score, reason)


ADMITTED = Verdict(True, Intention.BENIGN, 0.0)
