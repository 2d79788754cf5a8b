"""A model for each camp, while a cohort is split and nothing says which camp is right.

The first camp trains the global model, and the second a model that the filter keeps. Each is screened by itself, and a
client whose labels look wrong in its camp goes over to the other, unless they looked worse there.
"""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from torch import Tensor

from fltom.core.intention import Verdict
from fltom.core.layout import State
from fltom.filter.bounds import Standing
from fltom.filter.camp_signs import (
    Likeness,
    compared,
    dissenter_of_pair,
    dissenters,
    fit_to_labels,
    is_lone_pair,
    poisoners,
)
from fltom.filter.controls import Controls, Override
from fltom.filter.even_camps import even_camp
from fltom.filter.judging import Judged
from fltom.filter.scoring import Scorer

CONFIRMED = 2  # rounds in a row with a split, after which the second model begins
PATIENCE = 10  # such rounds, after which a loop with one model is stopped
LEAST_SHARE = 0.3  # of the clients, which a camp must keep. It takes over a third to begin one
YOUNG = 7  # rounds, for which two models are too alike to be compared
_STOPPED = (
    "for {rounds} rounds in a row the cohort has been split into two camps that label differently, and nothing says "
    "which is right. Round {round} was not played, and nothing is lost. To go on, send each client "
    "`guard.state_for(client, global_state)`, so that each camp gets a model; or name a client who is right in "
    '`trusted`, or give `labels`; or choose `on_split="majority"` or `on_split="admit"`'
)

Mean = Callable[[Judged, Mapping[Any, Standing]], dict[str, Tensor]]  # of these clients' uploads, on these terms

_log = logging.getLogger("fltom")


@dataclass(frozen=True)
class Division:
    """How things stand after a round. Clients are known by `str` of their ids.

    Attributes:
        streak: For how many rounds in a row the cohort has been split, while it has one model.
        since: The round in which the second model began.
        left: For each client who has changed camps, its score when it last did.
        model: The second camp's.
        handover: If the camps are to end, the second model's share of the one that goes on.
        ended: That has happened.
        repaired: Both models were repaired, so their weights have nothing in common any more.
    """

    round: int = 0
    streak: int = 0
    since: int = 0
    first: frozenset[str] = frozenset()
    second: frozenset[str] = frozenset()
    left: Mapping[str, float] = field(default_factory=dict)
    model: State | None = None
    handover: float | None = None
    ended: bool = False
    repaired: bool = False

    def second_state(self, global_state: State) -> dict[str, Tensor]:
        assert self.model is not None
        model = self.model
        return {name: model.get(name, like).to(like) for name, like in global_state.items()}

    def stored(self, prefix: str) -> dict[str, Any]:
        plain = vars(self) | {
            "first": sorted(self.first),
            "second": sorted(self.second),
            "model": list(self.model or ()),
        }
        return {prefix: plain} | {f"{prefix}/{name}": own for name, own in (self.model or {}).items()}

    @classmethod
    def restored(cls, prefix: str, state: Mapping[str, Any]) -> "Division":
        if not (plain := state[prefix]):
            return cls()
        model = {name: state[f"{prefix}/{name}"] for name in plain["model"]} or None
        return cls(**plain | {"first": frozenset(plain["first"]), "second": frozenset(plain["second"]), "model": model})


class Choice(NamedTuple):
    """The operator's: the second model's share of the one that goes on, and the clients of the other camp."""

    handover: float
    losers: list[str]


