"""Writes each table of `results/` anew from the committed runs beside it, and the README's picture."""

import io
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path

import tables
from backdoors.table import batchnorm_table, reference_table
from field.table import print_table
from leaderboard import ranking

from fltom.core.storage import read_csv

RESULTS = Path(__file__).parent / "results"
PRINTERS: dict[str, Callable] = {
    "main-table": tables.main_table,
    "hidden-table": tables.hidden_table,
    "field": print_table,
    "backdoors": reference_table,
    "backdoors-batchnorm": batchnorm_table,
    "backdoor-checks": tables.backdoors_table,
    "backdoor-remedies": tables.backdoors_table,
    "resnet34-table": tables.backdoors_table,
    "checks": tables.checks_tables,
    "detection-table": tables.detection_table,
    "worst-table": tables.worst_table,
    "leaderboard": ranking.print_table,
    "reproduce/non-iid/results": tables.grid_table,
}


def text_of(name: str) -> str:
    with redirect_stdout(io.StringIO()) as text:
        PRINTERS[name](
            [row for row in read_csv(RESULTS / f"{name}.csv") if row.get("status", "done") in ("done", "refused")]
        )
    return text.getvalue()


def outdated() -> list[str]:
    return [name for name in PRINTERS if (RESULTS / f"{name}.md").read_text("utf-8") != text_of(name)]


if __name__ == "__main__":
    for name in PRINTERS:
        (RESULTS / f"{name}.md").write_text(text_of(name), "utf-8")
    ranking.draw(read_csv(RESULTS / "leaderboard.csv"), RESULTS.parents[1] / "docs/plots/leaderboard.png")
