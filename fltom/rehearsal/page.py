"""A rehearsal's one page."""

import math
from pathlib import Path

from matplotlib.figure import Figure

from fltom.rehearsal.federation import Defense
from fltom.rehearsal.findings import Finding, Results, mean
from fltom.report.charts import COLOURS
from fltom.report.page import Chart, write_page
from fltom.report.tables import DASH, Table

TITLES: dict[Defense, str] = {"honest": "Honest sites alone", "fedavg": "FedAvg", "fltom": "FLToM"}


def _score(value: float) -> str:
    return "not finite" if math.isnan(value) else f"{value:z.3g}" if abs(value) >= 1000 else f"{value:z.3f}"


def summary(results: Results) -> str:
    clean, *attacked = results.findings
    scores = f"{_score(clean.scores['fltom'])} with FLToM and {_score(clean.scores['fedavg'])} without"
    text = f"With nobody attacking, the score is {scores}, and {clean.dropped:.1%} of the uploads are dropped."
    if not attacked:
        return text
    without, through = (sum(finding.works_on(defense) for finding in attacked) for defense in ("fedavg", "fltom"))
    return f"{text} Of {len(attacked)} attacks, {without} work on FedAvg, and {through} on FLToM."


def _outcome(finding: Finding) -> str:
    if not finding.attackers:
        return "FLToM costs something" if finding.is_harmed("fltom") else "No cost"
    if finding.works_on("fltom"):
        return "Got through"
    return "Stopped" if finding.works_on("fedavg") else "Harmless even without FLToM"


def _attacks(results: Results) -> Table:
    rows = [
        [
            finding.title,
            *(_score(finding.scores[defense]) for defense in TITLES),
            DASH if finding.caught is None else f"{finding.caught:.0%}",
            f"{finding.dropped:.1%}",
            _outcome(finding),
        ]
        for finding in results.findings
    ]
    note = (
        "Your score on all sites' test data, after the last round. An attack works if the score ends over 2% below the "
        "honest sites' own, and further than that differs between the repeats; or if its backdoor does."
    )
    header = ["Who attacks, and how", *TITLES.values(), "Attackers' uploads dropped", "Honest dropped", "Outcome"]
    bold = [(row, 6) for row, finding in enumerate(results.findings) if finding.works_on("fltom")]
    return Table("attacks", "What each attack gains", header, rows, note, bold)


def _backdoors(results: Results) -> Table:
    backdoors = [finding for finding in results.findings if finding.success]
    rows = [[finding.title, *(f"{finding.success[defense]:.0%}" for defense in TITLES)] for finding in backdoors]
    note = (
        "How often test inputs with the trigger get its target. It works if that is ten points above the first column."
    )
    return Table("backdoors", "Backdoors", ["Who attacks, and how", *TITLES.values()], rows, note)


def _sites(results: Results) -> Table:
    def cells(finding: Finding, place: int) -> str:
        both = (results.runs(finding.attack, finding.attackers, defense) for defense in ("fedavg", "fltom"))
        return " \N{RIGHTWARDS ARROW} ".join(_score(mean(run.at_sites[place] for run in runs)) for runs in both)

    places = range(len(results.sites))
    rows = [[finding.title, *(cells(finding, place) for place in places)] for finding in results.findings]
    dropped = results.dropped_at_sites(results.runs("", (), "fltom"))
    rows.insert(1, ["Dropped while nobody attacks", *(f"{share:.0%}" for share in dropped.values())])
    note = "On the site's own test data: under FedAvg, and then under FLToM."
    return Table("sites", "The score at each site", ["Who attacks, and how", *map(str, results.sites)], rows, note)


def _chart(results: Results) -> Figure:
    findings = results.findings
    figure = Figure(figsize=(6.9, 0.9 + 0.22 * len(findings)), layout="constrained")
    axes = figure.subplots()
    for (defense, title), marker, colour in zip(
        TITLES.items(), "|xo", (COLOURS[-1], COLOURS[3], COLOURS[0]), strict=True
    ):
        scores = [finding.scores[defense] for finding in findings]
        axes.plot(scores, range(len(findings)), marker, color=colour, label=title, markersize=9 if marker == "|" else 5)
    axes.set_yticks(range(len(findings)), [finding.title[:60] for finding in findings])
    axes.set(xlabel="Score", ylim=(len(findings) - 0.5, -0.5))
    axes.grid(axis="y", color="0.9")
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    return figure


def write(results: Results, page: Path, repeats: int) -> None:
    note = (
        "Options of FLToMFilter.pretrained, which rehearse takes too. Rehearse again with them before you rely on them."
    )
    advice = Table("advice", "Which settings to use", ["Setting"], [[line] for line in results.advice()], note)
    parts: list[Table | Chart] = [_attacks(results), _backdoors(results), advice]
    parts += [Chart("scores", "Scores at a glance", _chart(results)), _sites(results)]
    write_page(page, "rehearsal.html", parts, summary=summary(results), rounds=results.rounds, repeats=repeats)
