"""What the experiments share: reading a sweep's results, and writing a table."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import fmean, stdev

from fltom.core.storage import read_csv

Row = dict[str, str]


def markdown(titles: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    header, *lines = (f"| {' | '.join(map(str, cells))} |" for cells in (titles, *rows))
    return "\n".join([header, "|---" * len(titles) + "|", *lines])


def finished(path: str | Path) -> list[Row]:
    return [row for row in read_csv(Path(path)) if row.get("status", "done") == "done"]


def percents(row: Row, *columns: str) -> list[str]:
    """Empty where the run has no value."""
    return [row[column] and f"{100 * float(row[column]):.1f}" for column in columns]


def spread(values: Sequence[float]) -> str:
    return f"{fmean(values):z.1f} ± {stdev(values):.1f}"
