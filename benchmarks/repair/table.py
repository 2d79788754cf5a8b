"""Writes the runs of a sweep of `sweep.yaml` to `result.csv`, and prints their table. Usage: table.py SWEEP

A repaired run is scored by its last round, so here every run is.
"""

import sys
from pathlib import Path

from backdoors.table import reference_table
from tables import Row, finished

from fltom.core.storage import read_csv, write_csv

SCORES = ("accuracy", "attack_success_rate")
KEPT = ("config", "seed_everything", "schedule.start", "attack", "defense", "true_positive_rate", "false_positive_rate")


def by_last_round(sweep: Path, run: Row) -> Row:
    last = read_csv(sweep / run["run"] / "rounds.csv")[-1]
    scores = {name: last.get(name, "") for name in run if name.startswith(SCORES)}
    return {name: run[name] for name in KEPT} | scores


if __name__ == "__main__":
    sweep = Path(sys.argv[1])
    runs = [by_last_round(sweep, run) for run in finished(sweep / "results.csv")]
    write_csv(Path(__file__).with_name("result.csv"), list(runs[0]), runs)
    print(reference_table(runs))
