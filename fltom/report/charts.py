"""The report's figures. Their colours can be told apart by colour-blind readers."""

import itertools
import math
import textwrap
from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from fltom.core.intention import Intention
from fltom.report.comparison import GAP, Comparison
from fltom.report.plots import score_map
from fltom.report.records import PHASES
from fltom.report.runs import Run

STYLE = {"text.parse_math": False, "svg.fonttype": "none", "pdf.fonttype": 42, "font.size": 9}
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9", "#000000")  # Okabe and Ito's
DASHES = ("-", "--", ":", "-.", (0, (6, 1, 1, 1, 1, 1)))
WORST_SHOWN = 10  # points from oracle, where the heat map's colours end


def _wrapped(name: str) -> str:
    return textwrap.fill(name, 30, break_long_words=False)


def _curve(axes: Axes, runs: Sequence[Run], name: str, **style: object) -> None:
    by_round = defaultdict(list)
    for row in (row for run in runs for row in run.rounds if name in row):
        by_round[row["round"]].append(100 * row[name])
    rounds = sorted(by_round)
    means, spreads = (
        np.array([of(by_round[it]) for it in rounds]) for of in (fmean, lambda it: np.std(it, ddof=len(it) > 1))
    )
    axes.plot(rounds, means, marker="." if len(rounds) < 10 else "", **style)  # type: ignore[arg-type]
    axes.fill_between(rounds, means - spreads, means + spreads, color=style["color"], alpha=0.2, linewidth=0)


def curves(comparison: Comparison, name: str, label: str) -> Figure | None:
    """A panel for each attack, and in it a line for each defense, with the standard deviation over seeds."""
    measured = {run.scenario for run in comparison.runs if any(name in row for row in run.rounds)}
    scenarios = [it for it in comparison.scenarios if it in measured]
    if not scenarios:
        return None
    columns, styles = min(3, len(scenarios)), itertools.cycle(itertools.product(DASHES, COLOURS))
    rows, legend_rows = math.ceil(len(scenarios) / columns), math.ceil(len(comparison.defenses) / 4)
    figure = Figure(figsize=(10, 2.8 * rows + 0.25 * legend_rows), layout="constrained")
    panels = [figure.add_subplot(rows, columns, 1 + at) for at in range(len(scenarios))]
    for defense, (dashes, colour) in zip(comparison.defenses, styles, strict=False):
        for scenario, axes in zip(scenarios, panels, strict=True):
            _curve(axes, comparison.cells.get((scenario, defense), []), name, color=colour, linestyle=dashes)
    for scenario, axes in zip(scenarios, panels, strict=True):
        axes.set(title=_wrapped(scenario), xlabel="Round", ylabel=f"{label}, %")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.grid(alpha=0.25)
    names = list(map(_wrapped, comparison.defenses))
    figure.legend(panels[0].lines, names, loc="outside lower center", ncols=4, frameon=False)
    return figure


def heat_map(comparison: Comparison) -> Figure:
    """Defenses down and attacks across, since there are mostly more defenses."""
    scenarios, defenses = comparison.scenarios, comparison.defenses
    gaps = np.array([[fmean(comparison.values(it, own, GAP) or [math.nan]) for it in scenarios] for own in defenses])
    figure = Figure(figsize=(max(7, 3 + 0.6 * len(scenarios)), 2.6 + 0.3 * len(defenses)), layout="constrained")
    axes = figure.subplots()
    image = axes.imshow(gaps, cmap="PuOr", vmin=-WORST_SHOWN, vmax=WORST_SHOWN, aspect="auto", interpolation="none")
    for (row, column), gap in np.ndenumerate(gaps):
        shown = comparison.shown(scenarios[column], defenses[row], GAP)
        text = shown.replace(" ", "\n") if math.isnan(gap) else f"{gap:z.1f}" + "*" * shown.endswith(")")
        axes.text(column, row, text, ha="center", va="center", color="white" if abs(gap) > 6 else "black")
    axes.set_facecolor("#ccc")  # of the cells without a figure
    if any(it.get_text().endswith("*") for it in axes.texts):
        axes.set_title("* some seeds are missing", loc="right", fontsize=9)
    axes.set_xticks(range(len(scenarios)), map(_wrapped, scenarios), rotation=35, ha="right", rotation_mode="anchor")
    axes.set_yticks(range(len(defenses)), map(_wrapped, defenses))
    figure.colorbar(image, label="Points from oracle", extend="both")
    return figure


def phases(seconds: dict[str, list[float]]) -> Figure:
    figure = Figure(figsize=(9, 1.3 + 0.3 * len(seconds)), layout="constrained")
    axes, lengths = figure.subplots(), np.array(list(seconds.values())).T
    for phase, colour, length, end in zip(PHASES, COLOURS, lengths, lengths.cumsum(0), strict=False):
        axes.barh(range(len(seconds)), length, left=end - length, color=colour, label=phase, edgecolor="white")
    axes.set_yticks(range(len(seconds)), map(_wrapped, seconds))
    axes.set_xlabel("Seconds in a round")
    axes.invert_yaxis()
    figure.legend(loc="outside upper center", ncols=len(PHASES), frameon=False)
    return figure


def verdict_map(verdicts: Sequence[dict[str, str]]) -> Figure:
    rows = [
        [
            int(row["round"]),
            int(row["client"]),
            float(row["score"]),
            0,
            row["admitted"] == "True",
            row["truth"] != Intention.BENIGN,
        ]
        for row in verdicts
    ]
    return score_map(torch.tensor(rows))
