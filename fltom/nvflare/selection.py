"""Lets only the admitted sites choose the best model."""

from collections.abc import Iterable

from nvflare.apis.fl_context import FLContext
from nvflare.app_common.app_event_type import AppEventType
from nvflare.app_common.widgets.intime_model_selector import IntimeModelSelector

_SUMS = ("validation_metric_weighted_sum", "raw_validation_metric_weighted_sum", "validation_metric_sum_of_weights")


class HeldSelector:
    """`IntimeModelSelector` adds up each site's metric as it arrives, and chooses before there are any verdicts.

    So each site's part is taken out of the sums at once, which leaves the selector nothing to choose by. After
    screening, the admitted sites' parts are put back, and it is asked again.
    """

    def __init__(self, selector: IntimeModelSelector) -> None:
        self._selector = selector
        self._parts: dict[str, dict[str, float]] = {}

    def hold(self, site: str) -> None:
        """Call it after each site's result has arrived."""
        part = {name: getattr(self._selector, name) for name in _SUMS}
        if any(part.values()):  # a late result of an earlier round adds nothing, and replaces nothing
            self._parts[site] = part
        for name in _SUMS:
            setattr(self._selector, name, 0)

    def choose(self, sites: Iterable[str], fl_ctx: FLContext) -> None:
        """Call it at the end of each round, while the global model is still the one that the sites have scored."""
        parts = [self._parts[site] for site in sites if site in self._parts]
        for name in _SUMS:
            setattr(self._selector, name, sum(part[name] for part in parts))
        self._parts = {}
        self._selector.handle_event(AppEventType.BEFORE_AGGREGATION, fl_ctx)
