"""`fltom collect`: simulate runs, and store their beliefs as a corpus."""

import json
import logging
from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from tqdm import tqdm

from fltom.attacks import Mixed
from fltom.cli.errors import describe
from fltom.cli.names import ATTACK
from fltom.cli.parser import Parser, read_config, with_config_paths, without_data_prefix
from fltom.cli.workers import cores, in_parallel
from fltom.core import checks
from fltom.datamodules.federated import DETECTION, FederatedData
from fltom.pretraining import own_runs
from fltom.pretraining.collecting import record
from fltom.pretraining.corpus import RecordedRun, run_files
from fltom.pretraining.prior.recipes import DetectionRuns, Recipe, draw_detection_recipe, draw_recipe
from fltom.pretraining.prior.settings import MIXTURE
from fltom.reasoner.store import load_reasoner

MOST_RUNS = 100_000
BATCH = 50  # runs for one process, which reads the data once


class _Job(NamedTuple):
    path: Path
    recipe: Recipe
    root: str


def _record_all(jobs: list[_Job], slot: int, reasoner: str | None) -> None:
    logging.getLogger("fltom").setLevel(logging.ERROR)
    network = load_reasoner(reasoner)[0] if reasoner else None
    for path, recipe, root in jobs:
        try:
            if run := record(recipe, root, network, ATTACK.build):
                run.save(path)
        except Exception as error:
            raise ValueError(f"{path.stem} failed: {describe(error)}") from error


def _is_done(job: _Job) -> bool:
    """Whether its run is stored already, under whichever filter."""
    if not job.path.exists():
        return False
    stored = RecordedRun.load(job.path).recipe
    if stored != json.loads(json.dumps(asdict(job.recipe))) | {"defense": stored["defense"]}:
        raise ValueError(
            f"{job.path.parent} holds a corpus that was made with other settings or code: choose another --out"
        )
    return True


def _play(jobs: Sequence[_Job], reasoner: str | None, workers: int) -> int:
    """Make the runs that are missing, and return how many they were."""
    missing = [job for job in jobs if not _is_done(job)]
    jobs[0].path.parent.mkdir(parents=True, exist_ok=True)
    batches = [[job] for job in missing if job.recipe.task == DETECTION]  # one takes as long as twenty others
    rest = [job for job in missing if job.recipe.task != DETECTION]
    while rest:  # ever smaller, so that no worker is left alone with a long one
        size = max(1, min(BATCH, len(rest) // (2 * workers)))
        batches.append(rest[:size])
        rest = rest[size:]
    with tqdm(total=len(jobs), initial=len(jobs) - len(missing), unit="run", desc="Collecting", disable=None) as bar:
        for batch, error in in_parallel(partial(_record_all, reasoner=reasoner), batches, workers):
            if error:
                raise ValueError(error)
            bar.update(len(batch))
    return len(missing)


def _say_size(folder: Path, new: int) -> None:
    entries = [RecordedRun.load(path).entries for path in run_files(folder)]
    print(f"{folder} holds {len(entries)} runs, {new} of them new, with {sum(entries):,} entries.")


def _take(federations: Path, folder: Path) -> None:
    runs = {folder / own_runs.file_name(run): run for run in own_runs.finished_runs(federations)}
    new = [path for path in runs if not path.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    for path in new:
        own_runs.recorded_run(runs[path], read_config(runs[path] / "config.yaml")).save(path)
    _say_size(folder, len(new))


def collect(
    *,
    out: str = "corpus",
    runs: int = 24,
    rounds: int = 14,
    datasets: tuple[str, ...] = ("digits",),
    settings: tuple[str, ...] = tuple(MIXTURE),
    detection: DetectionRuns = DetectionRuns(),  # noqa: B008 (it is frozen)
    attacks: tuple[str | dict[str, Any], ...] = (),
    federations: str | None = None,
    root: str = "data",
    download: bool = False,
    reasoner: str | None = "zero-shot",
    seed: int = 0,
    workers: int | None = None,
) -> None:
    """Simulate runs, and store their beliefs as a corpus. Started again, it makes only the runs that are missing.

    Args:
        out: The corpus's folder.
        runs: How many runs it is to hold, beside the detector's.
        rounds: The most rounds that each has.
        datasets: The data sets whose pre-training splits the tasks on images are cut from.
        settings: The parts of the prior to draw from, by their names in prior/settings.py. By default, all.
        detection: Further runs, which train a detector.
        attacks: More attacks to record in every run, each written as for --attack.
        federations: Take the finished runs of `federate` in this folder, such as a sweep's, and simulate none.
        root: The folder that holds the data sets' files.
        download: Fetch the official files if they are missing.
        reasoner: That of the filter under which the new runs are played. With null, an oracle stands in for it.
        seed: Decides every run.
        workers: How many runs to simulate at once. By default, one for each core.
    """
    if federations is not None:
        return _take(Path(federations).expanduser(), Path(out).expanduser())
    checks.at_least("runs", 0 if checks.at_least("detection.runs", 0, detection.runs) else 1, runs)
    if runs + detection.runs > MOST_RUNS:
        raise ValueError(f"a corpus can have at most {MOST_RUNS:,} runs, not {runs + detection.runs:,}")
    if not settings or not set(settings) <= MIXTURE.keys():
        raise ValueError(f"settings are some of {', '.join(MIXTURE)}, not {list(settings)}")
    checks.at_least("detection.rounds", 1, detection.rounds)
    checks.at_least("rounds", 1, rounds)
    checks.at_least("the number of datasets", 1, len(datasets))
    workers = cores() if workers is None else checks.at_least("workers", 1, workers)
    if reasoner:
        load_reasoner(reasoner)  # a bad file is refused before the first run
    for attack in attacks:
        if isinstance(ATTACK.build(attack), Mixed):
            raise ValueError(f"a scenario has one attack, so list the parts of {attack} one by one")
    for dataset in datasets:
        data = FederatedData(dataset=dataset, root=root, download=download)
        data.prepare_data()
        data.load()
    folder, jobs = Path(out).expanduser(), []
    if detection.runs:
        classes = len(
            FederatedData(dataset=DETECTION, root=detection.root, tiles=detection.tiles).tileset.collection.names
        )
        for number in range(detection.runs):
            recipe = draw_detection_recipe(number, seed=seed, wanted=detection, classes=classes, attacks=attacks)
            jobs.append(_Job(folder / f"run-detection-{number:05}.safetensors", recipe, detection.root))
    for number in range(runs):
        recipe = draw_recipe(
            number, seed=seed, datasets=datasets, most_rounds=rounds, attacks=attacks, settings=settings
        )
        jobs.append(_Job(folder / f"run-{number:05}.safetensors", recipe, root))
    _say_size(folder, _play(jobs, reasoner, workers))


def main(args: list[str]) -> None:
    parser = Parser(prog="fltom collect", description="Simulate runs, and store their beliefs as a corpus.")
    parser.add_argument("-c", "--config", action="config", help="A YAML file of these options.")
    parser.add_function_arguments(collect)
    options = parser.instantiate(parser.parse_args(with_config_paths(without_data_prefix(args)))).as_dict()
    options.pop("config", None)
    collect(**options)
