"""When the attackers attack."""

from dataclasses import dataclass

from fltom.core import checks


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """When the attackers attack. In any other round they are honest, and count as honest.

    Args:
        start: The first round of the attack; rounds count from 1.
        stop: The last, if they leave.
        active: Attack for this many rounds at a time.
        idle: Then behave for this many.
        swap_by: Each attacker swaps roles for good with an honest client, at a random round from 2 to this one.
    """

    start: int = 1
    stop: int | None = None
    active: int = 1
    idle: int = 0
    swap_by: int | None = None

    def __post_init__(self) -> None:
        checks.at_least("schedule.start", 1, self.start)
        checks.at_least("schedule.active", 1, self.active)
        checks.at_least("schedule.idle", 0, self.idle)
        if self.stop is not None:
            checks.at_least("schedule.stop", self.start, self.stop)
        if self.swap_by is not None:
            checks.at_least("schedule.swap_by", 2, self.swap_by)

    def attacks_in(self, round: int) -> bool:
        """
        >>> [r for r in range(1, 11) if Schedule(start=3, active=2, idle=3).attacks_in(r)]
        [3, 4, 8, 9]
        """
        return (
            self.start <= round <= (self.stop or round)
            and (round - self.start) % (self.active + self.idle) < self.active
        )
