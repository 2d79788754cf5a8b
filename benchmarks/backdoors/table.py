"""The tables of `make backdoors`. Usage: table.py reference|batchnorm|runs RESULTS.CSV"""

import re
import sys
from collections import defaultdict
from pathlib import Path
from statistics import fmean

from tables import Row, finished, markdown, percents

FIXED = ["badnets", "blended", "dba", "sig", "warp", "edge-case"]  # in the order of the oracle's mixed attack
PATCHED = ("neurotoxin", "3dfed", "hidden-backdoor")  # they plant BadNets' patch


def _name(row: Row) -> str:
    return row["attack"].partition("(")[0]


def _setting(row: Row) -> tuple[str, str, str]:
    return Path(row["config"]).stem, row["schedule.start"], row["seed_everything"]


def _oracle(row: Row, rows: list[Row]) -> tuple[float, float | None] | None:
    """Its accuracy with the same seed, and how often this row's trigger works on it. With no attack it is `fedavg`."""
    name, defense = _name(row), "fedavg" if row["attack"] == "none" else "oracle"
    alike = {_name(other): other for other in rows if other["defense"] == defense and _setting(other) == _setting(row)}
    trigger = "badnets" if name in PATCHED else name
    if own := alike.get(name):
        success = own["attack_success_rate"]
    elif own := alike.get("fltom.attacks.Mixed"):
        success = own[f"attack_success_rate_{1 + FIXED.index(trigger)}"] if trigger in FIXED else ""
        if row["attack_success_rate"] and not success:
            return None
    return own and (float(own["accuracy"]), float(success) if success else None)


def reference_table(rows: list[Row]) -> str:
    """Each seed's success, and means over the seeds of all else."""
    runs = defaultdict(list)
    for row in sorted(rows, key=lambda run: run["seed_everything"]):
        if row["defense"] != "oracle" and (row["attack"], row["defense"]) != ("none", "fedavg") and _oracle(row, rows):
            runs[*_setting(row)[:2], row["attack"], row["defense"]].append((row, *_oracle(row, rows)))
    titles = "Success by seed", "Under `oracle`", "Accuracy to `oracle`", "Caught", "Honest dropped"
    lines = []
    order = [(*_setting(row)[:2], row["attack"], row["defense"]) for row in rows]
    for (federation, start, attack, defense), own in sorted(runs.items(), key=lambda pair: order.index(pair[0])):
        seeds, accuracies, least = zip(*own, strict=True)
        success = ([run["attack_success_rate"] for run in seeds], least)
        gap = fmean(float(run["accuracy"]) - best for run, best in zip(seeds, accuracies, strict=True))
        rates = (
            [float(run[key]) for run in seeds if run[key]] for key in ("true_positive_rate", "false_positive_rate")
        )
        line = [
            federation,
            start,
            f"`{re.sub(r'images=[^,]*, ', '', attack)}`",
            f"`{defense}`",
            len(own),
            *(
                ", ".join(f"{100 * float(value):.1f}" for value in values if value not in ("", None))
                for values in success
            ),
            f"{100 * gap:+z.1f}",
            *(f"{100 * fmean(shares):.1f}" if shares and defense != "fedavg" else "" for shares in rates),
        ]
        lines.append(line)
    return markdown(["Federation", "From round", "Attack", "Defense", "Seeds", *titles], lines)


def batchnorm_table(rows: list[Row]) -> str:
    """The backdoor's success, with the accuracy in brackets; the defenses by their worst success."""
    runs = defaultdict(dict)
    for row in rows:
        runs[row["defense"]][row["attack"]] = 100 * float(row["attack_success_rate"]), 100 * float(row["accuracy"])
    attacks = list(dict.fromkeys(row["attack"] for row in rows))
    lines = []
    for defense, own in sorted(runs.items(), key=lambda pair: max(pair[1].values())):
        cells = ("{:.1f} ({:.1f})".format(*own[attack]) if attack in own else "" for attack in attacks)
        lines.append([f"`{defense}`", *cells, f"{max(own.values())[0]:.1f}"])
    return markdown(["Defense", *(f"`{attack}`" for attack in attacks), "Worst success"], lines)


def runs_table(rows: list[Row]) -> str:
    """A line for each run."""
    lines = []
    for row in rows:
        federation = Path(row.get("config", "cifar10-small")).stem
        attack = re.sub(r"images=[^,]*, ", "", row["attack"])
        scores = percents(row, "accuracy", "attack_success_rate")
        rates = ["", ""] if row["defense"] == "fedavg" else percents(row, "true_positive_rate", "false_positive_rate")
        lines.append([federation, f"`{attack}`", f"`{row['defense']}`", *scores, *rates])
    titles = ["Federation", "Attack", "Defense", "Accuracy", "Backdoor's success", "Caught", "Honest dropped"]
    return markdown(titles, lines)


if __name__ == "__main__":
    table = {"reference": reference_table, "batchnorm": batchnorm_table, "runs": runs_table}[sys.argv[1]]
    print(table(finished(sys.argv[2])))
