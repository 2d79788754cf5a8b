"""Reading the folder of a run or of a sweep."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from typing import Any, TypeVar

from fltom.core.storage import check_version, read_csv, read_json
from fltom.report import records
from fltom.sweep import table

Key = TypeVar("Key")
SEED = "seed_everything"


@dataclass(frozen=True)
class Run:
    """A cell that has not run has no folder.

    Attributes:
        others: The values of whatever else varies in its sweep, by key.
        screens: Its defense is known to be a filter.
    """

    attack: str
    defense: str
    others: dict[str, str] = field(default_factory=dict)
    seed: str = ""
    status: str = "done"
    error: str = ""
    folder: Path | None = None
    summary: dict[str, float] = field(default_factory=dict)
    screens: bool = False

    @property
    def keys(self) -> dict[str, str]:
        return {"attack": self.attack, "defense": self.defense} | self.others

    @property
    def setting(self) -> str:
        return ", ".join(f"{key}={value}" for key, value in self.others.items() if value)

    @property
    def scenario(self) -> str:
        return ", ".join(filter(None, [self.attack, self.setting]))

    @cached_property
    def rounds(self) -> list[dict[str, float]]:
        return [_metrics(row) for row in self._table("rounds.csv")]

    def summary_beside(self, other: "Run") -> dict[str, float]:
        """A run with a repair is scored by its last round alone, and so is whatever it is compared with."""
        if records.has_repair(other.rounds) and self.rounds:
            return self.summary | self.rounds[-1]
        return self.summary

    def verdicts(self) -> list[dict[str, str]]:
        return self._table("verdicts.csv")

    def sites(self) -> list[dict[str, str]]:
        return self._table("sites.csv")

    def _table(self, name: str) -> list[dict[str, str]]:
        return read_csv(self.folder / name) if self.folder and (self.folder / name).exists() else []


def _metrics(row: dict[str, Any]) -> dict[str, float]:
    return {name: float(value) for name, value in row.items() if value not in ("", None)}


def grouped(runs: Iterable[Run], key: Callable[[Run], Key]) -> dict[Key, list[Run]]:
    groups: dict[Key, list[Run]] = {}
    for run in runs:
        groups.setdefault(key(run), []).append(run)
    return groups


def run_folder(folder: Path) -> Path:
    """This one if it holds a run, or else the last `version_N` in it that does."""
    numbers = [path.name.removeprefix("version_") for path in folder.glob("version_*")]
    versions = [
        folder / f"version_{number}" for number in sorted(filter(str.isdecimal, numbers), key=int, reverse=True)
    ]
    if found := [place for place in (folder, *versions) if (place / "rounds.csv").exists()]:
        return found[0]
    if (folder / "results.csv").exists():
        raise ValueError(f"{folder} is a sweep: give one of its runs, from the `run` column of its results.csv")
    raise FileNotFoundError(f"{folder} holds no run: there is no rounds.csv in it, or in a version_N")


def read_run(folder: Path, attack: str, defense: str) -> Run:
    if not (folder / "summary.json").exists():
        return Run(attack, defense, status="unfinished", folder=folder)
    summary = read_json(folder / "summary.json")
    check_version(folder / "summary.json", summary.get("format_version"), records.FORMAT_VERSION)
    return Run(attack, defense, folder=folder, summary=_metrics(summary))


def read_sweep(folder: Path, configured: Callable[[Path, str], str]) -> list[Run]:
    """`configured` names the `attack` or the `defense` in a run's config, for the cells whose grid does not."""
    rows = read_csv(folder / "results.csv")
    if not rows or "status" not in rows[0]:
        raise ValueError(f"{folder / 'results.csv'} is not a table that `fltom sweep` wrote")
    columns = list(rows[0])
    flags = columns[: columns.index("status")]
    metrics = [name for name in columns[len(flags) :] if name not in ("status", "run", "error")]
    varying = [flag for flag in flags if len({row[flag] for row in rows}) > 1]
    others = [flag for flag in varying if flag.partition(".")[0] not in ("attack", "defense", SEED)]

    def listed(row: dict[str, str], chosen: Sequence[str], prefix: str) -> str:
        return ", ".join(f"{flag.removeprefix(prefix)}={row[flag]}" for flag in chosen if row[flag])

    @cache
    def usual(kind: str) -> str:
        configs = (folder / row["run"] / "config.yaml" for row in rows if row.get("run") and not row.get(kind))
        return next((configured(config, kind) for config in configs if config.exists()), f"the config's {kind}")

    def named(row: dict[str, str], kind: str) -> str:
        options = listed(row, [flag for flag in varying if flag.startswith(f"{kind}.")], f"{kind}.")
        return (row.get(kind) or usual(kind)) + (options and f"({options})")

    runs = []
    for line, row in enumerate(rows, 2):
        try:
            summary = _metrics({name: row[name] for name in metrics})
        except ValueError as error:
            raise ValueError(f"{folder / 'results.csv'}, line {line}: {error}") from error
        check_version(folder / "results.csv", summary.get("format_version"), table.FORMAT_VERSION)
        names = named(row, "attack"), named(row, "defense"), {flag: row[flag] for flag in others}, row.get(SEED, "")
        own = folder / row["run"] if row.get("run") else None
        runs.append(Run(*names, row["status"], row.get("error", ""), own, summary))
    return runs
