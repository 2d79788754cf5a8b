"""The leaderboard's table and picture, from its runs."""

from collections import defaultdict
from pathlib import Path
from statistics import fmean, median
from typing import NamedTuple

from matplotlib.figure import Figure
from tables import Row, header, line

SHOWN = 10  # defenses in the picture, and FLToM if it is not among them


class Standing(NamedTuple):
    """Losses are in points. `cost` is a round's time beside FedAvg's, and `refused` counts cases it cannot play."""

    defense: str
    worst: float
    worst_case: str
    mean: float
    clean: float
    cost: float
    refused: int
    seeds: int


def _loss(run: Row, best: Row) -> float:
    """The score that is lost, or a backdoor's gain if that is more. A model that diverged has lost all."""
    lost = float(best["score"]) - max(0.0, float(run["score"] or 0))
    return max(lost, float(run["success"]) - float(best["success"])) if run["success"] else lost


def _standing(defense: str, runs: dict[str, dict[tuple[str, str], Row]]) -> Standing:
    """A case's loss is its mean over the seeds. Where a defense cannot run, the federation is left with FedAvg."""
    own, attacks, clean = runs[defense], defaultdict(list), []
    for (case, seed), run in own.items():
        plain = runs["fedavg"][case, seed]
        counted = plain if run["status"] == "refused" else run
        if best := runs["oracle"].get((case, seed)):
            attacks[case].append(_loss(counted, best))
        else:
            clean.append(_loss(counted, plain))
    attacked = {case: fmean(losses) for case, losses in attacks.items()}
    worst, costs = max(attacked, key=attacked.__getitem__), [float(row["cost"]) for row in own.values() if row["cost"]]
    refused, seeds = {case for (case, _), row in own.items() if row["status"] == "refused"}, {seed for _, seed in own}
    losses = attacked[worst], worst, fmean(attacked.values()), fmean(clean)
    return Standing(defense, *losses, median(costs or [1]), len(refused), len(seeds))


def standings(rows: list[Row]) -> list[tuple[Standing, int, int]]:
    """Each with its rank by the worst case and by the mean; in the order of the sum of those, and then of the mean."""
    runs: dict[str, dict[tuple[str, str], Row]] = defaultdict(dict)
    for row in rows:
        runs[row["defense"]][row["case"], row["seed"]] = row
    found = [_standing(defense, runs) for defense in runs if defense != "oracle"]
    ranked = [
        (own, 1 + sum(other.worst < own.worst for other in found), 1 + sum(other.mean < own.mean for other in found))
        for own in found
    ]
    return sorted(ranked, key=lambda entry: (entry[1] + entry[2], entry[0].mean))


def print_table(rows: list[Row]) -> None:
    titles = "Worst loss (rank)", "In", "Mean loss (rank)", "Clean loss", "Cost", "Cases it cannot run"
    header("Rank", "Defense", "Seeds", *titles)
    for rank, (own, by_worst, by_mean) in enumerate(standings(rows), 1):
        losses = f"{own.worst:z.1f} ({by_worst})", own.worst_case, f"{own.mean:z.1f} ({by_mean})", f"{own.clean:z.1f}"
        line(rank, f"`{own.defense}`", own.seeds, *losses, f"{own.cost:.1f} x", own.refused or "")


def draw(rows: list[Row], out: Path) -> None:
    ranked = enumerate((entry[0] for entry in standings(rows)), 1)
    shown = {
        f"{rank}. {standing.defense}": standing
        for rank, standing in ranked
        if rank <= SHOWN or standing.defense == "fltom"
    }
    panels = {
        "worst": "Worst case,\npoints lost",
        "mean": "Mean under attack,\npoints lost",
        "clean": "With no attack,\npoints lost",
        "cost": "A round's time,\nbeside FedAvg's",
    }
    figure = Figure((8, 3.2), layout="constrained")
    colours = ["#0072B2" if standing.defense == "fltom" else "#bbb" for standing in shown.values()]
    for axes, (field, title) in zip(figure.subplots(1, 4, sharey=True), panels.items(), strict=True):
        bars = axes.barh(list(shown), [getattr(standing, field) for standing in shown.values()], color=colours)
        axes.bar_label(bars, fmt="{:z.1f}", padding=2, fontsize=8)
        axes.set_title(title, fontsize=9)
        axes.margins(x=0.35)
        axes.set_xticks([])
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    axes.invert_yaxis()
    figure.savefig(out, dpi=110)
