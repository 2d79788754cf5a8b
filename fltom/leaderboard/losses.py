"""What a defense loses in one case and seed, and the file of such losses."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from fltom.core.storage import read_csv, write_csv
from fltom.report.metrics import SCORES
from fltom.report.runs import Run

COLUMNS = {"clean": "No attack", "untargeted": "Untargeted", "backdoor": "Backdoors"}


class Loss(NamedTuple):
    """One defense in one case and seed.

    Attributes:
        column: The key in `COLUMNS` under which the case counts.
        points: The score that is lost to the yardstick; or the success that a backdoor gains, if that is more.
        dropped: The percentage of honest uploads that were dropped.
        cost: A round's time, in multiples of FedAvg's. It is None where the defense cannot run.
        reasoner: The start of its fingerprint, for a defense that uses the shipped one.
    """

    defense: str
    case: str
    seed: int
    column: str
    points: float
    dropped: float
    cost: float | None
    reasoner: str = ""


def _score(summary: Mapping[str, float]) -> float:
    """A model that diverged has lost all."""
    score = next((summary[name] for name in SCORES if name in summary), 0.0)
    return 100 * max(0.0, score)


def measure(case: str, run: Run, fedavg: Run, yardstick: Run) -> Loss:
    """Where a defense cannot run, the federation is left with FedAvg."""
    has_run = run.status == "done"
    own = run.summary if has_run else fedavg.summary
    best = yardstick.summary_beside(run)
    points = _score(best) - _score(own)
    column = "clean" if yardstick.defense == "fedavg" else "untargeted"
    if "attack_success_rate" in best:
        column = "backdoor"
        gain = own.get("attack_success_rate", 0.0) - best["attack_success_rate"]
        points = max(points, 100 * gain)
    dropped = 100 * own.get("false_positive_rate", 0.0)
    cost = round(own["seconds_per_round"] / fedavg.summary["seconds_per_round"], 2) if has_run else None
    return Loss(run.defense, case, int(run.seed), column, round(points, 2), round(dropped, 2), cost)


def read_losses(path: Path) -> list[Loss]:
    return [
        Loss(
            defense=row["defense"],
            case=row["case"],
            seed=int(row["seed"]),
            column=row["column"],
            points=float(row["points"]),
            dropped=float(row["dropped"]),
            cost=float(row["cost"]) if row["cost"] else None,
            reasoner=row["reasoner"],
        )
        for row in read_csv(path)
    ]


def write_losses(path: Path, losses: Iterable[Loss]) -> None:
    write_csv(path, Loss._fields, (loss._asdict() for loss in losses))
