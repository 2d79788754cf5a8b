"""The report's page, which needs no other file and runs no script."""

import base64
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import jinja2
import matplotlib
from matplotlib.figure import Figure

from fltom.core.storage import write_whole
from fltom.report import charts, latex, repairs
from fltom.report.comparison import Comparison
from fltom.report.layout import Layout
from fltom.report.metrics import GAP, VERDICT_RATES, Metric
from fltom.report.runs import Run
from fltom.report.tables import Table
from fltom.report.tidy import write_tidy

MOST_MAPS = 12
_SECTION = re.compile(r'<section id="([\w-]+)">')
_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("fltom.report"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


class Chart(NamedTuple):
    name: str
    title: str
    figure: Figure | None
    note: str = ""


def _overview(comparison: Comparison) -> Iterator[Table | Chart]:
    """In points from `oracle` if there is one, unless another metric is asked for first."""
    first = next((metric for metric in comparison.metrics if comparison.has(metric.name)), None)
    if first and len(comparison.defenses) > 1:
        title = "Attack against defense, relative to oracle" if first.name == GAP else f"{first.label} at a glance"
        note = "From one seed." if comparison.seeds() == "one seed" else f"Mean over {comparison.seeds()}."
        yield Chart("heat-map", title, charts.heat_map(comparison, first), note)
    if comparison.has(GAP) and len(comparison.defenses) > 1:
        yield comparison.worst_cases()


def _of_one_run(run: Run) -> Iterator[Table]:
    if after_repair := repairs.of_run(run):
        yield after_repair
    if sites := run.sites():
        names = [name for name in sites[0] if name not in ("client", "name", "test_samples")]
        metrics = list(map(Metric.named, names))
        rows = [
            [
                site["name"],
                site["test_samples"],
                *(site[own.name] and own.text(own.scale * float(site[own.name])) for own in metrics),
            ]
            for site in sites
        ]
        header = ["Site", "Test samples", *(metric.title for metric in metrics)]
        yield Table(
            "sites", "Scores at each site", header, rows, "Of the last round's model, on the site's own test samples."
        )


def _parts(comparison: Comparison, runs: Sequence[Run]) -> Iterator[Table | Chart]:
    yield from _overview(comparison)
    if len(runs) == 1:
        yield from _of_one_run(runs[0])
    width, band = comparison.layout.width, charts.band(comparison)
    for metric in comparison.metrics:
        if comparison.has(metric.name):
            yield comparison.table(metric)
        if metric.name not in VERDICT_RATES:
            note = f"Lines are means. {band}." if band else "From one seed."
            yield Chart(f"{metric.stem}-by-round", f"{metric.label} by round", charts.curves(comparison, metric), note)
    note = "Over all uploads of all runs. A defense that gives no scores is a point."
    yield Chart("roc", "ROC curves", charts.roc(comparison), note)
    confusions = comparison.confusions()
    yield from confusions.values()
    shown = [
        (defense, scenario, own[0])
        for scenario, alike in comparison.scenarios.items()
        for defense in confusions
        if (own := [run for run in alike if run.folder and run.defense == comparison.defenses[defense][0].defense])
    ]
    for number, (defense, scenario, run) in enumerate(shown[:MOST_MAPS], 1):
        if verdicts := run.verdicts():
            title = f"Verdicts of {defense} under {scenario}" + (run.seed and f", seed {run.seed}")
            yield Chart(f"verdicts-{number}", title, charts.verdict_map(verdicts, width))
    if seconds := comparison.seconds():
        yield Chart("time", "Time by phase", charts.phases(seconds, width))
    yield comparison.missing()


def _saved(figure: Figure, format: str) -> bytes:
    file = io.BytesIO()
    figure.savefig(file, format=format)
    return file.getvalue()


def _save_chart(name: str, caption: str, figure: Figure, files: Path) -> str:
    """Write a chart's files for a paper, and return its SVG in base64."""
    write_whole(files / f"{name}.pdf", _saved(figure, "pdf"))
    in_paper = latex.figure(name, caption, f"{files.name}/{name}.pdf", float(figure.get_figwidth()))
    write_whole(files / f"{name}-float.tex", in_paper)
    return base64.b64encode(_saved(figure, "svg")).decode()


def _remove_outdated(page: Path, names: list[str], files: Path) -> None:
    """The files of the parts that an earlier report had and this one lacks. Other files are the user's."""
    earlier = page.read_text("utf-8") if page.exists() else ""
    for name in set(_SECTION.findall(earlier)) - set(names):
        for suffix in (".csv", ".md", ".tex", ".pdf", "-float.tex"):
            (files / f"{name}{suffix}").unlink(missing_ok=True)


def write_page(page: Path, template: str, parts: Iterable[Table | Chart], **values: object) -> list[str]:
    """Fill a template, and write each table and figure in the folder of the page's name.

    Returns:
        The names of the parts that were not empty.
    """
    files = page.with_suffix("")
    files.mkdir(exist_ok=True)
    shown: list[Table | Chart] = []
    plots = {}
    with matplotlib.rc_context(charts.STYLE):  # type: ignore[arg-type]
        for part in parts:
            if isinstance(part, Table) and part.rows:
                part.save(files)
                shown.append(part)
            elif isinstance(part, Chart) and part.figure:
                plots[part.name] = _save_chart(part.name, f"{part.title}. {part.note}", part.figure, files)
                shown.append(part)
    names = [part.name for part in shown]
    _remove_outdated(page, names, files)
    write_whole(page, _TEMPLATES.get_template(template).render(parts=shown, plots=plots, **values))
    return names


def write_report(runs: Sequence[Run], folder: Path, layout: Layout) -> Path:
    """Write `report.html` in the folder, and each table and figure in `report/` beside it."""
    comparison, page = Comparison(runs, layout), folder / "report.html"
    only_run = runs[0].folder if len(runs) == 1 else None
    names = write_page(
        page,
        "report.html",
        _parts(comparison, runs),
        name=folder.resolve().name,
        runs=len(runs),
        finished=sum(run.status == "done" for run in runs),
        only_run=only_run and only_run.resolve().name,
    )
    floats = [f"report/{name}-float" for name in names if name != "missing"]
    write_whole(folder / "report/all.tex", latex.document(floats))
    write_tidy(comparison, folder / "report")
    return page
