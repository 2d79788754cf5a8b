"""Plots of a run."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from torch import Tensor


def score_map(verdicts: Tensor, width: float = 9) -> Figure:
    """Score by client and round, from `Records.verdicts`. A client who was not sampled is left white."""
    rounds, clients, scores, _, admitted, truth = verdicts.numpy().T
    grid = np.full((int(clients.max()) + 1, int(rounds.max())), np.nan)
    grid[clients.astype(int), rounds.astype(int) - 1] = scores
    figure = Figure(figsize=(width, max(2.8, width / 2)), layout="constrained")
    axes = figure.subplots()
    extent = (0.5, grid.shape[1] + 0.5, len(grid) - 0.5, -0.5)
    image = axes.imshow(grid, cmap="cividis", vmin=0, vmax=1, aspect="auto", extent=extent, interpolation="nearest")
    for label, chosen, size, colour, marker in (
        ("Attacker, rejected", (truth > 0) & (admitted == 0), 0.7, "black", "o"),
        ("Attacker, admitted", (truth > 0) & (admitted > 0), 1.5, "#FF6E3A", "x"),
        ("Honest, rejected", (truth == 0) & (admitted == 0), 2.5, "#C2007A", "|"),
    ):
        axes.scatter(rounds[chosen], clients[chosen], s=size * width, color=colour, marker=marker, label=label)
    axes.set(xlabel="Round", ylabel="Client")
    figure.legend(loc="outside upper center", ncols=2 + (width > 5), frameon=False, handletextpad=0, columnspacing=1)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(integer=True))
    figure.colorbar(image, label="Score; white if not sampled")
    return figure
