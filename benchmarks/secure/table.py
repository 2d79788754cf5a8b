"""Prints the table of a sweep of `sweep.yaml`. Usage: table.py SWEEP"""

import sys
from collections import defaultdict
from pathlib import Path
from statistics import fmean

from tables import markdown

from fltom.core.storage import read_csv
from fltom.report.metrics import SCORES

WITHIN = 10  # rounds, in which a liar is to be named
TITLES = ["Federation", "Attack", "Seeds", "Yardstick", "`fedavg` loses", "In groups: loses", "Worst seed"]
TITLES += ["Honest left out", "Attackers named", "Honest named"]

Run = dict[str, str]


def score(run: Run) -> float:
    return next((100 * float(run[name]) for name in SCORES if run.get(name)), 0.0)


def named(folder: Path) -> tuple[float | None, float]:
    """The share of the attackers that were named as liars in time, and that of the honest who ever were.

    A named liar has the intention `blend`. The reasoner seldom says that of a belief, and then it counts too.
    """
    verdicts = read_csv(folder / "verdicts.csv")
    attackers = {row["client"] for row in verdicts if row["truth"] != "benign"}
    honest = {row["client"] for row in verdicts} - attackers
    naming = [row for row in verdicts if row["intention"] == "blend"]
    in_time = attackers & {row["client"] for row in naming if int(row["round"]) <= WITHIN}
    wronged = honest & {row["client"] for row in naming}
    return len(in_time) / len(attackers) if attackers else None, len(wronged) / len(honest)


def main(sweep: Path) -> None:
    runs = defaultdict[tuple[str, str, str], dict[str, Run]](dict)  # and then by seed
    for run in read_csv(sweep / "results.csv"):
        if run["status"] == "done":
            runs[Path(run["config"]).stem, run["attack"], run["defense"].partition("(")[0]][run["seed_everything"]] = (
                run
            )
    rows = []
    for (federation, attack, defense), own in list(runs.items()):
        if defense != "fltom":
            continue
        best = runs[federation, "none", "fedavg"] if attack == "none" else runs[federation, "ls", "oracle"]
        undefended = runs[federation, attack.removeprefix("liar(sends=").removesuffix(")"), "fedavg"]
        losses, fedavgs = ([score(best[seed]) - score(run) for seed, run in by.items()] for by in (own, undefended))
        attackers, honest = zip(*(named(sweep / run["run"]) for run in own.values()), strict=True)
        figures = [fmean(map(score, best.values())), fmean(fedavgs), fmean(losses), max(losses)]
        figures.append(100 * fmean(float(run["false_positive_rate"]) for run in own.values()))
        cells = [f"{figure:z.1f}" for figure in figures]
        cells += ["" if None in shares else f"{100 * fmean(shares):.0f}" for shares in (attackers, honest)]
        rows.append([federation, f"`{attack}`", len(own), *cells])
    print(markdown(TITLES, rows))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
