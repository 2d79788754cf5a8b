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
from fltom.report import charts
from fltom.report.comparison import GAP, RATES, SCORES, Comparison
from fltom.report.runs import Run
from fltom.report.tables import Table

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


def _parts(comparison: Comparison) -> Iterator[Table | Chart]:
    if comparison.has(GAP) and len(comparison.defenses) > 1:
        yield Chart("heat-map", "Attack against defense, relative to oracle", charts.heat_map(comparison))
        yield comparison.worst_cases()
        yield comparison.table(GAP, "Points from the oracle of the same seed")
    for name, label in (SCORES | RATES).items():
        if comparison.has(name):
            yield comparison.table(name, f"{label}, %")
        if name in (*SCORES, "attack_success_rate"):
            yield Chart(
                f"{name.replace('_', '-')}-by-round", f"{label} by round", charts.curves(comparison, name, label)
            )
    confusions = comparison.confusions()
    yield from confusions.values()
    finished = ([it for it in runs if it.folder] for (_, own), runs in comparison.cells.items() if own in confusions)
    shown = [runs[0] for runs in finished if runs]
    for number, run in enumerate(shown[:MOST_MAPS], 1):
        if verdicts := run.verdicts():
            title = f"Verdicts of {run.defense} under {run.scenario}" + (run.seed and f", seed {run.seed}")
            yield Chart(f"verdicts-{number}", title, charts.verdict_map(verdicts))
    if seconds := comparison.seconds():
        yield Chart("time", "Time by phase", charts.phases(seconds))
    yield comparison.gaps()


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
        plot = base64.b64encode(_saved(part.figure, "svg")).decode()
        body = f'<img alt="{escape(part.title)}" src="data:image/svg+xml;base64,{plot}">'
    else:
        return ""
    return f'<section id="{part.name}"><h2>{escape(part.title)}</h2>{body}</section>\n'


def _remove_outdated(page: Path, sections: str, files: Path) -> None:
    """The files of the parts that an earlier report had and this one lacks. Other files are the user's."""
    earlier = page.read_text("utf-8") if page.exists() else ""
    for name in set(_SECTION.findall(earlier)) - set(_SECTION.findall(sections)):
        for suffix in ("csv", "md", "tex", "pdf"):
            (files / f"{name}.{suffix}").unlink(missing_ok=True)


def write_page(page: Path, title: str, about: str, parts: Iterable[Table | Chart], style: str = "") -> None:
    """Write a page, and each table and figure in the folder of its name. `about` is HTML."""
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


def write_report(runs: Sequence[Run], folder: Path) -> Path:
    """Write `report.html` in the folder, and each table and figure in `report/` beside it."""
    own = runs[0].folder if len(runs) == 1 else None
    source = (
        f" The run is {escape(own.resolve().name)}, whose <code>config.yaml</code> has its settings." if own else ""
    )
    finished = sum(run.status == "done" for run in runs)
    missing = ' The rest are <a href="#missing">listed at the end</a>.' if finished < len(runs) else ""
    about = f"""Runs finished: {finished} of {len(runs)}.{source}{missing}
A score is the mean of a run's last five rounds, and a rate covers all rounds.
Figures are the mean ± the standard deviation over seeds.
<code>oracle</code> averages exactly the honest clients."""
    write_page(folder / "report.html", f"FLToM report: {folder.resolve().name}", about, _parts(Comparison(runs)))
    return folder / "report.html"
