"""The report's page, which needs no other file and runs no script."""

import base64
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from html import escape
from pathlib import Path
from typing import NamedTuple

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
_CSS = """
body { font: 15px/1.45 system-ui, sans-serif; margin: 2rem; color: #111; } p { max-width: 64rem; }
section { overflow-x: auto; } h2 { font-size: 1.1rem; margin-top: 2rem; } img { max-width: 100%; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { padding: .25rem .7rem; border-bottom: 1px solid #ddd; text-align: right; }
td { min-width: 5em; } tr + tr th { font-weight: normal; }
tr > :first-child { text-align: left; position: sticky; left: 0; background: #fff; }
"""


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


def _section(part: Table | Chart, files: Path) -> str:
    """Write a part's own files, and return its HTML."""
    if isinstance(part, Table) and part.rows:
        part.save(files)
        body = part.html()
    elif isinstance(part, Chart) and part.figure:
        write_whole(files / f"{part.name}.pdf", _saved(part.figure, "pdf"))
        caption, inches = f"{part.title}. {part.note}", float(part.figure.get_figwidth())
        in_paper = latex.figure(part.name, caption, f"{files.name}/{part.name}.pdf", inches)
        write_whole(files / f"{part.name}-float.tex", in_paper)
        plot = base64.b64encode(_saved(part.figure, "svg")).decode()
        body = f'<img alt="{escape(part.title)}" width="{140 * inches:.0f}" src="data:image/svg+xml;base64,{plot}">'
    else:
        return ""
    note = part.note and f"<p>{escape(part.note)}</p>"
    return f'<section id="{part.name}"><h2>{escape(part.title)}</h2>{note}{body}</section>\n'


def _remove_outdated(page: Path, sections: str, files: Path) -> None:
    """The files of the parts that an earlier report had and this one lacks. Other files are the user's."""
    earlier = page.read_text("utf-8") if page.exists() else ""
    for name in set(_SECTION.findall(earlier)) - set(_SECTION.findall(sections)):
        for suffix in (".csv", ".md", ".tex", ".pdf", "-float.tex"):
            (files / f"{name}{suffix}").unlink(missing_ok=True)


def write_page(page: Path, title: str, about: str, parts: Iterable[Table | Chart], style: str = "") -> list[str]:
    """Write a page, and each table and figure in the folder of its name; and return their names. `about` is HTML."""
    files, title = page.with_suffix(""), escape(title)
    files.mkdir(exist_ok=True)
    with matplotlib.rc_context(charts.STYLE):  # type: ignore[arg-type]
        sections = "".join(_section(part, files) for part in parts)
    _remove_outdated(page, sections, files)
    content = f"""<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>{title}</title><link rel="icon" href="data:,"><style>{_CSS}{style}</style>
<h1>{title}</h1>
<p>{about}</p>
{sections}</html>
"""
    write_whole(page, content)
    return _SECTION.findall(sections)


def write_report(runs: Sequence[Run], folder: Path, layout: Layout) -> Path:
    """Write `report.html` in the folder, and each table and figure in `report/` beside it."""
    comparison = Comparison(runs, layout)
    own = runs[0].folder if len(runs) == 1 else None
    source = (
        f" The run is {escape(own.resolve().name)}, whose <code>config.yaml</code> has its settings." if own else ""
    )
    finished = sum(run.status == "done" for run in runs)
    missing = ' The rest are <a href="#missing">listed at the end</a>.' if finished < len(runs) else ""
    about = f"""Runs finished: {finished} of {len(runs)}.{source}{missing}
A score is the mean of a run's last five rounds, and a rate covers all rounds.
<code>oracle</code> averages exactly the honest clients."""
    names = write_page(
        folder / "report.html", f"FLToM report: {folder.resolve().name}", about, _parts(comparison, runs)
    )
    write_whole(
        folder / "report/all.tex", latex.document(f"report/{name}-float" for name in names if name != "missing")
    )
    write_tidy(comparison, folder / "report")
    return folder / "report.html"
