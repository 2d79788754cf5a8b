"""What the reasoner read in one round, kept so that its verdicts can be explained."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from fltom.belief.definition import BELIEF_VERSION, check_belief_version
from fltom.core.intention import Intention, Verdict
from fltom.core.storage import load_tensors, save_tensors

FORMAT_VERSION = 1
_ROUNDED = ("verified", "claims", "pasts", "chances")  # stored as bfloat16, which has the range of a forged claim


def proxy_digest(inputs: Tensor) -> str:
    return hashlib.sha256(inputs.cpu().numpy().tobytes()).hexdigest()


class Exhibits(NamedTuple):
    """The rows are the clients whom the reasoner saw.

    Attributes:
        seats: `(seats, 2)`: a panel's number, and a row that sat on it. Without labels, all sit on one panel.
        figures: One for each seat.
        pasts: The clients' earlier states, one client after another and newest first.
        inputs: For each probe, its row of the proxy.
        spots: For each probe of a detector, its anchor's x and y; otherwise no columns.
        answers: `(rows + 1, probes)`: the class that each model gave; the broadcast one is last.
        chances: The chance that it gave that class.
    """

    verified: Tensor
    claims: Tensor
    global_belief: Tensor
    seats: Tensor
    figures: Tensor
    pasts: Tensor
    inputs: Tensor
    spots: Tensor
    answers: Tensor
    chances: Tensor


@dataclass(frozen=True)
class Case:
    """
    Attributes:
        verdicts: On every client, also those whom a rule rejected unseen.
        histories: For each row of the exhibits, by client: its earlier rounds and scores, newest first.
        proxy: In a run's files, the digest of the inputs that the exhibits point into.
    """

    round: int
    verdicts: dict[str, Verdict]
    histories: dict[str, list[tuple[int, float]]]
    exhibits: Exhibits | None
    proxy: str | None = None

    def save(self, path: Path, reasoner: str) -> None:
        """`reasoner` is the fingerprint of the one that judged."""
        tensors = self.exhibits._asdict() if self.exhibits else {}
        save_tensors(
            path,
            {name: it.bfloat16() if name in _ROUNDED else it for name, it in tensors.items()},
            kind="case",
            version=FORMAT_VERSION,
            belief_version=BELIEF_VERSION,
            reasoner=reasoner,
            round=self.round,
            verdicts={client: vars(verdict) for client, verdict in self.verdicts.items()},
            histories=self.histories,
            proxy=self.proxy,
        )

    @classmethod
    def load(cls, path: Path, reasoner: str) -> "Case":
        tensors, about = load_tensors(path, kind="case", version=FORMAT_VERSION)
        check_belief_version(path, about["belief_version"])
        if about["reasoner"] != reasoner:
            raise ValueError(f"{path} was judged by another reasoner: pass that one as --reasoner")
        verdicts = {
            client: Verdict(**it | {"intention": Intention(it["intention"])})
            for client, it in about["verdicts"].items()
        }
        widened = {name: it.float() if it.dtype == torch.bfloat16 else it for name, it in tensors.items()}
        exhibits = Exhibits(**widened) if widened else None
        return cls(about["round"], verdicts, about["histories"], exhibits, about.get("proxy"))
