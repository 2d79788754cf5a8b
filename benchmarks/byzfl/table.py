"""Our cells beside ByzFL's published ones. Usage: table.py SWEEP

As in its heat map, an attack leaves a defense the best accuracy of any fiftieth round, in the mean over the seeds. A
cell is the worst of the three attacks.
"""

import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
from tables import finished, markdown

from fltom.core.storage import read_csv

PUBLISHED = {"1": 0.87, "2": 0.61, "3": 0.26, "4": 0.27}  # by the number of attackers; the better of its two rules
DEFENSES = {"geometric-median": "Geometric median", "trimmed-mean": "Trimmed mean", "fltom": "FLToM"}
EVERY = 50


def table(sweep: Path) -> str:
    curves = defaultdict(lambda: defaultdict(list))  # by attackers and defense, then by attack: one for each seed
    for run in finished(sweep / "results.csv"):
        defense = run["defense"].partition("(")[0].rpartition("+")[2]
        scored = read_csv(sweep / run["run"] / "rounds.csv")[EVERY - 1 :: EVERY]
        curves[run["data.sybils"], defense][run["attack"]].append([float(round["accuracy"]) for round in scored])

    def cell(attackers: str, defense: str) -> str:
        best = {attack: np.mean(seeds, axis=0).max() for attack, seeds in curves[attackers, defense].items()}
        if not best:
            return "not run"
        worst = min(best, key=best.get)
        return f"{best[worst]:.2f}, `{worst}`"

    rows = [[count, theirs, *(cell(count, name) for name in DEFENSES)] for count, theirs in PUBLISHED.items()]
    return markdown(["Attackers", "Published", *DEFENSES.values()], rows)


if __name__ == "__main__":
    print(table(Path(sys.argv[1])))