class Camps:
    """
    Attributes:
        served: The caller sends each client `state_for` it, so a second model can be trained.
        scorer: The second camp's.
    """

    def __init__(self, new_scorer: Callable[[], Scorer]) -> None:
        self._new_scorer = new_scorer
        self.served, self.scorer = False, new_scorer()
        self._choice: Choice | None = None
        self._before = self._after = Division()  # the latest round, so that it can be screened again

    @property
    def exist(self) -> bool:
        """Before or after the latest round."""
        return bool(self._before.model or self._after.model)

    def at(self, round: int) -> Division:
        """What this round begins with."""
        division = self._after if round > self._after.round else self._before
        return Division() if division.ended or round < self._after.round else division

    def _keep(self, round: int, division: Division) -> None:
        if round >= self._after.round:
            self._before, self._after = self.at(round), replace(division, round=round)

    def watch(self, judged: Judged, mean: Mean | None) -> None:
        """Note a round with one model, and begin the second if it is due. With no `mean`, there can be none."""
        round, dissenting, self._choice = judged.record.round, self._dissenters(judged), None
        streak = self.at(round).streak + 1 if dissenting else 0
        if not (self.served and mean):
            if streak >= PATIENCE:
                raise RuntimeError(_STOPPED.format(rounds=streak, round=round))
        elif streak >= CONFIRMED:
            return self._begin(judged, dissenting, mean)
        elif second := even_camp(judged, self.scorer.reasoner):
            return self._begin(judged, second, mean)
        return self._keep(round, Division(streak=streak))

    def _begin(self, judged: Judged, second: list[Any], mean: Mean) -> None:
        round, members = judged.record.round, frozenset(map(str, second))
        _log.warning(f"round {round}: a second camp of {len(second)} clients gets a model of its own")
        model = mean(judged, dict.fromkeys(second, Standing()))
        first = frozenset(map(str, judged.received.clients)) - members
        self.scorer = self._new_scorer()
        self._keep(round, Division(since=round, first=first, second=members, model=model))

    def _dissenters(self, judged: Judged) -> list[Any]:
        if is_lone_pair(judged):
            return dissenter_of_pair(judged, self._new_scorer)
        return dissenters(judged, self.scorer.poisoner)

    def play(
        self, first: Judged, judge_second: Callable[[Scorer, State], Judged], mean: Mean, controls: Controls
    ) -> Judged:
        """Screen the second camp after the first, train its model, and see who moves and whether the camps end."""
        round, division = first.record.round, self.at(first.record.round)
        state = division.second_state(first.state)
        likeness = compared(first, state) if round - division.since >= YOUNG else None
        second = judge_second(self.scorer, state)
        admitted = {name: verdict.admitted for name, verdict in second.record.verdicts.items()}
        self.scorer.means.admit(round, admitted)
        names = {client: name for client, name in second.received.names.items() if admitted[name]}
        model = mean(second, {client: self.scorer.standings.get(name, Standing()) for client, name in names.items()})
        division = replace(self._after_moves(division, first, second, controls.overrides), model=model)
        handover = self._anchored(division, first, second, set(map(str, controls.trusted)))
        self._keep(round, replace(division, handover=_ending(division, likeness) if handover is None else handover))
        return second

    def _after_moves(
        self, division: Division, first: Judged, second: Judged, overrides: Mapping[str, Override]
    ) -> Division:
        """A client that an override admits is in the first camp, and one that it rejects is in neither."""
        leaving, returning = (self._movers(camp, division.left) for camp in (first, second))
        everyone = division.first | division.second | set(map(str, first.received.clients))
        members = division.second.difference(returning).union(leaving).difference(overrides)
        others = frozenset(client for client in everyone - members if overrides.get(client) != "reject")
        return replace(division, first=others, second=members, left={**division.left, **leaving, **returning})

    def _movers(self, camp: Judged, left: Mapping[str, float]) -> dict[str, float]:
        """Who goes over to the other camp, with their scores.

        An honest holder of a rare class can look wrong in both. It must not get the wrong model in every other round.
        """
        verdicts = camp.verdicts
        scores = {str(client): verdicts[client].score for client in poisoners(camp, self.scorer.poisoner)}
        return {client: score for client, score in scores.items() if score >= left.get(client, 0)}

    def _anchored(self, division: Division, first: Judged, second: Judged, trusted: set[str]) -> float | None:
        """0 if the operator or an anchor says that the first camp is right, and 1 if the second."""
        if self._choice:
            return self._choice.handover
        in_first, in_second = bool(trusted & division.first), bool(trusted & division.second)
        if in_first != in_second:
            return float(in_second)
        fits = fit_to_labels(first), fit_to_labels(second)
        return None if fits[0] is None or fits[1] is None else float(fits[1] > fits[0])

    def choose(self, round: int, client: str) -> None:
        division = self.at(round)
        if not division.second:
            raise ValueError("there is no camp to choose: the federation has one model")
        if client not in division.first | division.second:
            raise ValueError(f"client {client!r} is in neither camp")
        is_second = client in division.second
        self._choice = Choice(float(is_second), sorted(division.first if is_second else division.second))

    def handover_after(self, round: int) -> float | None:
        """See `Division`."""
        return self._after.handover if self._after.round == round else None

    def finish(self, state: State, first: Scorer) -> tuple[State, list[str]]:
        """The one model that goes on from the first camp's `state`; and the clients whom the operator chose against."""
        division = self._after
        assert division.handover is not None
        share, second = division.handover, division.second_state(state)
        if not division.ended:
            outcome = {0.0: "the first camp's", 1.0: "the second camp's"}.get(share, "the mean of both")
            _log.warning(f"round {division.round}: there is one model again, {outcome}")
            if share == 1:
                first.load_state_dict(self.scorer.state_dict())
            elif share:  # the second camp's bad records there were made under a model that is gone
                first.restart(strangers=self.scorer.memory.clients)
            self._after = replace(division, ended=True)
        losers = self._choice.losers if self._choice and self._choice.handover == share else []
        return {name: _mixed(own, second[name], share) for name, own in state.items()}, losers

    def repair(self, round: int, like: State, repaired: Callable[[State], State | None]) -> None:
        """Give the second model, if there is one after this round, what `repaired` makes of it."""
        division = self.at(round + 1)
        if division.model and (state := repaired(division.second_state(like))):
            model = {name: state.get(name, own) for name, own in division.model.items()}
            self._after = replace(division, model=model, repaired=True)
            self.scorer.restart()

    def clear(self) -> None:
        self._before, self._after, self._choice = Division(), Division(), None

    def state_dict(self) -> dict[str, Any]:
        own = {"camps": {"served": self.served, "choice": self._choice and list(self._choice)}}
        scorer = {f"camps/scorer/{key}": value for key, value in self.scorer.state_dict().items()}
        return own | self._before.stored("camps/before") | self._after.stored("camps/after") | scorer

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        own = state["camps"]
        self.served, self._choice = self.served or own["served"], own["choice"] and Choice(*own["choice"])
        self._before, self._after = (Division.restored(f"camps/{when}", state) for when in ("before", "after"))
        self.scorer = self._new_scorer()
        if scorer := {
            key.removeprefix("camps/scorer/"): state[key] for key in state if key.startswith("camps/scorer/")
        }:
            self.scorer.load_state_dict(scorer)


def _ending(division: Division, likeness: Likeness | None) -> float | None:
    """The handover, if a camp has dwindled or the two agree."""
    share = len(division.second) / max(1, len(division.first | division.second))
    if min(share, 1 - share) < LEAST_SHARE:
        return float(share > 0.5)
    if likeness and likeness.same_labels:
        return share if likeness.can_be_averaged and not division.repaired else 0.0
    return None


def _mixed(first: Tensor, second: Tensor, share: float) -> Tensor:
    if share in (0, 1) or not first.is_floating_point():
        return (second if share == 1 else first).clone()
    return first.lerp(second, share).where(first.isfinite(), first)


def in_second_camp(verdict: Verdict) -> Verdict:
    """What the caller is told of a verdict there. Nobody in that camp has a part in the global model."""
    return replace(verdict, admitted=False, reason=verdict.reason or "it trains the second camp's model")
