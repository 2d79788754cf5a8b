"""The corpus of beliefs: one file for each simulated run."""

import hashlib
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fltom.belief.definition import BELIEF_VERSION, Form, Rounded, check_belief_version, is_forged
from fltom.core.columns import Columns
from fltom.core.intention import CLASSES, Intention
from fltom.core.storage import load_tensors, save_tensors
from fltom.filter.record import RoundRecord
from fltom.migrations.reasoning import upgrade_corpus
from fltom.reasoner.features import FEATURES, Observation, features_of
from fltom.reasoner.features.registry import computable_again, feature_of
from fltom.reasoner.features.running import RunningMeans

FORMAT_VERSION = 3


class Scenario(NamedTuple):
    """One way in which a run could have looked to the server. Each tensor has a row for each entry, by round.

    Attributes:
        attack: The attack's name.
        verified: Which of the run's beliefs the client has.
        claimed: Which of them it claims.
        truth: Its position among the five intentions.
        rounds: Counted from 0.
        costs: What a wrong verdict costs, beside 1 for an ordinary client.
    """

    attack: str
    features: Columns
    verified: Tensor
    claimed: Tensor
    truth: Tensor
    rounds: Tensor
    clients: Tensor
    trusted: Tensor
    costs: Tensor

    def by_round(self) -> Iterator[tuple[int, slice]]:
        """Each round, and its entries."""
        rounds, counts = self.rounds.unique_consecutive(return_counts=True)
        for round, count, stop in zip(rounds.tolist(), counts.tolist(), counts.cumsum(0).tolist(), strict=True):
            yield round, slice(stop - count, stop)


_TABLES = Scenario._fields[2:]


@dataclass(frozen=True)
class RecordedRun:
    """Each belief of a run, once, and the scenarios that are put together from them.

    Attributes:
        global_beliefs: `(rounds, probes, classes)`.
        classes: `(rounds, classes)`: see `RoundProbes`.
        computed: The features that there were when it was recorded. Its scenarios hold those that were known.
        recipe: How the run was made.
    """

    form: Form
    beliefs: Rounded
    global_beliefs: Tensor
    classes: Tensor
    scenarios: list[Scenario]
    computed: list[str]
    recipe: dict[str, Any]

    @property
    def entries(self) -> int:
        """An entry is one client in one round of one scenario."""
        return sum(scenario.truth.numel() for scenario in self.scenarios)

    def completed(self) -> "RecordedRun":
        """With the features of beliefs that have been added since it was recorded."""
        new = [name for name in computable_again(self.form) if name not in self.computed]
        if not new:
            return self
        scenarios = [
            scenario._replace(features=scenario.features.updated(self._features(scenario, new)))
            for scenario in self.scenarios
        ]
        return replace(self, scenarios=scenarios, computed=self.computed + new)

    def _features(self, scenario: Scenario, names: Sequence[str]) -> Columns:
        running, parts = RunningMeans(), []
        for round, entries in scenario.by_round():
            means = running.begin(round, list(map(str, scenario.clients[entries].tolist())), self.classes[round])
            beliefs, claims = (self.beliefs.tables(rows[entries]) for rows in (scenario.verified, scenario.claimed))
            seen = Observation(beliefs, claims, self.global_beliefs[round], self.form, means, scenario.trusted[entries])
            parts.append(features_of(seen, names))
            running.keep(means)
        return Columns.joined(parts)

    def save(self, path: Path) -> None:
        tensors = self.beliefs.named("beliefs") | {"global_beliefs": self.global_beliefs, "classes": self.classes}
        for number, scenario in enumerate(self.scenarios):
            tensors[f"{number}/features"] = scenario.features.values.half()
            tensors |= {f"{number}/{name}": getattr(scenario, name) for name in _TABLES}
        save_tensors(
            path,
            tensors,
            kind="corpus",
            version=FORMAT_VERSION,
            belief_version=BELIEF_VERSION,
            form=self.form._asdict(),
            scenarios=[{"attack": own.attack, "features": own.features.names} for own in self.scenarios],
            computed=self.computed,
            recipe=self.recipe,
        )

    @classmethod
    def load(cls, path: Path) -> "RecordedRun":
        tensors, about = load_tensors(path, kind="corpus", version=FORMAT_VERSION)
        check_belief_version(path, about["belief_version"])
        upgrade_corpus(tensors, about)
        scenarios = [
            Scenario(
                own["attack"],
                Columns(tuple(map(sys.intern, own["features"])), tensors[f"{number}/features"]),
                *(tensors[f"{number}/{name}"] for name in _TABLES),
            )
            for number, own in enumerate(about["scenarios"])
        ]
        beliefs, form = Rounded.from_named("beliefs", tensors), Form(**about["form"])
        shared = tensors["global_beliefs"], tensors["classes"]
        return cls(form, beliefs, *shared, scenarios, about["computed"], about["recipe"])


