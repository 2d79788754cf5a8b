"""A user's finished runs of `federate`, as runs of a corpus."""

import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from fltom.callbacks.record_files import kept_rounds
from fltom.core.intention import Intention
from fltom.core.storage import read_csv
from fltom.filter.record import RoundRecord, record_path
from fltom.pretraining.corpus import RecordedRun, RunBuilder


def finished_runs(folder: Path) -> list[Path]:
    """Those under the defense `fltom` in a run's folder, a sweep's, or any folder above them."""
    found = [path.parent for path in sorted(folder.rglob("summary.json")) if kept_rounds(path.parent)]
    if not found:
        raise ValueError(f"{folder} holds no finished run with cases: only the defense fltom keeps any")
    return found


def _records(folder: Path) -> Iterator[RoundRecord]:
    for path in (record_path(folder, round) for round in kept_rounds(folder)):
        yield RoundRecord.load(path, RoundRecord.scored_by(path))


def file_name(folder: Path) -> str:
    """The same for a copy of the run, so that none is in a corpus twice."""
    last = record_path(folder, kept_rounds(folder)[-1]).read_bytes()
    return f"run-own-{hashlib.sha256((folder / 'verdicts.csv').read_bytes() + last).hexdigest()[:16]}.safetensors"


def recorded_run(folder: Path, config: dict[str, Any]) -> RecordedRun:
    """What the filter read in each round that the run's folder keeps, with the truth."""
    truths = {(int(row["round"]), row["client"]): Intention(row["truth"]) for row in read_csv(folder / "verdicts.csv")}
    is_attacked = any(truth != Intention.BENIGN for truth in truths.values())
    attack, run = config["attack"]["class_path"].rpartition(".")[2] if is_attacked else "none", RunBuilder()
    for record in (record for record in _records(folder) if record.recorded):
        truth = [truths[record.round, client] for client in record.histories]
        run.add(0, attack, record, truth, costs=torch.ones(len(truth)))
    if not run:
        raise ValueError(f"the reasoner read no upload in the rounds that {folder} keeps")
    data, model = config["data"], config["model"]
    recipe = {  # a reasoner is handed on with this, so it names no folder and no class
        "setting": "own",
        "seed": config["seed_everything"],
        "task": data["task"] or "classification",
        "data": {"dataset": data["dataset"], "classes": 0, "alpha": data["alpha"]},
        "model": {
            "network": Path(network).name if isinstance(network := model["network"], str) else network["class_path"]
        }
        | {"optimizer": model["optimizer"]},
        "defense": "fltom",
    }
    return run.built(recipe, has_every_feature=False)
