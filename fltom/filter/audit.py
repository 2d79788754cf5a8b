"""The audit log: a JSON line for each client and round. Lines are only ever added."""

import errno
import json
import os
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from itertools import chain
from pathlib import Path
from typing import Any

from fltom.core.storage import PRIVATE, check_version

FORMAT_VERSION = 1
_START = b'{"format_version"'
_NEEDED = {"round", "client", "admitted", "dropped", "intention", "score", "reason", "evidence", "override"}
_NEEDED |= {"size", "weight", "threshold", "monitor"}

Entry = dict[str, Any]


def _lines(path: Path) -> Iterator[tuple[bytes, Entry | None]]:
    """Each line with its entry. One that is empty has none, nor has a last one that a crash cut off."""
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            try:
                entry = json.loads(line) if line.strip() else None
            except ValueError as error:
                if line.endswith(b"\n") or b"\r" in line or not _START.startswith(line.rstrip(b"\0")[: len(_START)]):
                    raise ValueError(f"line {number} of {path} is not one of a FLToM audit log: {error}") from error
                entry = None
            if entry is not None:
                if not isinstance(entry, dict) or "format_version" not in entry:
                    raise ValueError(f"line {number} of {path} is not one of a FLToM audit log")
                check_version(path, entry["format_version"], FORMAT_VERSION)
                if missing := _NEEDED - entry.keys():
                    raise ValueError(f"line {number} of {path} lacks {min(missing)!r}")
            yield line, entry


def entries(path: Path) -> Iterator[Entry]:
    """In the order in which they were written. Of several for one client and round, the last holds."""
    return (entry for _, entry in _lines(path) if entry)


class AuditLog:
    def __init__(self, path: Path) -> None:
        """Check the file, or make it, and drop a last line that was cut off."""
        self.path, size, line, entry = path, 0, b"\n", None
        self.last_round: int | None = None
        self._pending: list[str] = []
        self._create()
        for line, entry in _lines(path):
            size += len(line)
            self.last_round = max(entry["round"], self.last_round or 0) if entry else self.last_round
        if not line.endswith(b"\n"):
            os.truncate(path, size if entry else size - len(line))
            self._pending += ["\n"] if entry else []

    def _create(self) -> None:
        """Also after the log was rotated."""
        if not self.path.exists():
            self.path.touch(PRIVATE)

    def flush(self) -> None:
        """Write the lines that were added. Those that a full disk refuses wait for the next call."""
        if not self._pending:
            return
        self._create()
        with self.path.open("ab", buffering=0) as file:
            size, written = file.tell(), 0
            try:
                for line in self._pending:
                    if file.write(line.encode()) < len(line):
                        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(self.path))
                    size += len(line)
                    written += 1
            finally:
                del self._pending[:written]
                file.truncate(size)  # a full disk leaves no half line for the next to be joined to
                os.fsync(file.fileno())

    def add(self, round: int, clients: Mapping[str, Entry]) -> None:
        """Where a round is screened again, as after a crash, only what is missing or has changed is added."""
        held: dict[str, Entry] = {}
        if self.last_round is not None and round <= self.last_round and self.path.exists():
            waiting = (json.loads(line) for line in self._pending if line.strip())
            held = {entry["client"]: entry for entry in chain(entries(self.path), waiting) if entry["round"] == round}
        start = {"format_version": FORMAT_VERSION, "time": datetime.now(UTC).isoformat(timespec="seconds")}
        for client, own in sorted(clients.items()):
            line = json.dumps(start | {"round": round, "client": client} | own, allow_nan=False)
            if json.loads(line) != held.get(client, {}) | start:
                self._pending.append(f"{line}\n")
        self.last_round = max(round, self.last_round or 0)
