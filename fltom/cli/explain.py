"""`fltom explain`: why a client got its verdict in a round of a run, or of an audit log."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from torch import Tensor

from fltom.callbacks.record_files import kept_rounds
from fltom.cli import arguments
from fltom.cli.checksums import reasoner_names
from fltom.cli.parser import read_config
from fltom.core.storage import read_json, write_whole
from fltom.datamodules.detection.tiling import Tiling
from fltom.datamodules.federated import FederatedData
from fltom.filter.explanation import Explanation, explain, explain_logged
from fltom.filter.record import RoundRecord, proxy_digest, record_path
from fltom.reasoner.store import fingerprint, load_reasoner, released_reasoner
from fltom.report.explanation import draw
from fltom.report.runs import run_folder


def _data(config: dict[str, Any], root: str | None) -> FederatedData:
    given = config["data"] | {"download": False, "root": root or config["data"]["root"]}
    data = FederatedData(**given | {"tiles": Tiling(**given["tiles"])}, seed=config["seed_everything"])
    data.setup("fit")
    return data


def _number_and_name(folder: Path, given: str) -> tuple[str, str]:
    """A client has a name where the user's own files gave it one."""
    names = read_json(folder / "data.json").get("clients", []) if (folder / "data.json").exists() else []
    numbered = {str(number): str(name) for number, name in enumerate(names)}
    number = given if given in numbered else next((number for number, name in numbered.items() if name == given), given)
    return number, numbered.get(number, "")


def main(args: list[str]) -> None:
    options = arguments.explain().parse_args(args)
    if (given := options.folder.expanduser()).is_file():
        explanation = explain_logged(given, options.client, options.round)
        print(explanation.summary)
        if options.out:
            _plot(options.out, explanation, [], [])
    else:
        _of_run(run_folder(given), options)


def _plot(out: Path, explanation: Explanation, inputs: Sequence[Tensor], classes: list[str]) -> None:
    write_whole(out.expanduser(), draw(explanation, inputs, classes, out.suffix[1:] or "png"))
    print(f"The plot is {out}")


def _of_run(folder: Path, options: argparse.Namespace) -> None:
    config, rounds = read_config(folder / "config.yaml"), kept_rounds(folder)
    if options.round not in rounds:
        held = f"it has rounds {rounds[0]} to {rounds[-1]}" if rounds else "only the defense fltom keeps any"
        raise ValueError(f"{folder} has no evidence of round {options.round}: {held}")
    path, named = record_path(folder, options.round), options.reasoner or next(reasoner_names(config["defense"]))
    reasoner = released_reasoner(RoundRecord.scored_by(path)) or load_reasoner(named)[0]
    record = RoundRecord.load(path, fingerprint(reasoner))
    number, name = _number_and_name(folder, options.client)
    explanation = explain(reasoner, record, number, name)
    print(explanation.summary)
    if explanation.probes:
        data = _data(config, options.root)
        if record.proxy not in (None, proxy_digest(data.proxy_inputs)):
            raise ValueError(f"the probes cannot be drawn: {data.root} no longer gives the proxy that this run had")
        inputs = list(data.proxy_inputs[[probe.input for probe in explanation.probes]])
        out = options.out or folder / f"client-{number}-round-{options.round}.png"
        _plot(out, explanation, inputs, data.class_names())
