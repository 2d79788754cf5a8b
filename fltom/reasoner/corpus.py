"""The corpus of beliefs: one file for each simulated run."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from fltom.belief.definition import BELIEF_VERSION, check_belief_version
from fltom.core.storage import load_tensors, save_tensors
from fltom.migrations.reasoning import upgrade_corpus

FORMAT_VERSION = 2


@dataclass(frozen=True)
class Scenario:
    """One way in which a run could have looked to the server. Each tensor has a row for each entry, by round.

    Attributes:
        attack: The attack's name.
        verified: Which of the run's beliefs the upload has.
        claimed: Which of them the client claims.
        truth: Its position among the five intentions.
        features: `(entries, FEATURES)`, which depend on the whole cohort.
        rounds: Counted from 0.
        costs: What a wrong verdict costs, beside 1 for an ordinary client.
    """

    attack: str
    verified: Tensor
    claimed: Tensor
    truth: Tensor
    features: Tensor
    rounds: Tensor
    clients: Tensor
    costs: Tensor


_TABLES = {"verified": "verified", "claimed": "claimed", "truth": "truth", "figures": "features"}  # by stored key
_TABLES |= {name: name for name in ("rounds", "clients", "costs")}


def packed(belief: Tensor) -> tuple[Tensor, Tensor]:
    """A belief as it is stored: divided by its RMS and in float16, and that RMS."""
    size = belief.square().mean().sqrt().clamp_min(1e-20)
    return (belief / size).half(), size


@dataclass(frozen=True)
class RecordedRun:
    """Each belief of a run, once, and the scenarios that are put together from them.

    Attributes:
        beliefs: `(count, 256, 4)` in float16, each divided by its entry of `sizes`.
        sizes: `(count,)`: each belief's RMS.
        global_beliefs: `(rounds, 256, 2)`.
        recipe: How the run was made.
    """

    beliefs: Tensor
    sizes: Tensor
    global_beliefs: Tensor
    scenarios: list[Scenario]
    recipe: dict[str, Any]

    @property
    def entries(self) -> int:
        """An entry is one client in one round of one scenario."""
        return sum(scenario.truth.numel() for scenario in self.scenarios)

    def beliefs_at(self, rows: Tensor, probes: Tensor | None = None) -> Tensor:
        chosen = self.beliefs.index_select(0, rows.flatten())
        if probes is not None:  # a probe's four channels move faster as one 8-byte number
            chosen = chosen.view(torch.int64)[..., 0].index_select(1, probes)[..., None].view(torch.float16)
        return chosen.float().unflatten(0, rows.shape).mul_(self.sizes[rows][..., None, None])

    def save(self, path: Path) -> None:
        tensors = {name: value for name, value in vars(self).items() if isinstance(value, Tensor)}
        tensors |= {
            f"{i}/{key}": getattr(it, name) for i, it in enumerate(self.scenarios) for key, name in _TABLES.items()
        }
        about = {"belief_version": BELIEF_VERSION, "scenes": [s.attack for s in self.scenarios], "recipe": self.recipe}
        save_tensors(path, tensors, kind="corpus", version=FORMAT_VERSION, **about)

    @classmethod
    def load(cls, path: Path) -> "RecordedRun":
        tensors, about = load_tensors(path, kind="corpus", version=FORMAT_VERSION)
        check_belief_version(path, about["belief_version"])
        upgrade_corpus(tensors, about)
        scenarios = [
            Scenario(attack, **{name: tensors.pop(f"{i}/{key}") for key, name in _TABLES.items()})
            for i, attack in enumerate(about["scenes"])
        ]
        return cls(**tensors, scenarios=scenarios, recipe=about["recipe"])


def run_files(folder: Path) -> list[Path]:
    return sorted(folder.glob("run-*.safetensors"))


def load_corpus(folder: Path) -> list[RecordedRun]:
    if not run_files(folder):
        raise FileNotFoundError(f"there is no corpus in {folder}: make one with `fltom collect --out {folder}`")
    return [RecordedRun.load(path) for path in run_files(folder)]


def summarise(runs: Sequence[RecordedRun]) -> dict[str, Any]:
    """What these runs hold, and so what a reasoner that is trained on them has seen."""
    networks = [run.recipe["model"]["network"] for run in runs]
    return {
        "runs": len(runs),
        "entries": sum(run.entries for run in runs),
        "clean_runs": sum(run.scenarios[0].attack == "none" for run in runs),
        "beliefs": sum(len(run.beliefs) for run in runs),
        "datasets": sorted({run.recipe.get("source", run.recipe["data"]["dataset"]) for run in runs}),
        "tasks": sorted({run.recipe["task"] for run in runs}),
        "classes": sorted({run.recipe["data"]["classes"] for run in runs}),
        "alphas": sorted({str(run.recipe["data"]["alpha"]) for run in runs}),
        "networks": sorted({it if isinstance(it, str) else it["class_path"] for it in networks}),
        "optimizers": sorted({run.recipe["model"]["optimizer"] for run in runs}),
        "defenses": sorted({run.recipe["defense"] for run in runs}),
        "attacks": sorted({scenario.attack for run in runs for scenario in run.scenarios}),
    }
