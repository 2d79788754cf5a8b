"""The arguments of the commands that need no LightningCLI. This module loads no torch, so help comes at once."""

import argparse
from pathlib import Path
from typing import Any

from fltom.repair import MAX_LOSS

WIDTHS = {"column": 3.3, "page": 6.9}  # inches, in a paper with two columns


def _width(text: str) -> float:
    try:
        if 2 <= (inches := WIDTHS.get(text) or float(text)) <= 50:
            return inches
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"it must be {', '.join(WIDTHS)}, or from 2 to 50 inches, not {text}")


def report() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="fltom report", description="Write DIR/report.html, and its parts as files.")
    about = "a sweep's or a run's (its last version_N); or an audit log, whose report is written beside it"
    parser.add_argument("folder", type=Path, metavar="DIR", help=about)
    for flag, metavar, about in (
        ("--rows", "KEY", "the grid's keys that go down a table; by default attack, and all that are in no column"),
        ("--columns", "KEY", "those that go across; by default defense"),
        ("--metric", "NAME", "columns of results.csv, or gap, for the points from oracle; by default the usual ones"),
        ("--names", "OLD=NEW", "what to call an attack, a defense, a key, or a key's value, as in 'fltom=FLToM'"),
        ("--order", "NAME", "these rows and columns come first, in this order"),
    ):
        parser.add_argument(flag, nargs="+", action="extend", default=[], metavar=metavar, help=about)
    about = "of the figures: column, page (the default), or a number of inches"
    parser.add_argument("--width", type=_width, default=WIDTHS["page"], help=about)
    return parser


def explain() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="fltom explain", description="Say and draw why a client got its verdict.")
    parser.add_argument("folder", type=Path, metavar="RUN", help="a run's folder (its last version_N), or an audit log")
    parser.add_argument("--client", required=True, help="its number, as in verdicts.csv; or its name in your own data")
    parser.add_argument("--round", type=int, required=True, help="counted from 1")
    parser.add_argument("--out", type=Path, help="a PNG, PDF or SVG file; for a run, by default a PNG in its folder")
    parser.add_argument("--data.root", dest="root", help="where the run's data is, if it has moved")
    parser.add_argument("--reasoner", help="where the run's reasoner is, if it has moved")
    return parser


def repair() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="fltom repair",
        description="Take a backdoor out of a model. It needs no labels.",
        epilog="Other flags are those of `fltom federate`, such as --config, --model.network and --data.root. They "
        "name the network, the proxy, and as --model.weights any pre-trained weights. A run has its own.",
        allow_abbrev=False,
    )
    parser.add_argument(
        "source", type=Path, metavar="RUN", help="a run's folder (its last version_N), or a weights file"
    )
    parser.add_argument("--out", type=Path, help="by default NAME-repaired.safetensors, beside the weights")
    parser.add_argument("--effort", type=float, default=1.0, help="what the numbers of steps are multiplied by")
    parser.add_argument("--max_loss", type=float, default=MAX_LOSS, help="the estimated accuracy that it may cost")
    parser.add_argument("--device", default="cpu", help="such as cuda")
    return parser


def sweep() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="fltom sweep", description="Run a grid of federated runs; write one table.")
    parser.add_argument("file", help="YAML with `config:`, `grid:` and, optionally, `exclude:`")
    parser.add_argument("--out", type=Path, default=Path("runs/sweep"), help="the folder of the runs and results.csv")
    parser.add_argument("--dry-run", action="store_true", help="list the cells, and run nothing")
    parser.add_argument("--shard", default="0/1", metavar="I/N", help="run every N-th cell only, for a job array")
    _add_parallel(parser)
    return parser


def leaderboard() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="fltom leaderboard", description="Rank the defenses. What has a shipped result is not played again."
    )
    several: dict[str, Any] = {"nargs": "+", "action": "extend", "default": [], "metavar": "NAME"}
    parser.add_argument("--defense", **several, help="play and rank these: class paths, names or chains")
    parser.add_argument("--attack", **several, help="add a case for each, which every ranked defense plays")
    parser.add_argument("--again", action="store_true", help="use no shipped result")
    parser.add_argument("--data.root", dest="root", type=Path, default=Path("data"), help="where the data sets are")
    about = "true fetches MNIST and CIFAR-10 if they are missing"
    parser.add_argument("--data.download", dest="download", choices=["true", "false"], default="false", help=about)
    parser.add_argument("--out", type=Path, default=Path("runs/leaderboard"), help="for the runs and the page")
    _add_parallel(parser)
    return parser


def _add_parallel(parser: argparse.ArgumentParser) -> None:
    parallel = parser.add_mutually_exclusive_group()
    parallel.add_argument("--workers", type=int, help="runs at a time; by default one for each core")
    parallel.add_argument("--devices", help="GPUs, such as 0-7: one run at a time on each")


PARSERS = {"report": report, "explain": explain, "sweep": sweep, "leaderboard": leaderboard}