@dataclass
class RunBuilder:
    """Puts a run together from the records of its rounds."""

    _beliefs: list[Tensor] = field(default_factory=list)
    _places: dict[bytes, int] = field(default_factory=dict)  # of each belief, by its digest
    _rounds: dict[int, RoundRecord] = field(default_factory=dict)  # one record of each
    _parts: dict[int, list[Scenario]] = field(default_factory=dict)  # by scenario: one for each of its rounds

    def add(self, scenario: int, attack: str, record: RoundRecord, truth: Sequence[Intention], costs: Tensor) -> None:
        """`truth` and `costs` are of the clients whom the reasoner read. Rounds must come in their order."""
        assert record.recorded is not None
        seen, count = record.recorded, len(record.histories)
        self._rounds.setdefault(record.round, record)
        last_group = {row: place for place, row in enumerate(seen.members[:, 1].tolist())}
        claims = [claim if is_forged(claim, own) else own for claim, own in zip(seen.claims, seen.beliefs, strict=True)]
        part = Scenario(
            attack=attack,
            features=seen.features.rows([last_group[row] for row in range(count)]),
            verified=torch.tensor(list(map(self._place, seen.beliefs))),
            claimed=torch.tensor(list(map(self._place, claims))),
            truth=torch.tensor(list(map(CLASSES[5].index, truth))),
            rounds=torch.full((count,), list(self._rounds).index(record.round)),
            clients=torch.tensor(list(map(int, record.histories))),
            trusted=seen.trusted,
            costs=costs,
        )
        self._parts.setdefault(scenario, []).append(part)

    def _place(self, belief: Tensor) -> int:
        place = self._places.setdefault(hashlib.sha1(belief.numpy().tobytes()).digest(), len(self._beliefs))
        if place == len(self._beliefs):
            self._beliefs.append(belief)
        return place

    def __bool__(self) -> bool:
        return bool(self._rounds)

    def built(self, recipe: dict[str, Any], *, has_every_feature: bool) -> RecordedRun:
        """Without `has_every_feature`, the records may be from before some features were added."""
        scenarios = [
            Scenario(
                parts[0].attack,
                Columns.joined([part.features for part in parts]),
                *(torch.cat([getattr(part, name) for part in parts]) for name in _TABLES),
            )
            for _, parts in sorted(self._parts.items())
        ]
        held = {feature_of(name) for scenario in scenarios for name in scenario.features.names}
        rounds = [record.recorded for record in self._rounds.values() if record.recorded]
        return RecordedRun(
            form=rounds[0].form,
            beliefs=Rounded.of(torch.stack(self._beliefs)),
            global_beliefs=torch.stack([seen.global_belief for seen in rounds]),
            classes=torch.stack([seen.classes for seen in rounds]),
            scenarios=scenarios,
            computed=[name for name in FEATURES if has_every_feature or name in held],
            recipe=recipe,
        )


def run_files(folder: Path) -> list[Path]:
    return sorted(folder.glob("run-*.safetensors"))


def load_corpus(folder: Path) -> list[RecordedRun]:
    if not run_files(folder):
        raise FileNotFoundError(f"there is no corpus in {folder}: make one with `fltom collect --out {folder}`")
    return [RecordedRun.load(path).completed() for path in run_files(folder)]


def summarise(runs: Sequence[RecordedRun]) -> dict[str, Any]:
    """What these runs hold, and so what a reasoner that is trained on them has seen."""
    networks = [run.recipe["model"]["network"] for run in runs]
    return {
        "runs": len(runs),
        "entries": sum(run.entries for run in runs),
        "clean_runs": sum(run.scenarios[0].attack == "none" for run in runs),
        "beliefs": sum(len(run.beliefs.levels) for run in runs),
        "datasets": sorted({run.recipe.get("source") or run.recipe["data"]["dataset"] for run in runs}),
        "tasks": sorted({run.recipe["task"] for run in runs}),
        "classes": sorted({run.recipe["data"]["classes"] for run in runs}),
        "alphas": sorted({str(run.recipe["data"]["alpha"]) for run in runs}),
        "networks": sorted({name if isinstance(name, str) else name["class_path"] for name in networks}),
        "optimizers": sorted({run.recipe["model"]["optimizer"] for run in runs}),
        "forms": sorted({"additive" if run.form.additive else "whole step" for run in runs}),
        "defenses": sorted({run.recipe["defense"] for run in runs}),
        "attacks": sorted({scenario.attack for run in runs for scenario in run.scenarios}),
    }
