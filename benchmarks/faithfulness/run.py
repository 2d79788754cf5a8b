"""Do explanations name the true cause, and what the reasoner went by? Usage: run.py SWEEP"""

import random
import sys
from collections import defaultdict
from pathlib import Path
from statistics import fmean

import torch
from tables import markdown

from fltom import Evidence
from fltom.belief.definition import PROBES
from fltom.core.storage import read_csv
from fltom.filter.counterfactual import SHOWN, Counterfactual
from fltom.filter.record import RoundRecord, record_path
from fltom.reasoner.store import fingerprint, load_reasoner

PROBED, DRAWS = 6, 10  # rejections of each attack whose probes are weighed, and sets of random probes for each
CAUSES = {"ls": "labels", "rename": "labels", "scale": "length", "badnets": "trigger sharing"}
RENAMED = {"ls": [(label, (label + 1) % 10) for label in range(10)], "rename": [(4, 9)]}
REASONER = load_reasoner(None)[0]


def rejections(folder: Path) -> list[tuple[RoundRecord, str]]:
    """Of attackers, in a run."""
    rows = [row for row in read_csv(folder / "verdicts.csv") if "benign" not in (row["truth"], row["intention"])]
    records = {
        round: RoundRecord.load(record_path(folder, round), fingerprint(REASONER))
        for round in {int(row["round"]) for row in rows}
    }
    return [
        (records[int(row["round"])], row["client"])
        for row in rows
        if row["client"] in records[int(row["round"])].histories
    ]


def fall(record: RoundRecord, client: str) -> float | None:
    """Of the log odds, when the named evidence becomes the cohort's. None if a fixed rule gave the verdict."""
    evidence, counterfactual = record.verdicts[client].evidence, Counterfactual(REASONER, record, client)
    if any(piece.weight is None for piece in evidence):
        return None
    standard = torch.tensor([not record.verdicts[client].flagged for client in record.histories])[counterfactual.rows]
    return counterfactual.odds_without([], standard) - counterfactual.odds_without(
        [piece.kind for piece in evidence], standard
    )


def probes(record: RoundRecord, client: str) -> list[float]:
    """The move of the log odds when the top probes get the cohort's median; and on average when random ones do."""
    counterfactual = Counterfactual(REASONER, record, client)
    top, _ = counterfactual.top_probes(flagged=True)
    moves = counterfactual.added_by([top, *(torch.randperm(PROBES)[:SHOWN] for _ in range(DRAWS))]).abs()
    return [float(moves[0]), float(moves[1:].mean())]


def main(sweep: Path) -> None:
    torch.manual_seed(0)
    found, moves = defaultdict(list), []
    for run in read_csv(sweep / "results.csv"):
        found[run["attack"], "MNIST" if "good-model" in run["config"] else "CIFAR-10"] += rejections(sweep / run["run"])
    rows = []
    for (attack, data), own in found.items():
        name = attack.partition("(")[0]
        firsts = [next(iter(record.verdicts[client].evidence), Evidence("", "", 0, 0)) for record, client in own]
        falls = [drop for pair in own if (drop := fall(*pair)) is not None]
        cells = [
            f"{100 * fmean(piece.kind in CAUSES[name].split() for piece in firsts):.0f}" if name in CAUSES else "",
            f"{100 * fmean(piece.classes in RENAMED[name] for piece in firsts):.0f}" if name in RENAMED else "",
            *((f"{100 * fmean(drop > 0 for drop in falls):.0f}", f"{fmean(falls):.1f}") if falls else ("", "")),
        ]
        rows.append([f"`{attack}`", data, len(own), *cells])
        moves += [probes(*pair) for pair in random.Random(0).sample(own, PROBED)]
    titles = ["Attack", "Data", "Rejections", "First piece is the cause", "And its classes", "Score falls"]
    print(markdown([*titles, "Log odds fall by"], rows))
    top, at_random = torch.tensor(moves).mean(0).tolist()
    print(f"\nIn {len(moves)} rejections the top nine probes move them by {top:.3f}, random ones by {at_random:.3f}.")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
