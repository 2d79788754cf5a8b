"""The `fltom` command. This module loads no torch, so that `--help` answers at once."""

import argparse
import sys
from importlib import import_module

from fltom.cli import arguments
from fltom.cli.errors import plain_errors
from fltom.cli.quick_help import HELP_ALL, answer_early

COMMANDS = {
    "federate": ("fltom.cli.federate", "run federated learning under an attack and a defense"),
    "sweep": ("fltom.cli.sweep", "run a grid of federated runs, and write one table"),
    "leaderboard": ("fltom.cli.leaderboard", "rank every defense, and your own, in the same cases"),
    "report": ("fltom.cli.report", "write one page of tables and figures for a run, a sweep or an audit log"),
    "explain": ("fltom.cli.explain", "say and draw why a client got its verdict in a round of a run or a log"),
    "repair": ("fltom.cli.repair", "take a backdoor out of a run's model, or out of a weights file"),
    "collect": ("fltom.cli.collect", "simulate runs or take finished ones, and store their beliefs as a corpus"),
    "fit": ("fltom.cli.fit", "pre-train the reasoner on a corpus"),
    "weights": ("fltom.cli.weights", "collect and fit in a few passes: make a reasoner from nothing"),
    "evaluate": ("fltom.cli.evaluate", "score a reasoner on a corpus"),
}


def run(command: str, args: list[str]) -> None:
    with plain_errors():
        if command in arguments.PARSERS:
            arguments.PARSERS[command]().parse_args(args)
        elif command == "repair":
            arguments.repair().parse_known_args(args)
        elif command == "federate":
            answer_early(args)
            args = ["--help" if arg == HELP_ALL else arg for arg in args]
        import_module(COMMANDS[command][0]).main(args)


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="fltom",
        usage="fltom COMMAND [options]",
        description="commands:\n" + "\n".join(f"  {name:13}{text}" for name, (_, text) in COMMANDS.items()),
        epilog="`fltom COMMAND --help` lists a command's options.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("command", choices=COMMANDS, metavar="COMMAND", help="one of the above")
    run(parser.parse_args(sys.argv[1:2]).command, sys.argv[2:])
