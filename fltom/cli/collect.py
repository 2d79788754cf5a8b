"""`fltom collect`: simulate runs, and store their beliefs as a corpus."""

import json
import logging
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from lightning import Trainer
from tqdm import tqdm

from fltom.attacks import Mixed, Schedule, drawn, unseen
from fltom.attacks.adversary import Adversary, misfit
from fltom.callbacks.corpus_recorder import CorpusRecorder, Replay, SideAttack
from fltom.callbacks.exploration import Exploration
from fltom.callbacks.federated_round import FederatedRound
from fltom.callbacks.honest_changes import Season, mark
from fltom.cli import own_runs
from fltom.cli.names import ATTACK, name_and_options
from fltom.cli.parser import Parser, with_config_paths
from fltom.cli.plan import DetectionRuns, plan_detection_run, plan_run
from fltom.cli.plan_series import SERIES, plan_series_run
from fltom.cli.workers import cores, in_parallel
from fltom.core import checks
from fltom.datamodules.detection.tiling import Tiling
from fltom.datamodules.detection.varied import VariedTiles
from fltom.datamodules.federated import DETECTION, FederatedData
from fltom.datamodules.generated import GENERATED, GeneratedData
from fltom.datamodules.varied import VariedData
from fltom.lightning_modules.federated import FederatedModule
from fltom.reasoner.corpus import RecordedRun, run_files
from fltom.reasoner.store import load_reasoner
from fltom.simulation.quirks import Quirk
from fltom.simulation.rounds import Client
from fltom.simulation.server_optimizer import ServerOptimizer
from fltom.tasks.samples import Samples

MOST_RUNS = 100_000


class _HeadStart(FederatedModule):
    """Begins with some central training, so that short runs also show what late rounds look like."""

    def __init__(self, central_steps: int, poisoner: Adversary | None, **options: Any) -> None:
        """With a `poisoner`, the model has learned from its clients' data too, as if they had been let in."""
        super().__init__(**options)
        self._central_steps, self._poisoner = central_steps, poisoner

    def on_fit_start(self) -> None:
        super().on_fit_start()
        if self._central_steps:
            clients = [Client(*it) for it in enumerate(self.trainer.datamodule.shards)]  # type: ignore[attr-defined]
            if self._poisoner:
                self._poisoner.recruit(1, clients)
            pooled = Samples.join([it.poison(it.data) if it.poison else it.data for it in clients])
            training = replace(
                self.local, steps=self._central_steps, epochs=None, prox=0, batch_size=64, lr=self.local.lr / 2
            )
            weights = training.run(self.task, self.replica, self.weights(), pooled, self.seed)
            self.network.load_state_dict(self.layout.views(weights))


def _data(recipe: dict[str, Any], root: str) -> FederatedData:
    options = recipe["data"] | {"root": root, "seed": recipe["seed"]}
    if options["dataset"] == DETECTION:
        return VariedTiles(**options | {"classes": None, "tiles": Tiling(**options["tiles"])})
    kind = GeneratedData if options["dataset"] == GENERATED else VariedData
    return kind(**options, quirks=[Quirk(**it) for it in recipe["quirks"]])


