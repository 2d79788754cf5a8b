"""FLToM with one part taken away, for `ablation-table.yaml`. The shipped weights are not trained again without it."""

import math
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any, Literal
from unittest.mock import patch

import torch
from torch import Tensor

from fltom.core.intention import Verdict
from fltom.defenses.fltom import FLToM
from fltom.reasoner.inputs import CLAIM_FEATURES, ReasonerInputs
from fltom.reasoner.update_features import update_features
from fltom.simulation.rounds import Server, View

DEVIATIONS = slice(80, 120)  # of a client's features: asinh(z) / 2, with z in median deviations from the cohort


def _alone(_: object, given: tuple[Tensor, ReasonerInputs]) -> tuple[Tensor, ReasonerInputs]:
    beliefs, inputs = given
    own = torch.arange(len(beliefs))
    return beliefs, inputs._replace(edges=own.expand(2, -1), relations=0 * inputs.relations[own], rounds=own)


def _present(_: object, given: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
    states, recent = given
    return states, recent.where(torch.arange(recent.shape[1]) == 0, -1)


def _usual_features(*given: Any) -> Tensor:
    features = update_features(*given)
    return features.median(0).values.repeat(len(features), 1)  # torch's median misreads an expanded tensor


class Ablated(FLToM):
    def __init__(
        self, *, without: Literal["graph", "history", "features", "trail", "network"], limit: float = 6.0
    ) -> None:
        """
        Args:
            without: In the network's place stands a plain threshold on its features, with no trail and no debts.
            limit: That threshold, in median deviations from the cohort.
        """
        super().__init__()
        self.without, self.limit = without, limit

    def setup(self, server: Server) -> None:
        super().setup(server)
        without, reasoner = self.without, self.guard.reasoner
        if without == "graph":
            reasoner.communication.register_forward_pre_hook(_alone)
        if without == "history":
            reasoner.history.register_forward_pre_hook(_present)
        reasoner.belief.register_forward_pre_hook(lambda _, given: setattr(self, "features", given[0].clients))

    def _past_the_limit(self, probabilities: Tensor) -> Tensor:
        far = (2 * self.features[:, DEVIATIONS]).sinh().abs().amax(1) > self.limit
        return torch.where(far | (self.features[:, -CLAIM_FEATURES] > 1), 12.0, -12.0).double()

    def screen(self, view: View) -> Sequence[Verdict]:
        replaced: dict[str, Any] = (
            {"filter.scoring.update_features": _usual_features} if self.without == "features" else {}
        )
        if self.without in ("trail", "network"):
            replaced["filter.trail.FEWEST"] = math.inf
        if self.without == "network":
            replaced |= {"filter.adjustments.log_odds": self._past_the_limit, "filter.standing.MOST_DEBT": 0.0}
        with ExitStack() as stack:
            for name, value in replaced.items():
                stack.enter_context(patch(f"fltom.{name}", value))
            return super().screen(view)
