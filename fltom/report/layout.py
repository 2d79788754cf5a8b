"""What goes down and across a report's tables, under which names and in which order."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from fltom.report.runs import Run


@dataclass(frozen=True)
class Layout:
    """Rows and columns are lists of a grid's keys. One that is in neither is added to the rows, so none is averaged.

    Attributes:
        metrics: Those to show. With none, all of the usual ones.
        names: What to call a key, a value or a metric.
        order: The values that come first.
        width: A figure's, in inches.
    """

    rows: Sequence[str] = ()
    columns: Sequence[str] = ()
    metrics: Sequence[str] = ()
    names: Mapping[str, str] = field(default_factory=dict)
    order: Sequence[str] = ()
    width: float = 6.9

    def keys(self, runs: Sequence[Run]) -> tuple[list[str], list[str]]:
        """Those of the rows, and those of the columns."""
        known = list(dict.fromkeys(key for run in runs for key in run.keys))
        if unknown := [key for key in (*self.rows, *self.columns) if key not in known]:
            raise ValueError(f"rows and columns are made of {', '.join(known)}, and not of {unknown[0]!r}")
        if both := [key for key in self.rows if key in self.columns]:
            raise ValueError(f"{both[0]} cannot be in both the rows and the columns")
        columns = list(self.columns) or [key for key in ("defense", "attack") if key not in self.rows][:1]
        return list(dict.fromkeys([*self.rows, *(key for key in known if key not in columns)])), columns

    def check(self, runs: Sequence[Run], metrics: Iterable[str]) -> None:
        """Raise for a name that is nowhere, which is most likely mistyped."""
        values = {name for run in runs for key, value in run.keys.items() for name in (value, f"{key}={value}")}
        known = values | {key for run in runs for key in run.keys} | set(metrics)
        if unknown := [name for name in self.order if name not in values] + [
            name for name in self.names if name not in known
        ]:
            shown = ", ".join(dict.fromkeys(value for run in runs for value in run.keys.values() if value))
            raise ValueError(f"no run has {unknown[0]!r}; they have {shown}")

    def name(self, given: str) -> str:
        return self.names.get(given, given)

    def label(self, run: Run, keys: Sequence[str]) -> str:
        def named(key: str, value: str) -> str:
            usual = value if key in ("attack", "defense") else f"{self.name(key)}={value}"
            return self.names.get(f"{key}={value}", self.names.get(value, usual))

        return ", ".join(named(key, value) for key in keys if (value := run.keys.get(key))) or "default"

    def labels(self, runs: Sequence[Run], keys: Sequence[str]) -> list[str]:
        """Each once. Raises where the names would make two different ones the same."""

        def rank(run: Run) -> list[int]:
            own = (((value := run.keys.get(key, "")), f"{key}={value}") for key in keys)
            return [next((at for at, name in enumerate(self.order) if name in own_), len(self.order)) for own_ in own]

        found = list({tuple(map(run.keys.get, keys)): self.label(run, keys) for run in sorted(runs, key=rank)}.values())
        if twice := [name for name in found if found.count(name) > 1]:
            raise ValueError(f"two rows or columns would both be called {twice[0]!r}")
        return found
