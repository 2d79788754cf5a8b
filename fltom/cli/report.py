"""`fltom report`: one page for a run, a sweep or an audit log."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from fltom.cli import arguments
from fltom.cli.names import ATTACK, DEFENSE, Kind, name_and_options
from fltom.cli.parser import read_config
from fltom.defenses import Filter
from fltom.report.audit import Audit
from fltom.report.layout import Layout
from fltom.report.page import write_report
from fltom.report.runs import Run, read_run, read_sweep, run_folder


def _short_name(kind: Kind, value: Any) -> str:
    """Of what a run's config holds. No class is imported for it."""
    path, options = name_and_options(value)
    if kind.members in options:
        return kind.joiner.join(_short_name(kind, member) for member in options[kind.members])
    return next((name for name, cls in kind.names.items() if f"{cls.__module__}.{cls.__name__}" == path), str(path))


def configured(config: Path, noun: str) -> str:
    """The name of the `attack` or the `defense` in a run's config."""
    return _short_name(ATTACK if noun == ATTACK.noun else DEFENSE, read_config(config).get(noun))


def _runs(folder: Path) -> list[Run]:
    if (folder / "results.csv").exists():
        return read_sweep(folder, configured)
    own = run_folder(folder)
    return [read_run(own, *(configured(own / "config.yaml", kind.noun) for kind in (ATTACK, DEFENSE)))]


def _of_log(log: Path) -> None:
    audit, page = Audit(log), log.with_name(f"{log.stem}-report.html")
    audit.write(page, clients := audit.clients())
    print(audit.summary())
    for client, rounds, dropped, _, share, *_, causes, _ in clients.rows:
        if causes:
            print(f"{client!r}, with {share} of the data: {dropped} of {rounds} rounds; {causes}")
    if audit.after_repair:
        flagged = (f"{client}{pushes and f' (pushes {pushes})'}" for client, *_, pushes in audit.after_repair.rows)
        print(f"{audit.after_repair.title}: {', '.join(flagged)}. This does not show that the model is clean.")
    print(f"The report is {page}, and its table and figure are in {page.with_suffix('')}")


def _screens(defense: str) -> bool:
    """Whether a name, with or without its options, has one of the built-in filters."""
    stages = re.sub(r"\(.*\)", "", defense.lower()).split(DEFENSE.joiner)
    return any(issubclass(DEFENSE.names.get(stage, object), Filter) for stage in stages)


def _names(pairs: list[str]) -> dict[str, str]:
    """An old name may hold `=` itself, as `lie(z=2)` does, so a new one cannot."""
    if bad := [pair for pair in pairs if not all(pair.rpartition("="))]:
        raise ValueError(f"--names takes OLD=NEW, not {bad[0]!r}")
    return dict(pair.rpartition("=")[::2] for pair in pairs)


def main(args: list[str]) -> None:
    options = arguments.report().parse_args(args)
    folder = options.folder.expanduser()
    layout = Layout(options.rows, options.columns, options.metric, _names(options.names), options.order, options.width)
    if not folder.is_file():
        page = write_report([replace(run, screens=_screens(run.defense)) for run in _runs(folder)], folder, layout)
        print(f"The report is {page}, and its tables and figures are in {folder / 'report'}")
    elif any([*options.rows, *options.columns, *options.metric, *options.names, *options.order]):
        raise ValueError(f"{folder} is an audit log, whose report has no rows, columns or metrics to choose")
    else:
        _of_log(folder)
