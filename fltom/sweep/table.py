"""The state of a sweep's cells on disk, and its table."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock

from fltom.core.storage import read_csv, read_json, write_csv
from fltom.sweep.grid import Cell, label

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Job:
    """A cell, the arguments of its run, and the folder that is named after all that decides its result."""

    cell: Cell
    args: list[str]
    folder: Path

    def newest(self, name: str) -> Path | None:
        """This file of the latest attempt that has it."""
        found = self.folder.glob(f"version_*/{name}")
        return max(found, key=lambda path: int(path.parent.name.removeprefix("version_")), default=None)

    @property
    def error_file(self) -> Path:
        return self.folder / "error.txt"

    @property
    def status(self) -> str:
        return "done" if self.newest("summary.json") else "failed" if self.error_file.exists() else "pending"

    def __str__(self) -> str:
        return " ".join(f"{flag}={label(value)}" for flag, value in self.cell.items())

    def outcome(self, out: Path) -> dict[str, Any]:
        if summary := self.newest("summary.json"):
            return read_json(summary) | {"run": summary.parent.relative_to(out).as_posix()}
        return {"error": self.error_file.read_text("utf-8")} if self.error_file.exists() else {}


def set_other_table_aside(out: Path, jobs: Sequence[Job]) -> Path | None:
    """Rename a `results.csv` with results that these jobs' table would lack, and return its new path.

    It is of another grid, or of the same one under other code or data.
    """
    table, own_folders = out / "results.csv", {job.folder for job in jobs}

    def would_be_lost(row: dict[str, str]) -> bool:
        has_no_result = row.get("status") in ("pending", "failed")
        return not has_no_result and (out / row.get("run", "")).parent not in own_folders

    with FileLock(out / ".lock"):
        if not (table.exists() and any(map(would_be_lost, read_csv(table)))):
            return None
        names = (out / f"results-{number}.csv" for number in itertools.count(1))
        return table.rename(next(name for name in names if not name.exists()))


def write_table(out: Path, jobs: Sequence[Job]) -> None:
    """`results.csv`: a row for every cell, whichever shard ran it."""
    with FileLock(out / ".lock"):
        rows = [
            {flag: label(value) for flag, value in job.cell.items()}
            | {"status": job.status, **job.outcome(out), "format_version": FORMAT_VERSION}
            for job in jobs
        ]
        first, last = [*(flag for job in jobs for flag in job.cell), "status"], ["run", "error", "format_version"]
        metrics = [column for row in rows for column in row if column not in last]
        write_csv(out / "results.csv", list(dict.fromkeys(first + metrics + last)), rows)
