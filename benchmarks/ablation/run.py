"""What the beliefs and the weights each add: a reasoner is trained again without them, and scored on held-out runs."""

import argparse
import json
from pathlib import Path

import torch
from tables import markdown
from torchmetrics.functional.classification import binary_average_precision

from fltom.cli import run
from fltom.core.intention import CLASSES, Intention
from fltom.pretraining.corpus import load_corpus
from fltom.pretraining.examples import scenarios_of, split_by_run, whole_scenario
from fltom.reasoner.features import GROUPS, Source
from fltom.reasoner.network import attack_odds
from fltom.reasoner.store import load_reasoner

# Labels are held against beliefs, and a claim is checked against the weights.
ROWS = {
    "nothing": [],
    "beliefs": [group for group, source in GROUPS.items() if source == Source.BELIEFS] + ["claims", "labels"],
    "weights": [group for group, source in GROUPS.items() if source == Source.WEIGHTS] + ["claims"],
}
KINDS = (Intention.DATA, Intention.BYZANTINE, Intention.BELIEF, Intention.BENIGN)


def trained(without: str, groups: set[str], options: argparse.Namespace) -> Path:
    """`groups` are those that the corpus has."""
    folder = options.out / without
    if not list(folder.glob("*/reasoner.safetensors")):
        patterns = [f"{group}.*" for group in ROWS[without] if group in groups]
        patterns += ["updates.unseen_length"] if without == "beliefs" else []  # it reads both
        length = [f"--trainer.{flag}={options.epochs}" for flag in ("max_epochs", "check_val_every_n_epoch")]
        places = [f"--data.corpus={options.corpus}", f"--trainer.default_root_dir={folder}"]
        run("fit", ["--config=pretrain.yaml", f"--model.without={json.dumps(patterns)}", *length, *places])
    return max(folder.glob("*/reasoner.safetensors"))


def main(args: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--corpus", type=Path, default=Path("runs/weights/corpus"))
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--only", nargs="+", choices=ROWS, default=list(ROWS))
    parser.add_argument("--out", type=Path, default=Path("runs/ablation"))
    options = parser.parse_args(args)
    runs = load_corpus(options.corpus)
    groups = {name.partition(".")[0] for _, scenario in scenarios_of(runs) for name in scenario.features.names}
    rows = []
    for without in options.only:
        reasoner, recipe = load_reasoner(trained(without, groups, options))
        held_out = [own for own in split_by_run(runs, recipe["held_out_every"])[1] if own.recipe["reads"] == "weights"]
        windows = [whole_scenario(reasoner, *scenario) for scenario in scenarios_of(held_out)]
        odds = torch.cat([attack_odds(reasoner(window.inputs, window.recent)) for window in windows])
        truth = torch.cat([window.truth for window in windows])
        cells = [binary_average_precision(odds.sigmoid(), (truth > 0).long())]
        cells += [(odds[truth == CLASSES[5].index(kind)] > 0).double().mean() for kind in KINDS]
        title = "Nothing" if without == "nothing" else f"The {without}"
        rows.append([title, *(f"{100 * cell:.1f}" for cell in cells)])
    table = markdown(["Without", "Average precision", "Data caught", "Byzantine", "Belief", "Honest dropped"], rows)
    (options.out / "result.md").write_text(table + "\n")
    print(table)


if __name__ == "__main__":
    main()
