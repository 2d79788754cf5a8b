"""Runs ByzFL's and Flower's rules on saved matrices, in the peers' environment. `run.py` calls it."""

import os
import sys

os.environ["FLWR_TELEMETRY_ENABLED"] = "0"

import byzfl
import numpy as np
from flwr.server.strategy import aggregate as flower


def results(updates: np.ndarray, counts: np.ndarray, order: np.ndarray, f: int) -> dict[str, np.ndarray]:
    count = len(updates)

    def replies(weights: np.ndarray | None = None) -> list:
        return [([row.copy()], 1 if weights is None else int(weights[i])) for i, row in enumerate(updates)]

    np.random.permutation = lambda rows: rows[order]  # both sides must draw the same buckets
    rules = {
        "ByzFL/mean": byzfl.Average(),
        "ByzFL/median": byzfl.Median(),
        "ByzFL/trimmed mean": byzfl.TrMean(f),
        "ByzFL/geometric median": byzfl.GeometricMedian(),
        "ByzFL/centered clipping": byzfl.CenteredClipping(L=2, tau=5.0),
        "ByzFL/Krum": byzfl.Krum(f),
        "ByzFL/Multi-Krum": byzfl.MultiKrum(f),
        "ByzFL/NNM": byzfl.NNM(f),
        "ByzFL/ARC": byzfl.ARC(f),
        "ByzFL/bucketing": byzfl.Bucketing(2),
    }
    return {name: rule(updates.copy()) for name, rule in rules.items()} | {
        "Flower/weighted mean": flower.aggregate(replies(counts))[0],
        "Flower/median": flower.aggregate_median(replies())[0],
        "Flower/trimmed mean": flower.aggregate_trimmed_avg(replies(), (f + 0.01) / count)[0],
        "Flower/Krum": flower.aggregate_krum(replies(), f, 0)[0],
        "Flower/Multi-Krum": flower.aggregate_krum(replies(), f, count - f)[0],
        "Flower/Bulyan": flower.aggregate_bulyan(replies(), f, flower.aggregate_krum, to_keep=0)[0],
    }


if __name__ == "__main__":
    for path in sys.argv[1:]:
        with np.load(path) as case:
            found = results(case["updates"], case["counts"], case["order"], int(case["f"]))
        np.savez(path + ".peers.npz", **found)
