"""`fltom report`: one page for a run, a sweep or an audit log."""

import argparse
from pathlib import Path
from typing import Any

from fltom.cli.names import ATTACK, DEFENSE, Kind, name_and_options
from fltom.cli.parser import read_yaml
from fltom.report.audit import Audit
from fltom.report.page import write_report
from fltom.report.runs import Run, read_run, read_sweep, run_folder


def _short_name(kind: Kind, value: Any) -> str:
    """Of what a run's config holds. No class is imported for it."""
    path, options = name_and_options(value)
    if kind.members in options:
        return kind.joiner.join(_short_name(kind, member) for member in options[kind.members])
    return next((name for name, cls in kind.names.items() if f"{cls.__module__}.{cls.__name__}" == path), str(path))


def _configured(config: Path, noun: str) -> str:
    return _short_name(ATTACK if noun == ATTACK.noun else DEFENSE, read_yaml(config).get(noun))


def _runs(folder: Path) -> list[Run]:
    if (folder / "results.csv").exists():
        return read_sweep(folder, _configured)
    own = run_folder(folder)
    return [read_run(own, *(_configured(own / "config.yaml", kind.noun) for kind in (ATTACK, DEFENSE)))]


def _of_log(log: Path) -> None:
    audit, page = Audit(log), log.with_name(f"{log.stem}-report.html")
    audit.write(page)
    print(audit.summary())
    for client, rounds, dropped, _, share, *_, causes, _ in audit.clients().rows:
        if causes:
            print(f"{client!r}, with {share} of the data: {dropped} of {rounds} rounds; {causes}")
    print(f"The report is {page}, and its table and figure are in {page.with_suffix('')}")


def main(args: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="fltom report", description="Write DIR/report.html, and its parts as files.")
    about = "a sweep's or a run's (its last version_N); or an audit log, whose report is written beside it"
    parser.add_argument("folder", type=Path, metavar="DIR", help=about)
    folder = parser.parse_args(args).folder.expanduser()
    if folder.is_file():
        _of_log(folder)
    else:
        page = write_report(_runs(folder), folder)
        print(f"The report is {page}, and its tables and figures are in {folder / 'report'}")
