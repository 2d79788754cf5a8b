"""The files that a filter keeps as it goes: its state file and its audit log."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from fltom.core.locks import SoleWriter
from fltom.filter import state_file
from fltom.filter.audit import AuditLog
from fltom.reasoner.memory import Memory


class Files:
    """Either may be absent. No other process can write them while this object lives."""

    def __init__(self, state: Path | None = None, log: Path | None = None) -> None:
        if state and log and state.resolve() == log.resolve():
            raise ValueError(f"log and state_file must be two files, and both are {log}")
        self._writers = [SoleWriter(path) for path in (state, log) if path]
        self.state = state
        self.log = AuditLog(log) if log else None

    @property
    def last_logged_round(self) -> int:
        return (self.log and self.log.last_round) or 0

    def claim(self) -> None:
        for writer in self._writers:
            writer.claim()

    def write(self, memory: Memory, state_of: Callable[[Iterable[str] | None], dict[str, Any]]) -> None:
        """Bring both up to date, which includes whatever an earlier call failed to write.

        The state comes first. So a log is ahead of its state only if rounds were played without that state.

        Args:
            memory: The filter's, which knows whose histories have changed.
            state_of: Gives the filter's state with the histories of some clients, or with None of all.
        """
        self.claim()
        if self.state:
            if memory.changed is None or not state_file.is_database(self.state):
                state_file.create(self.state, state_of(None))
            else:
                state_file.update(self.state, state_of(memory.changed), memory.changed)
            memory.changed = set()
        if self.log:
            self.log.flush()
