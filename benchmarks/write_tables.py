"""Writes each table anew from the committed runs of the same name."""

from collections.abc import Callable
from pathlib import Path

import backdoors.table
import byzfl.table
import checks.table
import detection.table
import paper.non_iid
import repair.table
from tables import Row, finished

HERE = Path(__file__).parent
TABLES: dict[str, Callable[[list[Row]], str]] = {
    "backdoors/checks": backdoors.table.runs_table,
    "byzfl/result": byzfl.table.table,
    "checks/result": checks.table.table,
    "detection/result": detection.table.table,
    "paper/results/non-iid/results": paper.non_iid.table,
    "repair/result": repair.table.table,
}


def text_of(name: str) -> str:
    return TABLES[name](finished(HERE / f"{name}.csv")) + "\n"


def outdated() -> list[str]:
    return [name for name in TABLES if (HERE / f"{name}.md").read_text("utf-8") != text_of(name)]


if __name__ == "__main__":
    for name in TABLES:
        (HERE / f"{name}.md").write_text(text_of(name), "utf-8")
