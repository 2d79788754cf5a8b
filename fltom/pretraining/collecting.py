"""Playing one recipe, and recording what the filter reads."""

import warnings
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

from lightning import Callback, Trainer

from fltom.attacks import Attack, Schedule, drawn, unseen
from fltom.attacks.adversary import Adversary, misfit
from fltom.callbacks.federated_round import FederatedRound
from fltom.datamodules.detection.tiling import Tiling
from fltom.datamodules.federated import DETECTION, FederatedData
from fltom.pretraining.corpus import RecordedRun
from fltom.pretraining.data.generated import GENERATED, GeneratedData
from fltom.pretraining.data.honest_changes import Season, mark
from fltom.pretraining.data.tiles import VariedTiles
from fltom.pretraining.data.varied import VariedData
from fltom.pretraining.exploration import Exploration
from fltom.pretraining.module import CorpusModule
from fltom.pretraining.prior.recipes import Recipe
from fltom.pretraining.recorder import CorpusRecorder, PlannedAttack, Replay
from fltom.reasoner.network import Reasoner
from fltom.simulation.quirks import Quirk
from fltom.simulation.server_optimizer import ServerOptimizer

BuildAttack = Callable[[Any], Attack]  # from what `--attack` takes


def _data(recipe: Recipe, root: str) -> FederatedData:
    options: dict[str, Any] = recipe.data | {"root": root, "seed": recipe.seed}
    data: FederatedData
    if options["dataset"] == DETECTION:
        options.update(classes=None, tiles=Tiling(**options["tiles"]))
        data = VariedTiles(**options)
    else:
        kind = GeneratedData if options["dataset"] == GENERATED else VariedData
        data = kind(**options, quirks=[Quirk(**quirk) for quirk in recipe.quirks])
    data.setup("fit")
    if recipe.marks:
        mark(data.shards, seed=recipe.seed, **recipe.marks)
    return data


def _planned(scenario: dict[str, Any], build: BuildAttack) -> PlannedAttack:
    given = scenario["attack"]
    name = given if isinstance(given, str) else given.get("name", given.get("class_path"))
    name = name.removeprefix(f"{unseen.__name__}.").removeprefix(f"{drawn.__name__}.")
    return PlannedAttack(name, build(given), scenario["malicious"], Schedule(**scenario["schedule"]))


def _trainer(rounds: int, callbacks: list[Callback]) -> Trainer:
    return Trainer(
        accelerator="cpu",
        devices=1,
        max_epochs=rounds,
        limit_val_batches=0,
        callbacks=callbacks,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )


def record(recipe: Recipe, root: str, reasoner: Reasoner | None, build: BuildAttack) -> RecordedRun | None:
    """Simulate a run under the filter with this reasoner. With none, an oracle stands in for it.

    It gives None if the drawn learning rate made the model diverge before any round could be read.
    """
    data, admissions = _data(recipe, root), recipe.admissions[reasoner is not None]
    real, *sides = (_planned(scenario, build) for scenario in recipe.scenarios)
    has_labels = recipe.task == "classification" and len(data.trusted_samples.targets.unique()) > 1
    anchors: dict[str, Any] = recipe.anchors | {"labels": has_labels and recipe.anchors.get("labels", False)}
    stage = Exploration(reasoner, reads=recipe.reads, **admissions, **anchors)
    attacked: dict[str, Any] = {"malicious": real.malicious, "schedule": real.schedule, "seed": recipe.seed}
    round = FederatedRound(attack=real.attack, defense=stage, optimizer=ServerOptimizer(**recipe.server), **attacked)
    stage.truth = lambda number, clients: round.adversary.truth(number, clients)  # it has none until it starts

    sides = [side for side in sides if not misfit(side.attack, data.task)]
    replays = [Replay(**replay) for replay in recipe.replays if has_labels or "labels" not in replay]
    recorder = CorpusRecorder(round, stage, real.name, sides, replays)
    seasons = [Season(**recipe.season, seed=recipe.seed)] if recipe.season else []
    is_let_in = admissions["grace"] and real.malicious < 0.5
    poisoner = Adversary(real.attack, clients=range(data.clients), task=data.task, **attacked) if is_let_in else None
    module = CorpusModule(poisoner=poisoner, seed=recipe.seed, **recipe.model)
    with warnings.catch_warnings(action="ignore"):  # a drawn option may have no effect, and a round no honest client
        _trainer(recipe.rounds, [round, recorder, *seasons]).fit(module, data)
    return recorder.recorded(asdict(recipe) | {"defense": "oracle" if reasoner is None else "fltom"})
