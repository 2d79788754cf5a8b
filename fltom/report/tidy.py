"""A report's numbers as they are stored, for other programs: a row for each run, and one for each run and round."""

from pathlib import Path

from fltom.core.storage import write_csv
from fltom.report.comparison import Comparison
from fltom.report.metrics import GAP


def write_tidy(comparison: Comparison, folder: Path) -> None:
    def plain(values: dict[str, float | None]) -> dict[str, float | None]:
        return {
            name: value if value is None or value % 1 else int(value)
            for name, value in values.items()
            if name != "format_version"
        }

    by_run, by_round = [], []
    for run in comparison.runs:
        keys = run.keys | {"seed": run.seed}
        by_run.append(keys | {"status": run.status} | plain({**run.summary, GAP: comparison.value(run, GAP)}))
        by_round += [keys | plain(dict(row)) for row in run.rounds]
    for name, rows in (("by-run", by_run), ("by-round", by_round)):
        columns = list(dict.fromkeys(key for row in rows for key in row)) or [*comparison.runs[0].keys, "seed", "round"]
        write_csv(folder / f"{name}.csv", columns, rows)
