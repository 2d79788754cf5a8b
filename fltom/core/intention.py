"""What a client intends, and the verdict on it."""

from dataclasses import dataclass
from enum import StrEnum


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


@dataclass(frozen=True)
class Verdict:
    """The judgement of one client in one round.

    Attributes:
        admitted: Whether the upload takes part in aggregation.
        intention: The likeliest intention; `benign` unless the client is flagged.
        score: From 0, honest, to 1, malicious.
        reason: Why the client is flagged, or is left out without blame; empty otherwise.
    """

    admitted: bool
    intention: Intention
    score: float
    reason: str = ""

    @property
    def flagged(self) -> bool:
        """Whether the filter suspects an attack. In monitor mode, a flagged client is admitted all the same."""
        return self.intention != Intention.BENIGN

    @classmethod
    def rejection(cls, reason: str, intention: Intention = Intention.MALICIOUS) -> "Verdict":
        return cls(False, intention, 1.0, reason)

    @classmethod
    def left_out(cls, reason: str, score: float = 0.0) -> "Verdict":
        """Not admitted, and not blamed."""
        return cls(False, Intention.BENIGN, score, reason)


ADMITTED = Verdict(True, Intention.BENIGN, 0.0)