def record(recipe: dict[str, Any], root: str, reasoner: str | None = None, triggers: bool = True) -> RecordedRun:
    """Simulate the run that a recipe describes, under the filter with this reasoner, if any."""
    seed, data = recipe["seed"], _data(recipe, root)
    data.setup("fit")
    if "marks" in recipe:
        mark(data.shards, seed=seed, **recipe["marks"])
    real, *sides = (
        SideAttack(
            str(name_and_options(scenario["attack"])[0])
            .removeprefix(f"{unseen.__name__}.")
            .removeprefix(f"{drawn.__name__}."),
            ATTACK.build(scenario["attack"]),
            scenario["malicious"],
            Schedule(**scenario["schedule"]),
        )
        for scenario in recipe["scenes"]
    )
    has_labels = recipe["task"] == "classification" and len(data.trusted_samples.targets.unique()) > 1
    anchors = recipe["anchors"] | {"labels": has_labels and recipe["anchors"].get("labels", False)}
    stage = Exploration(reasoner=reasoner, triggers=triggers, **recipe["admissions"][bool(reasoner)], **anchors)
    server = ServerOptimizer(**recipe.get("server", {}))
    round = FederatedRound(
        attack=real.attack, defense=stage, malicious=real.malicious, schedule=real.schedule, optimizer=server, seed=seed
    )
    stage.truth = lambda number, clients: round.adversary.truth(number, clients)  # it has none until it starts
    replays = [Replay(**it) for it in recipe.get("replays", ()) if has_labels or "labels" not in it]
    recorder = CorpusRecorder(
        round, stage, real.name, [it for it in sides if not misfit(it.attack, data.task)], replays
    )
    trainer = Trainer(
        accelerator="cpu",
        devices=1,
        max_epochs=recipe["rounds"],
        limit_val_batches=0,
        callbacks=[round, recorder, *([Season(**recipe["season"], seed=seed)] if "season" in recipe else [])],
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    let_in = recipe["admissions"][bool(reasoner)]["grace"] and real.malicious < 0.5
    given: dict[str, Any] = {"malicious": real.malicious, "schedule": real.schedule, "task": data.task, "seed": seed}
    poisoner = Adversary(real.attack, clients=range(data.clients), **given) if let_in else None
    with warnings.catch_warnings(action="ignore"):  # a drawn option may have no effect, and a round no honest client
        trainer.fit(_HeadStart(recipe.get("head_start", 0), poisoner, **recipe["model"], seed=seed), data)
    return recorder.recorded(recipe | {"defense": "fltom" if reasoner else "oracle"})


def _record_all(jobs: list[tuple[Path, dict[str, Any], str]], slot: int, reasoner: str | None, triggers: bool) -> None:
    logging.getLogger("fltom").setLevel(logging.ERROR)
    for path, recipe, root in jobs:
        record(recipe, root, reasoner, triggers).save(path)


def _is_of(path: Path, recipe: dict[str, Any]) -> bool:
    """Whether a stored run is this one, under whichever filter."""
    stored = RecordedRun.load(path).recipe
    return stored == recipe | {"defense": stored["defense"]}


def _say_size(folder: Path, new: int) -> None:
    entries = [RecordedRun.load(path).entries for path in run_files(folder)]
    print(f"{folder} holds {len(entries)} runs, {new} of them new, with {sum(entries):,} entries.")


def _take(federations: Path, folder: Path) -> None:
    runs = {folder / own_runs.file_name(it): it for it in own_runs.finished_runs(federations)}
    new = [path for path in runs if not path.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    for path in new:
        own_runs.recorded_run(runs[path]).save(path)
    _say_size(folder, len(new))


def collect(
    *,
    out: str = "corpus",
    runs: int = 24,
    rounds: int = 14,
    datasets: tuple[str, ...] = ("digits",),
    series: dict[str, int] | None = None,
    detection: DetectionRuns = DetectionRuns(),  # noqa: B008 (it is frozen)
    attacks: tuple[str | dict[str, Any], ...] = (),
    federations: str | None = None,
    root: str = "data",
    download: bool = False,
    reasoner: str | None = "zero-shot",
    triggers: bool = True,
    seed: int = 0,
    workers: int | None = None,
) -> None:
    """Simulate runs, and store their beliefs as a corpus. Started again, it makes only the runs that are missing.

    Args:
        out: The corpus's folder.
        runs: How many ordinary runs it is to hold.
        rounds: The most rounds that each has.
        datasets: The data sets whose pre-training splits the tasks on images are cut from.
        series: How many further runs there are of each hard case, by the names in docs/method.md.
        detection: Further runs, which train a detector.
        attacks: More attacks to record in every run, each written as for --attack.
        federations: Take the finished runs of `federate` in this folder, such as a sweep's, and simulate none.
        root: The folder that holds the data sets' files.
        download: Fetch the official files if they are missing.
        reasoner: That of the filter under which the new runs are played. With null, an oracle stands in for it.
        triggers: Record the evidence of triggers in the new runs. Without it they are made faster.
        seed: Decides every run.
        workers: How many runs to simulate at once. By default, one for each core.
    """
    if federations is not None:
        return _take(Path(federations).expanduser(), Path(out).expanduser())
    checks.at_least("runs", 0 if checks.at_least("detection.runs", 0, detection.runs) else 1, runs)
    planners: dict[str, tuple[Callable[..., dict[str, Any]], int]] = {"": (plan_run, runs)}
    for name, count in (series or {}).items():
        if name not in SERIES:
            raise ValueError(f"a series is one of {', '.join(SERIES)}, not {name!r}")
        planners[f"{name}-"] = partial(plan_series_run, name), checks.at_least(f"series.{name}", 0, count)
    wanted = detection.runs + sum(count for _, count in planners.values())
    if wanted > MOST_RUNS:
        raise ValueError(f"a corpus can have at most {MOST_RUNS:,} runs, not {wanted:,}")
    checks.at_least("detection.rounds", 1, detection.rounds)
    checks.at_least("rounds", 1, rounds)
    checks.at_least("the number of datasets", 1, len(datasets))
    workers = cores() if workers is None else checks.at_least("workers", 1, workers)
    load_reasoner(reasoner)  # a bad file is refused before the first run
    for attack in attacks:
        if isinstance(ATTACK.build(attack), Mixed):
            raise ValueError(f"a scenario has one attack, so list the parts of {attack} one by one")
    for dataset in datasets:
        data = FederatedData(dataset=dataset, root=root, download=download)
        data.prepare_data()
        data.load()
    shared: dict[str, Any] = {"seed": seed, "attacks": attacks}
    plans = [
        (f"{prefix}{n:05}", plan(n, datasets=datasets, rounds=rounds, **shared), root)
        for prefix, (plan, count) in planners.items()
        for n in range(count)
    ]
    if detection.runs:
        tiles = FederatedData(dataset=DETECTION, root=detection.root, tiles=detection.tiles).tileset
        shared |= {"wanted": detection, "classes": len(tiles.collection.names)}
        plans += [(f"detection-{n:05}", plan_detection_run(n, **shared), detection.root) for n in range(detection.runs)]
    folder, jobs = Path(out).expanduser(), []
    for name, plan, source in plans:
        path, recipe = folder / f"run-{name}.safetensors", json.loads(json.dumps(plan))
        if not path.exists():
            jobs.append((path, recipe, source))
        elif not _is_of(path, recipe):
            raise ValueError(f"{folder} holds a corpus that was made with other settings or code: choose another --out")
    folder.mkdir(parents=True, exist_ok=True)
    size = max(1, min(50, len(jobs) // (4 * workers)))  # runs for each process, which reads the data once
    batches = [jobs[start : start + size] for start in range(0, len(jobs), size)]
    with tqdm(
        total=len(plans), initial=len(plans) - len(jobs), unit="run", desc="Collecting", disable=None
    ) as progress:
        for batch, error in in_parallel(partial(_record_all, reasoner=reasoner, triggers=triggers), batches, workers):
            if error:
                raise ValueError(error)
            progress.update(len(batch))
    _say_size(folder, len(jobs))


def main(args: list[str]) -> None:
    parser = Parser(prog="fltom collect", description="Simulate runs, and store their beliefs as a corpus.")
    parser.add_argument("-c", "--config", action="config", help="A YAML file of these options.")
    parser.add_function_arguments(collect)
    # The data flags have the same names in every command.
    args = [arg.replace("--data.", "--", 1) if arg.startswith("--data.") else arg for arg in args]
    options = parser.instantiate(parser.parse_args(with_config_paths(args))).as_dict()
    options.pop("config", None)
    collect(**options)
