"""One writer for a file."""

import os
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

from filelock import FileLock, Timeout


class _Lock:
    """This process's hold on a file. It ends with the last reference to it, or with the process."""

    def __init__(self, path: Path) -> None:
        self.writes = 0
        self._lock = FileLock(path.with_name(f".{path.name}.lock"), blocking=False, thread_local=False)
        try:
            self._lock.acquire()
        except Timeout:
            raise ValueError(f"another process is writing {path}: stop it, or give this one its own file") from None


_locks = WeakValueDictionary[tuple[int, Path], _Lock]()


class SoleWriter:
    """Keeps other processes from writing a file, but nobody from reading it.

    Within a process a new writer may take over, as when a server builds its filter again with other options.
    """

    def __init__(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self._path = path.resolve()
        key = (os.getpid(), self._path)
        self._lock = _locks[key] = _locks.get(key) or _Lock(self._path)
        self._writes = self._lock.writes

    def claim(self) -> None:
        """Call it before each write. It refuses a writer who has missed another's, which it would undo."""
        if self._writes != self._lock.writes:
            raise ValueError(f"another filter has written {self._path} since this one opened it: go on with that one")
        self._writes = self._lock.writes = self._writes + 1

    def __reduce__(self) -> tuple[Any, ...]:
        return SoleWriter, (self._path,)  # a copy is a new writer
