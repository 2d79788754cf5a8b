"""Do an explanation's nine probes move the odds more than nine at random? Usage: faithfulness.py RUN ..."""

import random
import sys
from pathlib import Path

import torch

from fltom.belief.definition import PROBES
from fltom.callbacks.record_files import kept_rounds, record_path
from fltom.filter.explanation import SHOWN, Counterfactual
from fltom.filter.record import RoundRecord
from fltom.reasoner.store import fingerprint, load_reasoner
from fltom.report.runs import run_folder

REJECTIONS, DRAWS = 100, 10


def moves(counterfactual: Counterfactual) -> list[float]:
    """Of the log odds, when the top probes get the cohort's median; and on average when random ones do."""
    ranks = torch.cat([counterfactual.weights()[None].float(), torch.rand(DRAWS, PROBES)])
    replaced = torch.zeros(2 + DRAWS, PROBES, dtype=torch.bool)
    replaced[1:].scatter_(1, ranks.topk(SHOWN).indices, True)
    odds = counterfactual.odds(replaced)
    return [float((odds[1] - odds[0]).abs()), float((odds[2:] - odds[0]).abs().mean())]


def main(folders: list[Path]) -> None:
    torch.manual_seed(101)
    reasoner = load_reasoner(None)[0]
    records = [
        (it, RoundRecord.load(record_path(it, n), fingerprint(reasoner))) for it in folders for n in kept_rounds(it)
    ]
    rejections = [
        (it, record, client) for it, record in records for client in record.histories if record.verdicts[client].flagged
    ]
    drawn = random.Random(101).sample(rejections, REJECTIONS)
    found = torch.tensor([moves(Counterfactual(reasoner, record, client)) for _, record, client in drawn])
    print("| Attack | Rejections | Top nine | Nine at random | Ratio |\n|---|---|---|---|---|")
    groups = {f"`{it.parent.name}`": found[torch.tensor([own == it for own, _, _ in drawn])] for it in folders}
    for name, rows in (groups | {"All": found}).items():
        top, at_random = rows.mean(0).tolist()
        print(f"| {name} | {len(rows)} | {top:.3f} | {at_random:.3f} | {top / at_random:.1f} |")


if __name__ == "__main__":
    main([run_folder(Path(it)) for it in sys.argv[1:]])
