"""Draws the paper's Figure 4 from its sweep. Usage: figure_4.py RESULTS.CSV IMAGE"""

import sys
from collections.abc import Callable

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from tables import Row, finished

from fltom.report.charts import COLOURS

ATTACKS = {
    "rnp": "Random parameters",
    "lie": "LIE, identical",
    "lie(noise=0.5)": "LIE, each with its own noise",
    "ls": "Label shift",
}
DEFENSES = {
    "fltom": {"color": COLOURS[0], "marker": "o"},
    "fedavg": {"color": COLOURS[3], "marker": "v"},
    "multi-krum": {"color": COLOURS[2], "marker": "s"},
    "oracle": {"color": COLOURS[6], "linestyle": ":"},
}


def share_left(row: Row) -> float:
    """The attackers' share of the clients that were admitted."""
    share = float(row["malicious"])
    missed = share * (1 - float(row["true_positive_rate"]))
    return missed / (missed + (1 - share) * (1 - float(row["false_positive_rate"])))


def _line(axes: Axes, rows: list[Row], value: Callable[[Row], float], label: str, **style: str) -> None:
    points = sorted((100 * float(row["malicious"]), 100 * value(row)) for row in rows)
    axes.plot(*zip(*points, strict=True), label=label, markersize=4, **style)


def draw(rows: list[Row]) -> Figure:
    def runs(attack: str, defense: str) -> list[Row]:
        return [row for row in rows if (row["attack"], row["defense"]) == (attack, defense)]

    figure = Figure(figsize=(11, 4.4), layout="constrained")
    upper, lower = figure.subplots(2, len(ATTACKS), sharex=True, sharey="row", height_ratios=(3, 2))
    for (attack, title), top, bottom in zip(ATTACKS.items(), upper, lower, strict=True):
        for defense, style in DEFENSES.items():
            # `oracle` averages the same clients under every attack, and with no attacker it is `fedavg`.
            clean, attacked = ("fedavg", "rnp") if defense == "oracle" else (defense, attack)
            if found := runs(attacked, defense):
                _line(top, runs("none", clean) + found, lambda row: float(row["accuracy"]), defense, **style)
        filtered = runs(attack, "fltom")
        _line(bottom, filtered, lambda row: float(row["true_positive_rate"]), "attackers caught", **DEFENSES["fltom"])
        _line(bottom, filtered, share_left, "attackers among\nthe admitted", color=COLOURS[1], marker="D")
        top.set_title(title, fontsize=11)
        bottom.set_xlabel("Attackers, % of the clients")
    for row, label in ((upper, "Accuracy, %"), (lower, "Under fltom, %")):
        row[0].set_ylabel(label)
        row[-1].legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    for axes in figure.axes:
        axes.grid(alpha=0.25)
    return figure


if __name__ == "__main__":
    draw(finished(sys.argv[1])).savefig(sys.argv[2], dpi=110)
