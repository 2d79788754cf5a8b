"""The report's figures. Lines differ in dashes and markers too, so that they can be told apart in grey."""

import math
import re
import textwrap
from collections import defaultdict
from collections.abc import Sequence
from itertools import count
from statistics import fmean
from typing import Any

import numpy as np
import torch
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from sklearn.metrics import auc, roc_curve

from fltom.core.intention import Intention
from fltom.report.comparison import Comparison
from fltom.report.metrics import GAP, Metric
from fltom.report.plots import score_map
from fltom.report.records import PHASES
from fltom.report.runs import Run

STYLE = {"text.parse_math": False, "svg.fonttype": "none", "pdf.fonttype": 42, "font.size": 8, "axes.titlesize": 8}
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9", "#000000")  # Okabe and Ito's
DASHES = ("-", "--", ":", "-.", (0, (6, 1, 1, 1, 1, 1)))
MARKERS, HATCHES = "os^DvP", ("", "////", "....", "xxxx", "\\\\\\\\")
WORST_SHOWN = 10  # points from oracle, where the heat map's colours end
CHARACTER, LINE = 0.065, 0.16  # inches, in the style's font
SLANT = 35  # degrees


def _wrapped(name: str, inches: float = 1.5) -> str:
    """A line may also end before a rule's options, an option's value, or the next stage of a chain.

    >>> _wrapped("inferguard(compare=beliefs)", 1.08).splitlines()
    ['inferguard', '(compare=', 'beliefs)']
    """
    breakable = re.sub(r"(?<=\w)(?=[(+])|(?<=\w=)", "\v", " ".join(name.split()))
    return textwrap.fill(breakable, max(8, int(inches / CHARACTER)), replace_whitespace=False).replace("\v", "")


def _widest(labels: Sequence[str]) -> float:
    """The longest line of any of them, in inches."""
    return CHARACTER * max(len(line) for label in labels for line in label.splitlines())


def _stacked(labels: Sequence[str]) -> float:
    """Their height down an axis, in inches."""
    return sum(0.08 + LINE * len(label.splitlines()) for label in labels)


def _style(position: int) -> dict[str, Any]:
    kinds = {"color": COLOURS, "linestyle": DASHES, "marker": MARKERS}
    return {key: choices[position % len(choices)] for key, choices in kinds.items()} | {"markersize": 3, "linewidth": 1}


def _figure(width: float, height: float) -> Figure:
    return Figure(figsize=(width, height), layout="constrained")


def _legend(figure: Figure, handles: Sequence[Artist], names: Sequence[str], title: str = "") -> None:
    """Below the figure, which grows by its height."""
    names, (width, height) = [_wrapped(name, 2.4) for name in names], figure.get_size_inches()
    columns = max(1, min(len(names), int(width / (0.55 + _widest(names)))))
    lines = math.ceil(sum(len(name.splitlines()) for name in names) / columns) + bool(title)
    figure.set_size_inches(width, height + LINE * (lines + 1))
    options = {"frameon": False, "columnspacing": 1, "handlelength": 2.8, "handletextpad": 0.5}
    figure.legend(handles, names, loc="outside lower center", ncols=columns, title=title or None, **options)


