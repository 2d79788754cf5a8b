"""What the filter's user decides: how strict it is, whether it only watches, and what happens when it cannot help."""

import logging
import math
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, get_args

from fltom.core import checks
from fltom.core.intention import Verdict

Fallback = Literal["keep", "admit", "raise"]
OnSplit = Literal["camps", "majority", "admit"]

_log = logging.getLogger("fltom")


@dataclass(frozen=True, kw_only=True)
class Policy:
    """See `FLToMFilter.pretrained`."""

    monitor: bool = False
    on_all_rejected: Fallback = "keep"
    on_error: Fallback = "keep"
    on_split: OnSplit = "camps"

    def __post_init__(self) -> None:
        for name, kind in (("on_all_rejected", Fallback), ("on_error", Fallback), ("on_split", OnSplit)):
            if (value := getattr(self, name)) not in get_args(kind):
                raise ValueError(f"{name} must be one of {', '.join(get_args(kind))}, not {value!r}")

    def report_split(self, round: int, clients: int) -> None:
        outcome = "both are admitted" if self.on_split == "admit" or clients == 2 else "the larger is taken for honest"
        _log.warning(f"round {round}: the cohort is split into two camps that label differently, and {outcome}")

    def lenient(self, round: int, all_rejected: bool, error: Exception | None) -> str | None:
        """The option by which every upload that can be averaged is admitted in this round, if any."""
        option = "monitor" if self.monitor else None
        if error or (all_rejected and not self.monitor):
            name = "on_error" if error else "on_all_rejected"
            cause = f"screening failed ({type(error).__name__}: {error})" if error else "every client was rejected"
            if getattr(self, name) == "raise":
                raise RuntimeError(f"in round {round}, {cause}") from error
            option = option or (name if getattr(self, name) == "admit" else None)
            outcome = "the well-formed uploads are admitted" if option else "the model is kept as it is"
            warnings.warn(f"in round {round}, {cause}, so {outcome}", RuntimeWarning, stacklevel=6)
        return option

    @staticmethod
    def report(round: int, verdicts: Mapping[Any, Verdict]) -> None:
        for client, verdict in verdicts.items():
            objection = "flagged" if verdict.flagged else "in doubt"
            outcome = (
                "left out" if not verdict.admitted else f"{objection}, but admitted" if verdict.reason else "admitted"
            )
            message = f"round {round}: client {client!r} scores {verdict.score:.3f} and is {outcome}"
            _log.log(*((logging.INFO, f"{message}: {verdict.reason}") if verdict.reason else (logging.DEBUG, message)))


def calibrated_threshold(clean_rounds: Iterable[Mapping[Any, Verdict]], rate: float) -> float:
    """The score that at most this share of further honest ones exceed, if they are like these.

    It is never higher than the scores of at least two clients reach, so that one odd site does not set it.

    >>> from fltom import Intention
    >>> calibrated_threshold([{i: Verdict(True, Intention.BENIGN, i / 100) for i in range(1, 20)}], 0.1)
    0.18
    """
    checks.fraction("false_positive_rate", checks.positive("false_positive_rate", rate))
    # A score of exactly 0 or 1 comes from a rule, which no threshold changes.
    scored = [
        (client, verdict.score)
        for verdicts in clean_rounds
        for client, verdict in verdicts.items()
        if 0 < verdict.score < 1
    ]
    scores, highest = (
        sorted(score for _, score in scored),
        sorted(dict(sorted(scored, key=lambda pair: pair[1])).values()),
    )
    rank = max(1, math.ceil((len(scores) + 1) * (1 - rate) - 1e-9))
    if rank > len(scores):
        needed = max(1, math.ceil(1 / rate) - 1)
        raise ValueError(f"a false_positive_rate of {rate} needs {needed} scores, and these rounds hold {len(scores)}")
    return min(scores[rank - 1], *highest[-2:])
