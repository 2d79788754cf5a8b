"""A user's finished runs of `federate`, as runs of a corpus."""

import hashlib
from collections.abc import Iterator
from pathlib import Path

import torch

from fltom.callbacks.record_files import kept_rounds, record_path
from fltom.cli.parser import read_config
from fltom.core.intention import CLASSES, Intention
from fltom.core.storage import read_csv
from fltom.filter.record import RoundRecord
from fltom.reasoner.corpus import RecordedRun, Scenario, packed


def finished_runs(folder: Path) -> list[Path]:
    """Those under the defense `fltom` in a run's folder, a sweep's, or any folder above them."""
    found = [it.parent for it in sorted(folder.rglob("summary.json")) if kept_rounds(it.parent)]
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


def recorded_run(folder: Path) -> RecordedRun:
    """What the filter read in each round that the run's folder keeps, with the truth."""
    truths = {(int(it["round"]), it["client"]): Intention(it["truth"]) for it in read_csv(folder / "verdicts.csv")}
    beliefs, global_beliefs, rounds = list[torch.Tensor](), list[torch.Tensor](), list[list[torch.Tensor]]()
    for record in _records(folder):
        if seen := record.recorded:
            places = {row: at for at, row in enumerate(seen.members[:, 1].tolist())}  # a row's last group counts
            rows = torch.arange(len(places))
            truth = torch.tensor([CLASSES[5].index(truths[record.round, it]) for it in record.histories])
            features = seen.features[[places[row] for row in rows.tolist()]].half()
            clients, number = torch.tensor(list(map(int, record.histories))), torch.full_like(rows, len(rounds))
            stored = len(beliefs) + rows, len(beliefs) + len(rows) + rows
            rounds.append([*stored, truth, features, number, clients, torch.ones(len(rows))])
            beliefs += [*seen.verified, *seen.claims]
            global_beliefs.append(seen.global_belief)
    if not rounds:
        raise ValueError(f"the reasoner read no upload in the rounds that {folder} keeps")
    config = read_config(folder / "config.yaml")
    tables = [torch.cat(column) for column in zip(*rounds, strict=True)]
    attack = config["attack"]["class_path"].rpartition(".")[2] if tables[2].any() else "none"
    data, model = config["data"], config["model"]
    recipe = {  # a reasoner is handed on with this, so it names no folder and no class
        "series": "own",
        "seed": config["seed_everything"],
        "task": data["task"] or "classification",
        "data": {"dataset": data["dataset"], "classes": 0, "alpha": data["alpha"]},
        "model": {"network": Path(it).name if isinstance(it := model["network"], str) else it["class_path"]}
        | {"optimizer": model["optimizer"]},
        "defense": "fltom",
    }
    shapes, sizes = map(torch.stack, zip(*map(packed, beliefs), strict=True))
    return RecordedRun(shapes, sizes, torch.stack(global_beliefs), [Scenario(attack, *tables)], recipe)
