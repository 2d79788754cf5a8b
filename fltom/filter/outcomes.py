"""What becomes of each upload once the controls, the fallbacks and monitor mode have had their say."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from fltom.core.intention import Verdict
from fltom.filter.controls import Controls
from fltom.filter.policy import Policy


class Outcome(NamedTuple):
    """
    Attributes:
        verdict: The one that the caller gets.
        dropped: Whether the filter and the controls leave it out, or would but for monitor mode or a fallback.
        override: What overruled the filter, if anything did.
        camp: While there are two, the one whose model the client was given: 1 or 2.
    """

    verdict: Verdict
    dropped: bool
    override: str | None
    camp: int | None = None

    def plain(self) -> dict[str, Any]:
        """As the audit log holds it."""
        camp = {"camp": self.camp} if self.camp else {}
        return self.verdict.plain() | {"dropped": self.dropped, "override": self.override} | camp


def outcomes_of(
    round: int,
    own: Mapping[Any, Verdict],
    error: Exception | None,
    shares: Mapping[Any, float],
    usable: Callable[[Any], bool],
    controls: Controls,
    policy: Policy,
) -> dict[Any, Outcome]:
    """
    Args:
        own: The filter's own verdicts.
        error: Why screening failed, if it did.
        shares: Each client's share of the round's weight.
        usable: Says whether a client's upload can be averaged.
    """
    overrides = controls.readmitted(own, usable, shares)
    dropped = {client for client, verdict in own.items() if not verdict.admitted and client not in overrides}
    all_rejected = bool(own) and len(dropped) == len(own)
    if option := policy.lenient(round, all_rejected, error):
        overrides |= {client: option for client in dropped if usable(client)}
    verdicts = {**own, **{client: replace(own[client], admitted=True) for client in overrides}}
    policy.report(round, verdicts)
    overrides |= dict.fromkeys(controls.barred_among(own), "reject")
    return {client: Outcome(verdicts[client], client in dropped, overrides.get(client)) for client in own}
