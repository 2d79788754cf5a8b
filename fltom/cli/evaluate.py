"""`fltom evaluate`: score a reasoner on a corpus."""

import json
from collections import defaultdict
from pathlib import Path
from typing import Any, Literal

import torch
from torchmetrics.functional.classification import multiclass_confusion_matrix

from fltom.cli.parser import Parser
from fltom.core.intention import CLASSES
from fltom.pretraining.corpus import load_corpus
from fltom.pretraining.examples import HELD_OUT_EVERY, scenarios_of, split_by_run, whole_scenario
from fltom.reasoner.network import attack_odds, conclude
from fltom.reasoner.scoring import calibration_error, rates, reliability
from fltom.reasoner.store import load_reasoner

FORMAT_VERSION = 1


def evaluate(
    *, reasoner: str = "zero-shot", corpus: str = "corpus", split: Literal["held-out", "all"] = "held-out"
) -> dict[str, Any]:
    """Score a reasoner on a corpus.

    Args:
        reasoner: zero-shot, zero-shot-binary, or a file from `fltom fit`.
        corpus: The folder that `fltom collect` wrote.
        split: The runs that `fit` held out from this reasoner; or all, for a corpus that it never saw.
    """
    (network, recipe), runs = load_reasoner(reasoner), load_corpus(Path(corpus).expanduser())
    every = recipe.get("held_out_every", HELD_OUT_EVERY)
    runs = split_by_run(runs, every)[1] if split == "held-out" else runs
    if not runs:
        raise ValueError(f"{corpus} has too few runs for one to be held out: use --split all")
    classes = network.classes
    by_attack: dict[str, torch.Tensor] = defaultdict(lambda: torch.zeros(classes, classes, dtype=torch.int64))
    scores, attacks = [], []
    for run, scenario in scenarios_of(runs):
        window = whole_scenario(network, run, scenario)
        logits = network(window.inputs, window.recent)
        scores.append(attack_odds(logits).sigmoid())
        attacks.append(window.truth > 0)
        by_attack[scenario.attack] += multiclass_confusion_matrix(conclude(logits), window.labels(classes), classes)
    confusion = torch.stack(list(by_attack.values())).sum(0)
    return {
        "format_version": FORMAT_VERSION,
        "runs": len(runs),
        "entries": int(confusion.sum()),
        **rates(confusion),
        "classes": list(CLASSES[classes]),
        "confusion": confusion.tolist(),
        "reliability": reliability(torch.cat(scores), torch.cat(attacks)),
        "attacks": {attack: rates(matrix) for attack, matrix in sorted(by_attack.items())},
    }


def _report(result: dict[str, Any]) -> str:
    def line(label: str, cells: Any) -> str:
        return f"{label:24}" + "".join(f"{cell:>11}" for cell in cells)

    def percentages(metrics: dict[str, Any]) -> list[str]:
        keys = ("accuracy", "balanced_accuracy", "true_positive_rate", "false_positive_rate")
        return ["-" if metrics[key] is None else f"{metrics[key]:.1%}" for key in keys]

    return "\n".join(
        [
            f"{result['entries']:,} entries from {result['runs']} runs\n",
            line("", ["accuracy", "balanced", "caught", "dropped"]),
            line("all scenarios", percentages(result)),
            *(line(f"  {attack}", percentages(metrics)) for attack, metrics in result["attacks"].items()),
            "",
            line("truth \\ verdict", result["classes"]),
            *(line(name, row) for name, row in zip(result["classes"], result["confusion"], strict=True)),
            f"\nA score is {calibration_error(result['reliability']):.3f} off the share of attackers, on average.",
        ]
    )


def main(args: list[str]) -> None:
    parser = Parser(prog="fltom evaluate", description="Score a reasoner on a corpus.")
    parser.add_function_arguments(evaluate)
    parser.add_argument("--json", action="store_true", help="Print JSON in place of the tables.")
    options = parser.parse_args(args).as_dict()
    as_json = options.pop("json")
    result = evaluate(**options)
    print(json.dumps(result, indent=2) if as_json else _report(result))
