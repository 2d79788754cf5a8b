"""The sweep of `sweep.yaml` beside the published table. Usage: table.py SWEEP

It writes each run's accuracy to `SWEEP/accuracies.csv`: as the authors have it, the mean of the last five scorings
that are 30 rounds apart.
"""

import sys
from pathlib import Path
from statistics import fmean

from tables import markdown, spread

from fltom.core.storage import read_csv, write_csv

PUBLISHED = {  # the mean and the spread: plain, and with buckets of two
    "fedavg": ("Mean", (92.73, 0.32), (92.67, 0.27)),
    "multi-krum": ("Krum", (37.33, 6.78), (53.15, 3.96)),
    "median": ("Median", (64.27, 3.70), (78.60, 3.15)),
    "geometric-median": ("Geometric median", (78.93, 9.27), (91.17, 0.51)),
    "centered-clipping": ("Centered clipping", (91.53, 0.06), (92.56, 0.21)),
}


def accuracies(sweep: Path) -> list[dict]:
    found = []
    for run in (run for run in read_csv(sweep / "results.csv") if run["status"] == "done"):
        scores = [float(row["accuracy"]) for row in read_csv(sweep / run["run"] / "rounds.csv")[29::30][-5:]]
        defense = run["defense"].partition("(")[0]
        found.append({"defense": defense, "seed": run["seed_everything"], "accuracy": round(100 * fmean(scores), 2)})
    return found


def cells(ours: list[float], mean: float, deviation: float) -> list[str]:
    """The published figure, and ours."""
    published = f"{mean:.1f} ± {deviation:.1f}"
    if len(ours) < 2:
        return [published, "not run"]
    is_near = abs(fmean(ours) - mean) <= max(3, 2 * deviation)
    return [published, spread(ours) if is_near else f"{spread(ours)}, a miss"]


if __name__ == "__main__":
    runs, rows = accuracies(Path(sys.argv[1])), []
    write_csv(Path(sys.argv[1], "accuracies.csv"), ["defense", "seed", "accuracy"], runs)
    for defense, (title, plain, bucketed) in PUBLISHED.items():
        row = [title]
        for name, published in ((defense, plain), (f"bucketing+{defense}", bucketed)):
            row += cells([run["accuracy"] for run in runs if run["defense"] == name], *published)
        rows.append(row)
    print(markdown(["Rule", "Published", "Ours", "Buckets of 2: published", "Ours"], rows))
