"""An explanation as one plot."""

import io
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import Tensor

from fltom.core.intention import Evidence
from fltom.filter.evidence import NAMED
from fltom.filter.explanation import Explanation, WeighedProbe
from fltom.report.charts import COLOURS, STYLE

_KEY = (
    "Score: the probability of an attack, as the reasoner sees it; a client above the threshold is flagged. "
    "The cohort: the median of the round's clients who were not flagged. Update: a client's weights minus the "
    "broadcast ones. Probes: inputs of the server's own, on which it runs each model. "
    "Log odds: log(score / (1 - score))."
)
_PROBE_KEY = (
    " Nearest clients: those whose models answer the probes most like this one's. Above a probe are its row of the "
    "proxy and the log odds that it adds to the verdict; below it, the class that this client's model and the "
    "broadcast model gave it, and that class's probability."
)


def _short(name: str, most: int) -> str:
    return name if len(name) <= most else f"{name[: most // 2 - 1]}…{name[-(most // 2) :]}"


def _probe(axes: Axes, probe: WeighedProbe, image: Tensor, classes: Sequence[str]) -> None:
    def said(who: str, answer: tuple[int, float]) -> str:
        name = "none" if answer[0] < 0 else classes[answer[0]]
        return textwrap.fill(f"{who}: {_short(name, 36)} ({answer[1]:.0%})", 28)

    if image.dim() == 1:  # a row of a table, or token ids
        axes.bar(range(image.numel()), image.flatten(), color=COLOURS[0])
    elif image.dim() == 2:  # a sequence
        axes.plot(image)
    else:
        colours = image if len(image) == 3 else image.mean(0).expand(3, -1, -1)
        axes.imshow(colours.clamp(0, 1).permute(1, 2, 0), interpolation="nearest")
    if len(probe.spot) == 1:
        axes.axvline(probe.spot[0], color=COLOURS[1])
    elif probe.spot:
        axes.plot(*probe.spot, "o", markersize=14, fillstyle="none", color=COLOURS[1], markeredgewidth=2)
    axes.set(xticks=[], yticks=[], xlabel=f"{said('client', probe.client)}\n{said('broadcast', probe.broadcast)}")
    axes.set_title(f"input {probe.input}, {probe.weight:+.2g}", fontsize=9)


def _scores(axes: Axes, scores: Mapping[Any, float], own: float, threshold: float, title: str, last: str) -> None:
    """With this verdict's score as the last bar."""
    values = [*scores.values(), own]
    bars = axes.bar(range(len(values)), values, color=[COLOURS[0]] * len(scores) + [COLOURS[1]])
    axes.bar_label(bars, fmt="%.2f", fontsize=8)
    axes.axhline(threshold, color="black", linestyle="--", linewidth=1)
    axes.text(1.01, threshold, f"threshold\n{threshold:.2g}", transform=axes.get_yaxis_transform(), va="center")
    axes.set_xticks(range(len(values)), [*(_short(str(client), 12) for client in scores), last])
    axes.set(xlim=(-0.6, max(len(values), 5) - 0.4), ylim=(0, 1.15), yticks=[0, 0.5, 1], ylabel="Score", title=title)
    axes.spines[["top", "right"]].set_visible(False)


def _evidence(axes: Axes, number: int, piece: Evidence) -> None:
    bars = axes.barh(["the cohort", "this client"], [piece.cohort, piece.value], color=list(COLOURS[:2]))
    axes.bar_label(bars, fmt="%.2g" if abs(piece.value) < 10 else "%.3g", padding=3)
    axes.axvline(0, color="black", linewidth=0.8)
    axes.margins(x=0.25)
    axes.use_sticky_edges = False
    weight = "A fixed rule went by it" if piece.weight is None else f"Alone it adds {piece.weight:.2g} to the log odds"
    axes.set(xticks=[], xlabel=weight)
    axes.set_title(textwrap.fill(f"{number}. {piece.text[0].upper()}{piece.text[1:]}", 38), loc="left", fontsize=10)
    axes.spines[:].set_visible(False)
    axes.tick_params(left=False)


def draw(explanation: Explanation, inputs: Sequence[Tensor], classes: Sequence[str], format: str) -> bytes:
    """`inputs` are those of the probes, if it has any: images from 0 to 1."""
    verdict, threshold = explanation.verdict, explanation.threshold
    pieces = "; ".join(piece.text for piece in verdict.evidence)
    heights = [1.6] * bool(pieces) + [5.6 if explanation.probes else 2.2, 1.0 if explanation.probes else 0.6]
    with matplotlib.rc_context(STYLE):  # type: ignore[arg-type]
        figure, file = Figure(figsize=(11, round(sum(heights) + 0.7, 1)), layout="constrained"), io.BytesIO()
        figure.suptitle(textwrap.fill(explanation.summary.replace(f": {pieces}" * bool(pieces), ""), 120), fontsize=11)
        *top, middle, bottom = figure.subfigures(len(heights), 1, height_ratios=heights, squeeze=False)[:, 0]
        for number, piece in enumerate(verdict.evidence, 1):
            _evidence(top[0].add_subplot(1, NAMED, number), number, piece)
        panels: list[tuple[Mapping[Any, float], str, str]] = [(explanation.history, "Its scores by round", "this")]
        panels += [(explanation.neighbors, "Scores of the nearest clients", "this")] * bool(explanation.neighbors)
        if explanation.probes:
            middle, right = middle.subfigures(1, 2, squeeze=False, width_ratios=[5, 6])[0]
            right.suptitle("The probes that weighed most")
            for place, (probe, image) in enumerate(zip(explanation.probes, inputs, strict=True), 1):
                _probe(right.add_subplot(3, 3, place), probe, image, classes)
        for axes, (scores, title, last) in zip(middle.subplots(len(panels), squeeze=False)[:, 0], panels, strict=True):
            _scores(axes, scores, verdict.score, threshold, title, last)
        key = textwrap.fill(_KEY + _PROBE_KEY * bool(explanation.probes), 175)
        bottom.text(0.01, 0.5, key, va="center", fontsize=8.5, color="#333")
        figure.savefig(file, format=format, dpi=100)
    return file.getvalue()
