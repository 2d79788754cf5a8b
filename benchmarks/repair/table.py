"""Prints the table of a sweep of `sweep.yaml`. Usage: table.py SWEEP

A repaired run is scored by its last round, so here every run is.
"""

import sys
from pathlib import Path

from backdoors.table import reference_table
from tables import finished

from fltom.core.storage import read_csv

if __name__ == "__main__":
    sweep = Path(sys.argv[1])
    runs = finished(sweep / "results.csv")
    for run in runs:
        last = read_csv(sweep / run["run"] / "rounds.csv")[-1]
        run |= {name: value for name, value in last.items() if name.startswith(("accuracy", "attack_success_rate"))}
    print(reference_table(runs))
