"""An explanation as one plot."""

import io
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import Tensor

from fltom.filter.explanation import Explanation, WeighedProbe
from fltom.report.charts import COLOURS, STYLE


def _probe(axes: Axes, probe: WeighedProbe, image: Tensor, classes: Sequence[str]) -> None:
    def said(who: str, answer: tuple[int, float]) -> str:
        name = "none" if answer[0] < 0 else classes[answer[0]]
        short = name if len(name) <= 36 else f"{name[:17]}…{name[-18:]}"
        return textwrap.fill(f"{who}: {short} ({answer[1]:.0%})", 28)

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


def _bars(axes: Axes, values: Mapping[Any, float], title: str) -> None:
    bars = axes.bar(range(len(values)), list(values.values()), color=COLOURS[0])
    axes.bar_label(bars, fmt="%.2f", fontsize=8)
    axes.set_xticks(range(len(values)), map(str, values))
    axes.set(ylim=(0, 1.15), yticks=[0, 0.5, 1], title=title if values else f"{title}: none")
    axes.spines[["top", "right"]].set_visible(False)


def draw(explanation: Explanation, images: Tensor, classes: Sequence[str], format: str) -> bytes:
    """`images` are the probes' inputs, from 0 to 1."""
    with matplotlib.rc_context(STYLE):  # type: ignore[arg-type]
        figure, file = Figure(figsize=(10, 6.6), layout="constrained"), io.BytesIO()
        figure.suptitle(textwrap.fill(explanation.summary, 110), fontsize=11)
        left, right = figure.subfigures(1, 2, squeeze=False, width_ratios=[3, 2])[0]
        left.suptitle("The weightiest probes, and the log odds that each adds")
        for place, (probe, image) in enumerate(zip(explanation.probes, images, strict=True), 1):
            _probe(left.add_subplot(3, 3, place), probe, image, classes)
        shares, neighbors, history = right.subplots(3)
        _bars(shares, explanation.shares, "Shares of this round's evidence")
        _bars(neighbors, explanation.neighbors, "Scores of the nearest clients")
        _bars(history, explanation.history, "Its scores in earlier rounds")
        figure.savefig(file, format=format, dpi=100)
    return file.getvalue()
