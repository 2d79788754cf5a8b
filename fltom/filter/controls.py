"""An operator's decisions, which stand above the filter's."""

import logging
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from pathlib import Path
from typing import Any, Literal, get_args

from fltom.core import checks
from fltom.core.intention import Verdict
from fltom.core.yaml_text import read_yaml_file

Override = Literal["admit", "reject"]

_log = logging.getLogger("fltom")


def _checked(client: str, choice: object) -> Any:
    if choice not in get_args(Override):
        raise ValueError(f"the override of client {client!r} must be admit or reject, not {choice!r}")
    return choice


def read_overrides(path: Path) -> dict[str, Override]:
    """A YAML file with a line `client: admit` or `client: reject` for each. Every name is text, `007` and `no` too."""
    try:
        found = read_yaml_file(path, as_text=True) or {}
        if not isinstance(found, dict):
            raise ValueError("each line must be `client: admit` or `client: reject`")
        return {client: _checked(client, choice) for client, choice in found.items()}
    except ValueError as error:
        raise ValueError(f"{path} cannot be read: {error}") from error


class Controls:
    """Clients are known by `str` of their ids, as a person would type them.

    Attributes:
        forgotten: The round from which a client's history counts, if it was ever forgotten.
    """

    def __init__(self, file: Path | None) -> None:
        self.forgotten: dict[str, int] = {}
        self._max_dropped: float | None = None
        self._trusted: frozenset[Hashable] = frozenset()
        self._given: dict[str, Override] = {}
        self._file = file
        self._filed = read_overrides(file) if file else {}
        self._met: set[str] = set()  # of the ids that a control names: those that a client has had
        self._reported: set[str] = set()  # and those that were warned of

    @property
    def max_dropped(self) -> float | None:
        return self._max_dropped

    @max_dropped.setter
    def max_dropped(self, share: float | None) -> None:
        self._max_dropped = None if share is None else checks.fraction("max_dropped", float(share))

    @property
    def trusted(self) -> frozenset[Hashable]:
        return self._trusted

    @trusted.setter
    def trusted(self, clients: Iterable[Hashable]) -> None:
        if isinstance(clients, str | bytes) or not isinstance(clients, Iterable):
            raise ValueError(f"trusted must be a collection of client ids, such as [{clients!r}]")
        self._trusted = frozenset(clients)

    def trusted_among(self, clients: Iterable[Hashable]) -> list[Hashable]:
        texts = set(map(str, self._trusted))
        return [client for client in clients if str(client) in texts]

    @property
    def overrides(self) -> dict[str, Override]:
        return self._given | self._filed

    def barred_among(self, clients: Iterable[Hashable]) -> list[Hashable]:
        overrides = self.overrides
        return [client for client in clients if overrides.get(str(client)) == "reject"]

    def override(self, client: Hashable, choice: Override | None) -> None:
        if (name := str(client)) in self._filed:
            raise ValueError(f"client {name!r} is listed in {self._file}: change it there")
        if choice is None:
            self._given.pop(name, None)
        else:
            self._given[name] = _checked(name, choice)

    def reject(self, clients: Iterable[str]) -> None:
        """But for any that the file lists."""
        self._given |= dict.fromkeys(set(clients) - self._filed.keys(), "reject")

    def refresh(self) -> None:
        """Read the file again. A slip in it must not end a federation, or lift the overrides that it held."""
        try:
            filed = read_overrides(self._file) if self._file else {}
        except (OSError, ValueError) as error:
            _log.warning(f"the overrides stay as they were: {error}")
            return
        for client in sorted(self._filed.keys() - filed.keys()):
            _log.warning(f"{self._file} no longer lists client {client!r}, so its `{self._filed[client]}` is lifted")
        self._filed = filed

    def match(self, round: int, clients: Collection[Hashable], has_history: Callable[[str], bool]) -> None:
        """Warn, once each, of the ids in a control that seem to be nobody's. Refuse one that two clients have.

        An id is absent when it is mistyped, and when its client is merely not sampled. So an id that a client has had
        is warned of only if a newcomer is there, who may be that client under a new id.
        """
        named = dict.fromkeys(map(str, self._trusted), "`trusted`") | dict.fromkeys(self.overrides, "an override")
        present = Counter(map(str, clients))
        if shared := [text for text in named if present[text] > 1]:
            raise ValueError(f"{named[shared[0]]} names {shared[0]!r}, and two clients have ids that read so")
        self._met |= named.keys() & present.keys()
        self._reported -= present.keys()
        newcomers = any(text not in named and not has_history(text) for text in present)
        for text in sorted(named.keys() - present.keys() - self._reported):
            if text not in self._met and not has_history(text):
                problem = "no client has had that id"
            elif newcomers:
                problem = "that client is absent while a new one is here: its id may have changed"
            else:
                continue
            _log.warning(f"round {round}: {named[text]} names {text!r}, but {problem}")
            self._reported.add(text)

    def readmitted(
        self, verdicts: Mapping[Any, Verdict], usable: Callable[[Any], bool], weights: Mapping[Any, float]
    ) -> dict[Any, str]:
        """The rejected clients who are admitted after all, and by which control."""
        overrides = self.overrides
        cleared = [client for client, verdict in verdicts.items() if verdict.admitted]
        rejected = [client for client, verdict in verdicts.items() if not verdict.admitted]
        found = {client: "admit" for client in rejected if overrides.get(str(client)) == "admit" and usable(client)}
        # With nobody cleared, no honest update would bound those that the cap lets in. The fallbacks decide then.
        if self.max_dropped is not None and cleared:
            # An upload that cannot be averaged has no weight, or malformed ones could use up the allowance.
            suspects = [client for client in rejected if client not in found and usable(client)]
            total = sum(weights[client] for client in (*suspects, *found, *cleared))
            left = self.max_dropped * total * (1 + 1e-9)
            for client in sorted(suspects, key=lambda client: (-verdicts[client].score, str(client))):
                if weights[client] <= left:
                    left -= weights[client]
                else:
                    found[client] = "max_dropped"
        return found

    def state_dict(self) -> dict[str, Any]:
        return {"overrides": dict(self._given), "forgotten": dict(self.forgotten), "max_dropped": self.max_dropped}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """An override that was set before the load stands."""
        self._given = state["overrides"] | self._given
        self.forgotten = dict(state["forgotten"])
        self.max_dropped = state["max_dropped"]
