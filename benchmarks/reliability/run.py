"""Draws how often a score is right. Usage: run.py EVALUATION.JSON LEADERBOARD_SWEEP OUT.PNG"""

import json
import sys
from pathlib import Path

import torch
from matplotlib.figure import Figure

from fltom.core.storage import read_csv
from fltom.reasoner.scoring import calibration_error, reliability


def of_sweep(sweep: Path) -> list[dict[str, float]]:
    """The whole filter's scores."""
    runs = [run for run in read_csv(sweep / "results.csv") if run["defense"] == "fltom" and run["status"] == "done"]
    rows = [row for run in runs for row in read_csv(sweep / run["run"] / "verdicts.csv")]
    scores, attacks = zip(*((float(row["score"]), row["truth"] != "benign") for row in rows), strict=True)
    return reliability(torch.tensor(scores), torch.tensor(attacks))


def main(evaluation: Path, sweep: Path, out: Path) -> None:
    figure = Figure((7, 3.2), layout="constrained")
    shares, counts = figure.subplots(1, 2)
    shares.plot([0, 1], [0, 1], ":", color="grey")
    curves = {"Held-out runs": json.loads(evaluation.read_text())["reliability"], "The leaderboard": of_sweep(sweep)}
    for (name, bins), marker in zip(curves.items(), "os", strict=True):
        scores, label = [bin["score"] for bin in bins], f"{name}: off by {calibration_error(bins):.3f}"
        shares.plot(scores, [bin["attackers"] for bin in bins], marker=marker, label=label)
        counts.plot(scores, [bin["entries"] for bin in bins], marker=marker)
        print(label)
    shares.set(xlabel="Mean score of a bin", ylabel="Share of attackers")
    counts.set(xlabel="Mean score of a bin", ylabel="Uploads", yscale="log")
    shares.legend(fontsize="small", loc="lower right")
    figure.savefig(out, dpi=110)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
