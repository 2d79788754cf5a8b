"""The sweep of `karimireddy-table.yaml` beside the published table. Usage: karimireddy.py SWEEP

It writes each run's accuracy to `SWEEP/accuracies.csv`: as the authors have it, the mean of the last five scorings
that are 30 rounds apart.
"""

import sys
from pathlib import Path
from statistics import fmean, stdev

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


def cell(ours: list[float], mean: float, spread: float) -> str:
    if len(ours) < 2:
        return f"{mean:.1f} ± {spread:.1f} | not run"
    near = abs(fmean(ours) - mean) <= max(3, 2 * spread)
    return f"{mean:.1f} ± {spread:.1f} | {fmean(ours):.1f} ± {stdev(ours):.1f}{'' if near else ', a miss'}"


if __name__ == "__main__":
    rows = accuracies(Path(sys.argv[1]))
    write_csv(Path(sys.argv[1], "accuracies.csv"), ["defense", "seed", "accuracy"], rows)
    print("| Rule | Published | Ours | Buckets of 2: published | Ours |\n|---|---|---|---|---|")
    for defense, (title, *published) in PUBLISHED.items():
        ours = (
            [row["accuracy"] for row in rows if row["defense"] == name] for name in (defense, f"bucketing+{defense}")
        )
        print(f"| {title} | {' | '.join(cell(own, *theirs) for own, theirs in zip(ours, published, strict=True))} |")
