"""The tables of `make backdoors`. Usage: table.py reference|batchnorm RESULTS.CSV"""

import re
import sys
from collections import defaultdict
from pathlib import Path
from statistics import fmean

from tables import Row, finished, header, line

FIXED = ["badnets", "blended", "dba", "sig", "warp", "edge-case"]  # in the order of the oracle's mixed attack
PATCHED = ("neurotoxin", "3dfed", "hidden-backdoor")  # they plant BadNets' patch


def _name(row: Row) -> str:
    return row["attack"].partition("(")[0]


def _setting(row: Row) -> tuple[str, str, str]:
    return Path(row["config"]).stem, row["schedule.start"], row["seed_everything"]


def _oracle(row: Row, rows: list[Row]) -> tuple[float, float | None] | None:
    """Its accuracy with the same seed, and how often this row's trigger works on it. With no attack it is `fedavg`."""
    name, defense = _name(row), "fedavg" if row["attack"] == "none" else "oracle"
    alike = {_name(it): it for it in rows if it["defense"] == defense and _setting(it) == _setting(row)}
    trigger = "badnets" if name in PATCHED else name
    if own := alike.get(name):
        success = own["attack_success_rate"]
    elif own := alike.get("fltom.attacks.Mixed"):
        success = own[f"attack_success_rate_{1 + FIXED.index(trigger)}"] if trigger in FIXED else ""
        if row["attack_success_rate"] and not success:
            return None
    return own and (float(own["accuracy"]), float(success) if success else None)


def reference_table(rows: list[Row]) -> None:
    """Each seed's success, and means over the seeds of all else."""
    runs = defaultdict(list)
    for row in sorted(rows, key=lambda it: it["seed_everything"]):
        if row["defense"] != "oracle" and (row["attack"], row["defense"]) != ("none", "fedavg") and _oracle(row, rows):
            runs[*_setting(row)[:2], row["attack"], row["defense"]].append((row, *_oracle(row, rows)))
    titles = "Success by seed", "Under `oracle`", "Accuracy to `oracle`", "Caught", "Honest dropped"
    header("Federation", "From round", "Attack", "Defense", "Seeds", *titles)
    order = [(*_setting(row)[:2], row["attack"], row["defense"]) for row in rows]
    for (federation, start, attack, defense), own in sorted(runs.items(), key=lambda it: order.index(it[0])):
        seeds, accuracies, least = zip(*own, strict=True)
        success = ([it["attack_success_rate"] for it in seeds], least)
        gap = fmean(float(it["accuracy"]) - best for it, best in zip(seeds, accuracies, strict=True))
        rates = ([float(it[key]) for it in seeds if it[key]] for key in ("true_positive_rate", "false_positive_rate"))
        line(
            federation,
            start,
            f"`{re.sub(r'images=[^,]*, ', '', attack)}`",
            f"`{defense}`",
            len(own),
            *(", ".join(f"{100 * float(it):.1f}" for it in values if it not in ("", None)) for values in success),
            f"{100 * gap:+z.1f}",
            *(f"{100 * fmean(it):.1f}" if it and defense != "fedavg" else "" for it in rates),
        )


def batchnorm_table(rows: list[Row]) -> None:
    """The backdoor's success, with the accuracy in brackets; the defenses by their worst success."""
    runs = defaultdict(dict)
    for row in rows:
        runs[row["defense"]][row["attack"]] = 100 * float(row["attack_success_rate"]), 100 * float(row["accuracy"])
    attacks = list(dict.fromkeys(row["attack"] for row in rows))
    header("Defense", *(f"`{it}`" for it in attacks), "Worst success")
    for defense, own in sorted(runs.items(), key=lambda it: max(it[1].values())):
        cells = ("{:.1f} ({:.1f})".format(*own[it]) if it in own else "" for it in attacks)
        line(f"`{defense}`", *cells, f"{max(own.values())[0]:.1f}")


if __name__ == "__main__":
    {"reference": reference_table, "batchnorm": batchnorm_table}[sys.argv[1]](finished(sys.argv[2]))
