"""What the filter remembers of groups: how a round was dealt, and which groups failed."""

from collections.abc import Collection, Hashable, Mapping
from typing import Any

import torch

from fltom.core.intention import Evidence, Intention, Verdict
from fltom.filter.group_means import Group
from fltom.filter.intake import name_of
from fltom.secure import liars
from fltom.secure.dealing import dealt
from fltom.secure.liars import Case, Result


class GroupRecord:
    """The groups of the latest round that had any, and the recent groups' results."""

    def __init__(self) -> None:
        self._round, self._dealt, self._results = 0, list[tuple[str, ...]](), list[Result]()

    def _cases(self, round: int, trusted: Collection[Hashable]) -> dict[str, Case]:
        return liars.cases([result for result in self._results if result.round < round], set(map(name_of, trusted)))

    def named(self, round: int, trusted: Collection[Hashable]) -> dict[str, Verdict]:
        """The verdicts on those whom the earlier rounds show to be liars."""
        cases = self._cases(round, trusted)
        if not any(case.is_named for case in cases.values()):
            return {}
        others = [case for case in cases.values() if not case.is_named]
        usual = float(torch.tensor([case.failures / case.groups for case in others] or [0.0]).median())
        return {name: _liars_verdict(case, usual) for name, case in cases.items() if case.is_named}

    def deal(
        self, round: int, names: Collection[str], size: int, seed: int, trusted: Collection[Hashable]
    ) -> list[tuple[str, ...]]:
        """A round is dealt once. Two deals would give sums whose difference is one client's update."""
        if round < self._round:
            raise ValueError(f"round {self._round} has been dealt, so the groups of round {round} are no longer known")
        if round > self._round or not self._dealt:
            cases = self._cases(round, trusted)
            probabilities = {name: cases.get(name, Case()).probability for name in names}
            self._round, self._dealt = round, dealt(probabilities, size, seed)
        if any(len(group) < size for group in self._dealt):
            raise ValueError(f"round {round} has been dealt into groups of fewer than {size}, and is dealt only once")
        return [group for group in self._dealt if all(name in names for name in group)]

    def check_dealt(self, round: int, groups: Collection[Any]) -> None:
        """Each must be one of the round's, or what is left of one."""
        homes = {name: home for home in self._dealt for name in home} if round == self._round else {}
        summed = set[object]()
        for group in groups:
            names = list(map(name_of, group)) if isinstance(group, tuple) else []
            own = {homes.get(name) for name in names}
            if len(own) != 1 or None in own or len(set(names)) < max(2, len(names)):
                raise ValueError(f"{group!r} is not one of the tuples that `groups` gave for round {round}")
            if own <= summed:
                raise ValueError(f"the group of {group[0]!r} was summed twice, which can give away an update")
            summed |= own

    def note(self, round: int, failed: Mapping[Group, bool]) -> None:
        """In the place of any earlier results of that round."""
        new = [Result(round, tuple(map(name_of, group)), own) for group, own in failed.items()]
        self._results = liars.recent([result for result in self._results if result.round != round] + sorted(new))

    def forget(self, name: str) -> None:
        self._results = liars.without(self._results, name)

    def state_dict(self) -> dict[str, Any]:
        results = [[round, list(members), failed] for round, members, failed in self._results]
        return {"groups": {"round": self._round, "dealt": list(map(list, self._dealt)), "results": results}}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        stored = state["groups"]
        self._round, self._dealt = stored["round"], list(map(tuple, stored["dealt"]))
        self._results = [Result(round, tuple(members), failed) for round, members, failed in stored["results"]]


def _liars_verdict(case: Case, usual: float) -> Verdict:
    text = f"{case.failures} of its last {case.groups} groups failed, {case.proofs} with every other member cleared"
    evidence = Evidence("groups", text, case.failures / case.groups, usual)
    return Verdict(False, Intention.BLEND, case.probability, f"it does not send what it claims: {text}", (evidence,))
