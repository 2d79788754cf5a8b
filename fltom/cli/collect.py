"""`fltom collect`: simulate runs, and store their beliefs as a corpus."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

from lightning import Trainer
from tqdm import tqdm

from fltom.attacks import Backdoor, Mixed, Schedule
from fltom.callbacks.corpus_recorder import CorpusRecorder, SideAttack
from fltom.callbacks.federated_round import FederatedRound
from fltom.cli.names import ATTACK, DEFENSE, name_and_options
from fltom.cli.parser import Parser, with_config_paths
from fltom.cli.plan import DetectionRuns, plan_detection_run, plan_run
from fltom.cli.workers import cores, in_parallel
from fltom.core import checks
from fltom.datamodules.detection.tiling import Tiling
from fltom.datamodules.detection.varied import VariedTiles
from fltom.datamodules.federated import DETECTION, FederatedData
from fltom.datamodules.varied import VariedData
from fltom.lightning_modules.federated import FederatedModule
from fltom.reasoner.corpus import RecordedRun, run_files
from fltom.tasks.samples import Samples


class _HeadStart(FederatedModule):
    """Begins with some central training, so that short runs also show what late rounds look like."""

    def __init__(self, central_steps: int, **options: Any) -> None:
        super().__init__(**options)
        self._central_steps = central_steps

    def on_fit_start(self) -> None:
        super().on_fit_start()
        if self._central_steps:
            pooled = Samples.join(self.trainer.datamodule.shards)  # type: ignore[attr-defined]
            training = replace(self.local, steps=self._central_steps, batch_size=64, lr=self.local.lr / 2)
            weights = training.run(self.task, self.replica, self.weights(), pooled, self.seed)
            self.network.load_state_dict(self.layout.views(weights))


def record(recipe: dict[str, Any], root: str) -> RecordedRun:
    """Simulate the run that a recipe describes."""
    seed = recipe["seed"]
    real, *sides = (
        SideAttack(
            str(name_and_options(scenario["attack"])[0]),
            ATTACK.build(scenario["attack"]),
            scenario["malicious"],
            Schedule(**scenario["schedule"]),
        )
        for scenario in recipe["scenes"]
    )
    classes = recipe["data"]["classes"]
    sides = [side for side in sides if not (isinstance(side.attack, Backdoor) and side.attack.target >= classes)]
    sides = [side for side in sides if recipe["data"]["dataset"] == DETECTION or not side.attack.needs_boxes]
    sides = [side for side in sides if not side.attack.tasks or "classification" in side.attack.tasks]
    defense = DEFENSE.build(recipe["defense"])
    round = FederatedRound(
        attack=real.attack, defense=defense, malicious=real.malicious, schedule=real.schedule, seed=seed
    )
    recorder = CorpusRecorder(round, real.name, sides)
    trainer = Trainer(
        accelerator="cpu",
        devices=1,
        max_epochs=recipe["rounds"],
        limit_val_batches=0,
        callbacks=[round, recorder],
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    if recipe["data"]["dataset"] == DETECTION:
        options = recipe["data"] | {"classes": None, "tiles": Tiling(**recipe["data"]["tiles"])}
        trainer.fit(FederatedModule(**recipe["model"], seed=seed), VariedTiles(**options, root=root, seed=seed))
    else:
        data = VariedData(**recipe["data"], root=root, seed=seed)
        trainer.fit(_HeadStart(recipe["head_start"], **recipe["model"], seed=seed), data)
    return recorder.recorded(recipe)


def _record_all(jobs: list[tuple[Path, dict[str, Any], str]], slot: int) -> None:
    for path, recipe, root in jobs:
        record(recipe, root).save(path)


def collect(
    *,
    out: str = "corpus",
    runs: int = 24,
    rounds: int = 14,
    datasets: tuple[str, ...] = ("digits",),
    detection: DetectionRuns = DetectionRuns(),  # noqa: B008 (it is frozen)
    attacks: tuple[str | dict[str, Any], ...] = (),
    root: str = "data",
    download: bool = False,
    seed: int = 0,
    workers: int | None = None,
) -> None:
    """Simulate runs, and store their beliefs as a corpus. Started again, it makes only the runs that are missing.

    Args:
        out: The corpus's folder.
        runs: How many runs of classifiers it is to hold.
        rounds: How many rounds each has.
        datasets: The data sets whose pre-training splits the tasks are cut from.
        detection: Further runs, which train a detector.
        attacks: More attacks to record in every run, each written as for --attack.
        root: The folder that holds the data sets' files.
        download: Fetch the official files if they are missing.
        seed: Decides every run.
        workers: How many runs to simulate at once. By default, one for each core.
    """
    checks.at_least("runs", 0 if checks.at_least("detection.runs", 0, detection.runs) else 1, runs)
    checks.at_least("detection.rounds", 1, detection.rounds)
    checks.at_least("rounds", 1, rounds)
    checks.at_least("the number of datasets", 1, len(datasets))
    workers = cores() if workers is None else checks.at_least("workers", 1, workers)
    for attack in attacks:
        if isinstance(ATTACK.build(attack), Mixed):
            raise ValueError(f"a scenario has one attack, so list the parts of {attack} one by one")
    for dataset in datasets:
        data = FederatedData(dataset=dataset, root=root, download=download)
        data.prepare_data()
        data.load()
    shared: dict[str, Any] = {"seed": seed, "attacks": attacks}
    plans = [(f"{n:05}", plan_run(n, datasets=datasets, rounds=rounds, **shared), root) for n in range(runs)]
    if detection.runs:
        tiles = FederatedData(dataset=DETECTION, root=detection.root, tiles=detection.tiles).tileset
        shared |= {"wanted": detection, "classes": len(tiles.collection.names)}
        plans += [(f"detection-{n:05}", plan_detection_run(n, **shared), detection.root) for n in range(detection.runs)]
    folder, jobs = Path(out).expanduser(), []
    for name, plan, source in plans:
        path, recipe = folder / f"run-{name}.safetensors", json.loads(json.dumps(plan))
        if not path.exists():
            jobs.append((path, recipe, source))
        elif RecordedRun.load(path).recipe != recipe:
            raise ValueError(f"{folder} holds a corpus that was made with other settings: choose another --out")
    folder.mkdir(parents=True, exist_ok=True)
    size = max(1, min(8, len(jobs) // (4 * workers)))  # runs for each process, which reads the data once
    batches = [jobs[start : start + size] for start in range(0, len(jobs), size)]
    with tqdm(
        total=len(plans), initial=len(plans) - len(jobs), unit="run", desc="Collecting", disable=None
    ) as progress:
        for batch, error in in_parallel(_record_all, batches, workers):
            if error:
                raise ValueError(error)
            progress.update(len(batch))
    entries = [RecordedRun.load(path).entries for path in run_files(folder)]
    print(f"{folder} holds {len(entries)} runs, {len(jobs)} of them new, with {sum(entries):,} entries.")


def main(args: list[str]) -> None:
    parser = Parser(prog="fltom collect", description="Simulate runs, and store their beliefs as a corpus.")
    parser.add_argument("-c", "--config", action="config", help="A YAML file of these options.")
    parser.add_function_arguments(collect)
    # The data flags have the same names in every command.
    args = [arg.replace("--data.", "--", 1) if arg.startswith("--data.") else arg for arg in args]
    options = parser.instantiate(parser.parse_args(with_config_paths(args))).as_dict()
    options.pop("config", None)
    collect(**options)
