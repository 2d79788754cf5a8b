"""An operator's decisions, which stand above the filter's."""

import logging
from collections.abc import Callable, Hashable, Mapping
from pathlib import Path
from typing import Any, Literal, get_args

import yaml

from fltom.core import checks
from fltom.core.intention import Verdict

Override = Literal["admit", "reject"]

_log = logging.getLogger("fltom")


def _checked(client: str, choice: object) -> Any:
    if choice not in get_args(Override):
        raise ValueError(f"the override of client {client!r} must be admit or reject, not {choice!r}")
    return choice


def read_overrides(path: Path) -> dict[str, Override]:
    """A YAML file with a line `client: admit` or `client: reject` for each. Every name is text, `007` and `no` too."""
    try:
        found = yaml.load(path.read_bytes(), yaml.BaseLoader) or {}
        if not isinstance(found, dict):
            raise ValueError("each line must be `client: admit` or `client: reject`")
        return {client: _checked(client, choice) for client, choice in found.items()}
    except (yaml.YAMLError, ValueError) as error:
        raise ValueError(f"{path} cannot be read: {error}") from error


class Controls:
    """Clients are known by `str` of their ids, as a person would type them.

    Attributes:
        forgotten: The round from which a client's history counts, if it was ever forgotten.
    """

    def __init__(self, max_dropped: float | None, file: Path | None) -> None:
        self.max_dropped = max_dropped
        self.forgotten: dict[str, int] = {}
        self._file, self._filed, self._given = file, read_overrides(file) if file else {}, dict[str, Override]()

    @property
    def max_dropped(self) -> float | None:
        return self._max_dropped

    @max_dropped.setter
    def max_dropped(self, share: float | None) -> None:
        self._max_dropped = None if share is None else checks.fraction("max_dropped", float(share))

    @property
    def overrides(self) -> dict[str, Override]:
        return self._given | self._filed

    def override(self, client: Hashable, choice: Override | None) -> None:
        if (name := str(client)) in self._filed:
            raise ValueError(f"client {name!r} is listed in {self._file}: change it there")
        if choice is None:
            self._given.pop(name, None)
        else:
            self._given[name] = _checked(name, choice)

    def refresh(self) -> None:
        """Read the file again. A slip in it must not end a federation, or lift the overrides that it held."""
        try:
            self._filed = read_overrides(self._file) if self._file else {}
        except (OSError, ValueError) as error:
            _log.warning(f"the overrides stay as they were: {error}")

    def readmitted(
        self, verdicts: Mapping[Any, Verdict], usable: Callable[[Any], bool], weights: Mapping[Any, float] | None
    ) -> dict[Any, str]:
        """The rejected clients who are admitted after all, and by which control. Without `weights` there is no cap."""
        overrides = self.overrides
        rejected = [client for client, verdict in verdicts.items() if not verdict.admitted]
        found = {client: "admit" for client in rejected if overrides.get(str(client)) == "admit" and usable(client)}
        if self.max_dropped is not None and weights is not None:
            # An upload that cannot be averaged has no weight, or malformed ones could use up the allowance.
            open_ = [client for client in rejected if client not in found and usable(client)]
            total = sum(weights[it] for it in (*open_, *found, *(it for it in verdicts if verdicts[it].admitted)))
            left = self.max_dropped * total * (1 + 1e-9)
            for client in sorted(open_, key=lambda it: (-verdicts[it].score, str(it))):
                if weights[client] <= left:
                    left -= weights[client]
                else:
                    found[client] = "max_dropped"
        return found

    def state_dict(self) -> dict[str, Any]:
        return {"overrides": dict(self._given), "forgotten": dict(self.forgotten), "max_dropped": self.max_dropped}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """What was set before the load stands."""
        self._given, self.forgotten = state.get("overrides", {}) | self._given, dict(state.get("forgotten", {}))
        self.max_dropped = state.get("max_dropped") if self.max_dropped is None else self.max_dropped
