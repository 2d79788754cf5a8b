"""The leaderboard's tables and picture."""

from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

from matplotlib.figure import Figure

from fltom.leaderboard.losses import COLUMNS, Loss
from fltom.leaderboard.ranking import DRAWS, Standing, standings
from fltom.report.charts import COLOURS
from fltom.report.page import Chart, write_page
from fltom.report.tables import Table

SHOWN = 10  # defenses in the picture, and FLToM if it is not among them


def _row(rank: int, standing: Standing) -> list[str]:
    low, high = standing.interval
    return [
        f"{rank}. {standing.defense}",
        f"{standing.expected:z.1f} ({low:z.1f} to {high:z.1f})",
        f"{standing.first:.0%}",
        "" if standing.above_next is None else f"{standing.above_next:.0%}",
        *(f"{standing.columns[column]:z.1f}" for column in COLUMNS),
        f"{standing.worst:z.1f}, {standing.worst_case}",
        f"{standing.dropped:.1f}%",
        f"{standing.cost:.1f} x",
        str(standing.refused or ""),
    ]


def ranking_table(ranked: Sequence[Standing]) -> Table:
    header = ["Defense", "Expected loss", "First", "Above the next", *COLUMNS.values()]
    header += ["Worst case", "Honest dropped", "Cost", "Cases it cannot run"]
    note = (
        "Points lost. The expected loss is half of that with no attack, and a quarter of each other column. Its 95% "
        f"interval, and how often a row is first or above the next, are of {DRAWS:,} draws of the cases and seeds. "
        "The share of honest uploads that are dropped is a mean over all cases, with and without attackers. The cost "
        "is the time of a round, in multiples of FedAvg's."
    )
    return Table("ranking", "Ranking", header, [_row(*entry) for entry in enumerate(ranked, 1)], note)


def _cases_table(ranked: Sequence[Standing], losses: Sequence[Loss]) -> Table:
    points: dict[tuple[str, str], list[float]] = {}
    for loss in losses:
        points.setdefault((loss.defense, loss.case), []).append(loss.points)
    cases = list(dict.fromkeys(loss.case for loss in losses))
    defenses = [standing.defense for standing in ranked]
    rows = [[defense, *(f"{fmean(points[defense, case]):z.1f}" for case in cases)] for defense in defenses]
    return Table("cases", "Each case", ["Defense", *cases], rows, "Points lost, as the mean over the seeds.")


def picture(ranked: Sequence[Standing]) -> Figure:
    shown = {
        f"{rank}. {standing.defense}": standing
        for rank, standing in enumerate(ranked, 1)
        if rank <= SHOWN or standing.defense.startswith("fltom")
    }
    panels = {"Expected loss": [standing.expected for standing in shown.values()]}
    for column, title in COLUMNS.items():
        panels[title] = [standing.columns[column] for standing in shown.values()]
    colours = [COLOURS[0] if standing.defense.startswith("fltom") else "#bbb" for standing in shown.values()]
    figure = Figure((6.9, 0.7 + 0.22 * len(shown)), layout="constrained")
    for axes, (title, values) in zip(figure.subplots(1, len(panels), sharey=True), panels.items(), strict=True):
        axes.bar_label(axes.barh(list(shown), values, color=colours), fmt="{:z.1f}", padding=2, fontsize=8)
        axes.set_title(title, fontsize=9)
        axes.margins(x=0.35)
        axes.set_xticks([])
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    axes.invert_yaxis()
    return figure


def write(losses: Sequence[Loss], page: Path, unplayed: Sequence[str]) -> Table:
    """Write the page, and return its ranking."""
    ranked = standings(losses)
    ranking = ranking_table(ranked)
    chart = Chart("first", "The first rows", picture(ranked), "Points lost.")
    seeds = sorted({loss.seed for loss in losses})
    write_page(page, "leaderboard.html", [ranking, chart, _cases_table(ranked, losses)], seeds=seeds, unplayed=unplayed)
    return ranking
