"""How far a quiet attack can be told at all: a classifier is trained on that very federation and attack.

It reads all that the reasoner does, in runs of other seeds, and is then scored on the reported seeds. Its threshold is
set on those, so that it drops 2% of the honest uploads, which only flatters it.
"""

import argparse
import json
from pathlib import Path

import numpy as np
import torch
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score
from tables import markdown

from fltom.cli import sweep
from fltom.cli.parser import read_config
from fltom.pretraining import own_runs
from fltom.pretraining.examples import whole_scenario
from fltom.reasoner.network import Reasoner, attack_odds
from fltom.reasoner.store import load_reasoner

CASES = {
    "patients": {"config": "patients.yaml", "attack": "bias"},
    "good-model": {"config": "benchmarks/field/federations/good-model.yaml", "attack": "rename"},
    "hospitals": {"config": "hospitals.yaml", "attack": "ls"},
}
TRAINING_SEEDS, REPORTED_SEEDS = range(191, 207), (501, 502, 503)
DROPPED = 0.02


def entries(folders: list[Path], reasoner: Reasoner) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Of each upload: the reasoner's inputs, its odds of an attack, and the truth."""
    runs = [own_runs.recorded_run(folder, read_config(folder / "config.yaml")) for folder in folders]
    windows = [whole_scenario(reasoner, run, run.scenarios[0]) for run in runs]
    inputs = torch.cat([window.inputs.clients for window in windows])
    odds = torch.cat([attack_odds(reasoner(window.inputs, window.recent)) for window in windows])
    return inputs.numpy(), odds.numpy(), torch.cat([window.truth > 0 for window in windows]).numpy()


def figures(scores: np.ndarray, attacks: np.ndarray) -> list[str]:
    caught = (scores[attacks] > np.quantile(scores[~attacks], 1 - DROPPED)).mean()
    return [f"{roc_auc_score(attacks, scores):.2f}", f"{100 * caught:.0f}"]


def played(flags: dict[str, str], seeds: list[int], out: Path) -> list[Path]:
    out.mkdir(parents=True, exist_ok=True)
    grid = flags | {"seed_everything": seeds, "defense": "fltom", "trainer.limit_val_batches": 0}
    (out / "sweep.json").write_text(json.dumps({"grid": grid}))
    sweep.main([str(out / "sweep.json"), f"--out={out}"])
    return own_runs.finished_runs(out)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="+", choices=CASES)
    parser.add_argument("--out", type=Path, default=Path("runs/trained-on-the-case"))
    options, reasoner = parser.parse_args(), load_reasoner(None)[0]
    rows = []
    for name in options.cases:
        training, reported = (
            entries(played(CASES[name], list(seeds), options.out / name / str(seeds[0])), reasoner)
            for seeds in (TRAINING_SEEDS, REPORTED_SEEDS)
        )
        classifier = HistGradientBoostingClassifier(max_depth=3, max_features=0.1, early_stopping=False, random_state=0)
        classifier.fit(training[0], training[2])
        inputs, odds, attacks = reported
        both = figures(odds, attacks) + figures(classifier.decision_function(inputs), attacks)
        rows.append([name, f"`{CASES[name]['attack']}`", *both])
    print(markdown(["Federation", "Attack", "The reasoner: AUC", "Caught", "Trained on the case: AUC", "Caught"], rows))


if __name__ == "__main__":
    main()
