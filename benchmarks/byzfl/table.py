"""Writes the runs of a sweep of `sweep.yaml` to `result.csv`, and prints their tables. Usage: table.py SWEEP

As in ByzFL's heat map, an attack leaves a defense the best accuracy of any fiftieth round. A cell is the worst of the
three attacks.
"""

import sys
from pathlib import Path

from tables import Row, finished, markdown, percents

from fltom.core.storage import read_csv, write_csv

PUBLISHED = {"1": 0.87, "2": 0.61, "3": 0.26, "4": 0.27}  # by the number of attackers; the better of its two rules
DEFENSES = {"geometric-median": "Geometric median", "trimmed-mean": "Trimmed mean", "fltom": "FLToM"}
EVERY, ROUNDS = 50, 800
RATES = ("true_positive_rate", "false_positive_rate")


def by_best_round(sweep: Path, run: Row) -> Row:
    scored = read_csv(sweep / run["run"] / "rounds.csv")[EVERY - 1 :: EVERY]
    accuracies = [round["accuracy"] for round in scored]
    return {
        "attackers": run["data.sybils"],
        "defense": run["defense"].partition("(")[0].rpartition("+")[2],
        **{name: run[name] for name in ("attack", "seed_everything", "rounds", *RATES)},
        "best": max(accuracies, key=float),
        "last": accuracies[-1],
    }


def _cell(runs: list[Row], attackers: str, defense: str) -> str:
    """A run that was cut short might have done better later, so its figure is a lower bound."""
    attacked = [run for run in runs if (run["attackers"], run["defense"]) == (attackers, defense)]
    if not attacked:
        return "not run"
    worst = min(attacked, key=lambda run: float(run["best"]))
    bound = "at least " if int(worst["rounds"]) < ROUNDS else ""
    return f"{bound}{float(worst['best']):.3f}, `{worst['attack']}`"


def table(runs: list[Row]) -> str:
    """The heat map's row, and then each run."""
    cells = [[count, theirs, *(_cell(runs, count, name) for name in DEFENSES)] for count, theirs in PUBLISHED.items()]
    heat_map = markdown(["Attackers", "Published", *DEFENSES.values()], cells)
    titles = ["Attackers", "Defense", "Attack", "Seed", "Rounds", "Best", "Last", "Caught", "Honest dropped"]
    lines = []
    for run in sorted(runs, key=lambda run: (run["attackers"], run["defense"])):
        rates = percents(run, *RATES) if run["defense"] == "fltom" else ["", ""]
        names = [f"`{run[name]}`" for name in ("defense", "attack")]
        accuracies = percents(run, "best", "last")
        lines.append([run["attackers"], *names, run["seed_everything"], run["rounds"], *accuracies, *rates])
    return f"{heat_map}\n\n{markdown(titles, lines)}"


if __name__ == "__main__":
    sweep = Path(sys.argv[1])
    runs = [by_best_round(sweep, run) for run in finished(sweep / "results.csv")]
    write_csv(Path(__file__).with_name("result.csv"), list(runs[0]), runs)
    print(table(runs))
