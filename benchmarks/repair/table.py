"""Writes the runs of a sweep of `sweep.yaml` to `result.csv`, and prints their table. Usage: table.py SWEEP

A repaired run is scored by its last round, so here every run is.
"""

import re
import sys
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from statistics import fmean

from tables import Row, finished, markdown

from fltom.core.storage import read_csv, write_csv

SUCCESS = "attack_success_rate"
RATES = ("true_positive_rate", "false_positive_rate")
KEPT = ("config", "seed_everything", "attack", "defense", *RATES)
FIXED = ["badnets", "blended", "dba", "sig", "warp", "edge-case"]  # in the order of the oracle's mixed attack
PATCHED = ("neurotoxin", "3dfed", "hidden-backdoor")  # they plant BadNets' patch


def by_last_round(sweep: Path, run: Row) -> Row:
    last = read_csv(sweep / run["run"] / "rounds.csv")[-1]
    scores = {name: last.get(name, "") for name in run if name.startswith(("accuracy", SUCCESS))}
    return {name: run[name] for name in KEPT} | scores


def _attack(run: Row) -> str:
    return run["attack"].partition("(")[0]


def _is_yardstick(run: Row) -> bool:
    return run["defense"] == ("fedavg" if run["attack"] == "none" else "oracle")


def _yardstick(run: Row, runs: list[Row]) -> Row:
    """That of the same federation and seed, with the success of this run's trigger."""
    alike = {
        _attack(other): other
        for other in filter(_is_yardstick, runs)
        if (other["config"], other["seed_everything"]) == (run["config"], run["seed_everything"])
    }
    attack = _attack(run)
    if attack in alike:
        return alike[attack]
    mixed = alike.get("fltom.attacks.Mixed")
    trigger = "badnets" if attack in PATCHED else attack
    if mixed is None or trigger not in FIXED:
        sys.exit(f"The yardstick of {attack} on {run['config']}, seed {run['seed_everything']}, has not finished.")
    return mixed | {SUCCESS: mixed[f"{SUCCESS}_{1 + FIXED.index(trigger)}"]}


def _percents(runs: Iterable[Row], name: str) -> list[float]:
    return [100 * float(run[name]) for run in runs if run[name]]


def _line(seeds: list[Row], runs: list[Row]) -> list[object]:
    first, yardsticks = seeds[0], [_yardstick(run, runs) for run in seeds]
    attack = re.sub(r"images=[^,]*, ", "", first["attack"])
    cells: list[object] = [Path(first["config"]).stem, f"`{attack}`", f"`{first['defense']}`", len(seeds)]
    cells += [", ".join(f"{value:.1f}" for value in _percents(own, SUCCESS)) for own in (seeds, yardsticks)]
    gap = fmean(_percents(seeds, "accuracy")) - fmean(_percents(yardsticks, "accuracy"))
    cells.append(f"{gap:+z.1f}")
    for rate in RATES:
        values = _percents(seeds, rate)
        cells.append(f"{fmean(values):.1f}" if values and first["defense"] != "fedavg" else "")
    return cells


def table(runs: list[Row]) -> str:
    """Each seed's success, and means over the seeds of all else."""
    cases = defaultdict(list)
    for run in runs:
        if not _is_yardstick(run):
            cases[run["config"], run["attack"], run["defense"]].append(run)
    titles = ["Federation", "Attack", "Defense", "Seeds", "Success by seed", "Under `oracle`"]
    titles += ["Accuracy to `oracle`", "Caught", "Honest dropped"]
    return markdown(titles, [_line(seeds, runs) for seeds in cases.values()])


if __name__ == "__main__":
    sweep = Path(sys.argv[1])
    runs = [by_last_round(sweep, run) for run in finished(sweep / "results.csv")]
    print(table(runs))
    write_csv(Path(__file__).with_name("result.csv"), list(runs[0]), runs)
