"""What the filter does about a backdoor that got in: repairs on schedule, and tracing."""

from collections.abc import Collection, Hashable, Mapping
from typing import Any

from torch import Tensor, nn

from fltom.belief.inputs import Proxy, read_proxy
from fltom.core.layout import Layout, State, frozen_parameters
from fltom.filter.features import FeatureExtractor
from fltom.filter.judging import Judged
from fltom.repair.repairer import Repairer
from fltom.repair.schedule import RepairSchedule
from fltom.repair.tracing import Tracer


class Remedies:
    """
    Attributes:
        repaired: The round after which the model was last repaired, by whomever; or 0.
    """

    def __init__(
        self,
        model: nn.Module,
        features: FeatureExtractor,
        *,
        last_round: int | None,
        pretrained: bool | None,
        traces: bool,
    ) -> None:
        """See `FLToMFilter.pretrained`."""
        self.last_round = last_round
        self.repaired, self._replica, self._schedule = 0, features.replica, None
        if isinstance(last_round, bool):
            raise ValueError(f"repair is the number of the federation's last round, not {last_round}")
        if last_round is not None:
            is_tuned = bool(frozen_parameters(model)) if pretrained is None else pretrained
            repairer = Repairer(model, features.inspection, start=model.state_dict() if is_tuned else None)
            self._schedule = RepairSchedule(repairer, last_round)
        self._tracer = Tracer(self._replica.model, features.inspection) if traces else None
        self._ids: dict[str, Hashable] = {}  # of the traced clients, by their text
        self._broadcast: State | None = None  # in the last round, without the frozen parameters

    def repair_if_due(self, round: int, state: State) -> dict[str, Tensor] | None:
        return self._schedule.after(round, state) if self._schedule else None

    def note_repair(self, round: int) -> None:
        self.repaired = round
        self.forget_updates()

    def forget_updates(self) -> None:
        """Those that were traced are of weights that are gone."""
        if self._tracer:
            self._tracer.clear()

    def note_round(self, judged: Judged, admitted: Collection[Hashable]) -> None:
        if not self._tracer:
            return
        frozen = frozen_parameters(self._replica.model)
        self._broadcast = {name: own.detach().clone() for name, own in judged.state.items() if name not in frozen}
        for client, update in judged.updates(admitted):
            self._ids[str(client)] = client
            self._tracer.add(judged.record.round, str(client), update)

    def trace(self, inputs: Proxy, global_state: State | None) -> dict[Hashable, float]:
        """A client that has not taken part since a restart is named by `str` of its id."""
        if not self._tracer:
            raise ValueError("tracing needs a record of the updates: make the filter with `trace=True`")
        if (state := self._broadcast if global_state is None else global_state) is None:
            raise ValueError("the filter has screened no round since it was made: give `trace` the global state")
        Layout.of_part(self._replica.model, state)
        self._replica.take(state)
        return {self._ids.get(text, text): score for text, score in self._tracer.ranking(read_proxy(inputs)).items()}

    def state_dict(self) -> dict[str, Any]:
        repair = {"repaired": self.repaired, "tried": self._schedule.tried if self._schedule else 0}
        return {"repair": repair} | (self._tracer.state_dict() if self._tracer else {"trace": []})

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.repaired = state["repair"]["repaired"]
        if self._schedule:
            self._schedule.tried = state["repair"]["tried"]
        if self._tracer:
            self._tracer.load_state_dict(state)