def _curve(axes: Axes, runs: Sequence[Run], metric: Metric, position: int) -> None:
    by_round = defaultdict(list)
    for row in (row for run in runs for row in run.rounds if metric.name in row):
        by_round[row["round"]].append(metric.scale * row[metric.name])
    rounds, style = sorted(by_round), _style(position)
    means, spreads = (
        np.array([of(by_round[round]) for round in rounds])
        for of in (fmean, lambda values: np.std(values, ddof=len(values) > 1))
    )
    every = max(1, len(rounds) // 4)
    axes.plot(rounds, means, markevery=(position % every, every), **style)
    axes.fill_between(rounds, means - spreads, means + spreads, color=style["color"], alpha=0.15, linewidth=0)


def band(comparison: Comparison) -> str:
    """What the band around a curve is."""
    return "" if comparison.seeds() == "one seed" else f"Bands: ± 1 standard deviation over {comparison.seeds()}"


def curves(comparison: Comparison, metric: Metric) -> Figure | None:
    """A panel for each row of the tables, and in it a line for each column."""
    cells, width = comparison.cells, comparison.layout.width
    measured = {
        row for (row, _), runs in cells.items() if any(metric.name in row for run in runs for row in run.rounds)
    }
    if not (shown := [row for row in comparison.rows if row in measured]):
        return None
    columns = min(len(shown), max(2, int(width / 2.2)))
    rows = math.ceil(len(shown) / columns)
    figure = _figure(width, 0.3 + rows * (0.35 + min(2.2, 0.65 * width / columns)))
    for at, row in enumerate(shown):
        axes = figure.add_subplot(rows, columns, 1 + at)
        for position, column in enumerate(comparison.columns):
            _curve(axes, cells.get((row, column), []), metric, position)
        axes.set_title(_wrapped(row, width / columns - 0.4))
        axes.set_xlabel("Round" if at >= len(shown) - columns else "")
        axes.xaxis.set_major_locator(MaxNLocator(4, integer=True))
        axes.grid(alpha=0.25)
    figure.supylabel(metric.title, fontsize=8)
    _legend(figure, figure.axes[0].lines, comparison.columns, band(comparison))
    return figure


def _column_labels(names: Sequence[str], pitch: float) -> tuple[list[str], int, float]:
    """For columns `pitch` inches apart: the wrapped names, their angle, and the height that they take.

    They slant where that keeps them apart. Otherwise they stand upright, with as many lines as a column has room for.
    """

    def lines(inches: float) -> int:
        return max(len(_wrapped(name, inches).splitlines()) for name in names)

    if lines(1.5) * LINE <= pitch * math.sin(math.radians(SLANT)):
        return list(map(_wrapped, names)), SLANT, 0.8
    inches = next(inches for inches in count(1.0, 0.25) if lines(inches) <= max(1, pitch // LINE))
    labels = [_wrapped(name, inches) for name in names]
    return labels, 90, _widest(labels)


def heat_map(comparison: Comparison, metric: Metric) -> Figure:
    """The tables' columns go down, since there are mostly more defenses than attacks."""
    across, down, width = comparison.rows_with(metric), comparison.columns, comparison.layout.width
    runs = [[comparison.cells.get((key, own), []) for key in across] for own in down]
    means = np.array([[fmean(comparison.values(runs, metric) or [math.nan]) for runs in own] for own in runs])
    names = [_wrapped(name, width / 3) for name in down]
    margin = 0.2 + _widest(names)
    labels, angle, height = _column_labels(across, (width - margin) / len(across))
    figure = _figure(width, 0.7 + height + _stacked(names))
    axes, relative = figure.subplots(), metric.name == GAP
    scale: dict[str, Any] = {"cmap": "PuOr", "vmin": -WORST_SHOWN, "vmax": WORST_SHOWN} if relative else {}
    image = axes.imshow(means, aspect="auto", interpolation="none", **scale or {"cmap": "cividis"})
    size = min(8.0, 15 * width / len(across))
    for (row, column), mean in np.ndenumerate(means):
        shown = comparison.shown(runs[row][column], metric)
        text = shown.replace(" ", "\n") if math.isnan(mean) else metric.text(mean) + "*" * shown.endswith(")")
        dark = not math.isnan(mean) and np.dot(image.to_rgba(np.array([mean]))[0, :3], [0.3, 0.59, 0.11]) < 0.5
        axes.text(column, row, text, ha="center", va="center", color="white" if dark else "black", fontsize=size)
    axes.patch.set(hatch="////", edgecolor="#ddd")  # it shows in the cells without a figure, also in grey
    if any(text.get_text().endswith("*") for text in axes.texts):
        axes.set_title("* some seeds are missing", loc="right")
    anchor = "top" if angle == SLANT else "center"
    axes.set_xticks(range(len(across)), labels, rotation=angle, ha="right", va=anchor, rotation_mode="anchor")
    axes.set_yticks(range(len(down)), names)
    label = "Points from oracle" if relative else metric.title
    figure.colorbar(image, label=label, extend="both" if relative else "neither", location="top", aspect=30)
    return figure


def roc(comparison: Comparison) -> Figure | None:
    """Over all of each defense's uploads. One that only admits or rejects is a point."""
    figure = _figure(width := min(comparison.layout.width, 4.5), 0.8 * width)
    axes, names = figure.subplots(), []
    for position, (defense, runs) in enumerate(comparison.defenses.items()):
        rows = [row for run in runs for row in run.verdicts()]
        attacks, scores = [row["truth"] != Intention.BENIGN for row in rows], [float(row["score"]) for row in rows]
        if len(set(attacks)) < 2 or runs[0].defense.lower() == "oracle":
            continue
        if set(scores) - {0, 1}:
            dropped, caught, _ = roc_curve(attacks, scores)
            axes.plot(100 * dropped, 100 * caught, markevery=0.25, **_style(position))
            names.append(f"{defense}, AUC {auc(dropped, caught):.3f}")
        elif comparison.rejects(runs[0]):
            rejected = np.array([row["admitted"] == "False" for row in rows])
            point = (100 * rejected[np.array(attacks) == attacked].mean() for attacked in (False, True))
            axes.plot(*point)[0].set(**_style(position) | {"linestyle": "", "markersize": 5})
            names.append(defense)
    if not names:
        return None
    axes.set(xlabel="Honest dropped, %", ylabel="Attackers caught, %", xlim=(-3, 103), ylim=(-3, 103))
    axes.grid(alpha=0.25)
    _legend(figure, axes.lines, names)
    return figure


def phases(seconds: dict[str, list[float]], width: float) -> Figure:
    names = [_wrapped(name, width / 3) for name in seconds]
    figure = _figure(width, 0.6 + _stacked(names))
    axes, lengths = figure.subplots(), np.array(list(seconds.values())).T
    for colour, hatch, length, end in zip(COLOURS, HATCHES, lengths, lengths.cumsum(0), strict=False):
        axes.barh(range(len(seconds)), length, left=end - length, color=colour, hatch=hatch, edgecolor="white")
    axes.set_yticks(range(len(seconds)), names)
    axes.set_xlabel("Seconds in a round")
    axes.invert_yaxis()
    _legend(figure, axes.containers, PHASES)  # type: ignore[arg-type]
    return figure


def verdict_map(verdicts: Sequence[dict[str, str]], width: float) -> Figure:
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
    return score_map(torch.tensor(rows), width)
