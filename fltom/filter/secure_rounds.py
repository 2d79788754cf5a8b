"""A round behind secure aggregation, after its beliefs were screened: dealing the groups, and judging their means."""

import logging
import warnings
from collections.abc import Collection, Hashable, Mapping
from typing import Any

from torch import nn

from fltom.core.intention import Verdict
from fltom.core.layout import State
from fltom.filter.group_means import Commitments, Group, JudgedMeans
from fltom.filter.group_record import GroupRecord
from fltom.filter.intake import name_of
from fltom.filter.judging import Judged
from fltom.filter.record import RoundRecord

_log = logging.getLogger("fltom")


class SecureRounds:
    """
    Attributes:
        record: What lasts from round to round.
        verdicts: On the last round's groups.
    """

    def __init__(self) -> None:
        self.record = GroupRecord()
        self.clear()

    def clear(self) -> None:
        self._screened: RoundRecord | None = None
        self._failure: str | None = None  # why screening failed, if it did
        self._committed: Commitments | None = None
        self.verdicts: dict[Group, Verdict] = {}

    def begin(self, judged: Judged, trusted: Collection[Hashable]) -> None:
        """Note what the clients claim, and give the known liars among them their verdicts."""
        self._screened, self._failure = judged.record, repr(judged.error) if judged.error else None
        self._committed = Commitments.of(judged.found) if judged.found else None
        if judged.received.formed is None:  # a server that holds the weights can check a claim itself
            verdicts, liars = judged.record.verdicts, self.record.named(judged.record.round, trusted)
            verdicts.update({name: liars[name] for name in liars.keys() & verdicts.keys()})

    def _round(self, *, any_admitted: bool) -> RoundRecord:
        if self._failure and any_admitted:
            raise ValueError(f"screening failed with {self._failure}, so no beliefs are there to check a group against")
        if not self._screened or (any_admitted and not self._committed):
            raise ValueError("groups follow `screen_beliefs`, on the beliefs of `extract_belief(..., additive=True)`")
        return self._screened

    def deal(
        self, verdicts: Mapping[Any, Verdict], size: int, seed: int, trusted: Collection[Hashable]
    ) -> list[tuple[Any, ...]]:
        ids = {name_of(client): client for client, verdict in verdicts.items() if verdict.admitted}
        record = self._round(any_admitted=bool(ids))
        if strangers := ids.keys() - record.verdicts.keys():
            raise ValueError(f"client {min(strangers)} was not screened in round {record.round}")
        dealt = self.record.deal(record.round, ids, size, seed, trusted)
        if ids and not dealt:
            warnings.warn(f"the {len(ids)} admitted clients make no group of {size}", RuntimeWarning, stacklevel=3)
        return [tuple(ids[name] for name in group) for group in dealt]

    def check_dealt(self, groups: Collection[Group]) -> None:
        self.record.check_dealt(self._round(any_admitted=bool(groups)).round, groups)

    def judge(
        self, model: nn.Module, global_state: State, means: Mapping[Group, Any], weights: Mapping[Any, float] | None
    ) -> JudgedMeans:
        assert self._screened and self._committed
        round, judged = self._screened.round, JudgedMeans(model, global_state, means, weights, self._committed)
        self.verdicts = judged.verdicts
        self.record.note(round, judged.failed)
        if not any(verdict.admitted for verdict in judged.verdicts.values()):
            _log.warning(f"round {round}: every group fails. If that goes on, check that `weights` are the sums' own")
        return judged
