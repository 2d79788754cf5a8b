"""What each group of the reasoner's inputs adds, on a corpus's held-out runs. Usage: ablation.py CORPUS

The weights are not trained again. They were trained with each group missing now and then, but not with several at once.
"""

import sys
from pathlib import Path

import torch
from torch import Tensor
from torchmetrics.functional.classification import binary_average_precision

from fltom.core.intention import CLASSES, Intention
from fltom.datamodules.corpus import scenarios_of, split_by_run, whole_scenario
from fltom.reasoner.corpus import load_corpus
from fltom.reasoner.features import GROUPS
from fltom.reasoner.inputs import without
from fltom.reasoner.network import attack_odds
from fltom.reasoner.store import load_reasoner
from fltom.reasoner.windows import Windows

ROWS = {
    "Nothing": (),
    "The beliefs, and with them the graph": ("beliefs",),
    "The claims": ("claims",),
    "The graph": ("graph",),
    "The history": ("history",),
    **{f"`{group}`": (group,) for group in GROUPS},
    "All features from logits": ("labelling", "outputs", "camps", "pairs"),
    "All features: beliefs and claims alone": tuple(GROUPS),
}
KINDS = (Intention.DATA, Intention.BYZANTINE, Intention.BELIEF)


def main(corpus: Path) -> None:
    reasoner, held_out = load_reasoner(None)[0], split_by_run(load_corpus(corpus))[1]

    def odds(window: Windows, groups: tuple[str, ...]) -> Tensor:
        recent = window.recent.where((torch.arange(window.recent.shape[1]) == 0) | ("history" not in groups), -1)
        return attack_odds(reasoner(without(window.inputs, groups), recent))

    windows = (whole_scenario(*it, at) for at, it in enumerate(scenarios_of(held_out)))
    found = [[it.truth, *(odds(it, groups) for groups in ROWS.values())] for it in windows]
    truth, *columns = map(torch.cat, zip(*found, strict=True))
    print("| Without | Average precision | Data caught | Byzantine | Belief | Honest dropped |\n" + "|---" * 6 + "|")
    for name, own in zip(ROWS, columns, strict=True):
        rates = [(own[truth == CLASSES[5].index(it)] > 0).double().mean() for it in (*KINDS, Intention.BENIGN)]
        cells = [binary_average_precision(own.sigmoid(), (truth > 0).long()), *rates]
        print(f"| {name} | {' | '.join(f'{100 * it:.1f}' for it in cells)} |")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
