"""A round's record: the verdicts and what the reasoner read, kept so that they can be explained."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from fltom.belief.definition import BELIEF_VERSION, check_belief_version
from fltom.core.intention import Verdict
from fltom.core.storage import load_tensors, save_tensors
from fltom.migrations.reasoning import upgrade_case
from fltom.reasoner.network import THRESHOLD

FORMAT_VERSION = 2
_ROUNDED = ("verified", "claims", "past_states", "probabilities")  # as bfloat16, which has the range of a forged claim
_KEYS = {  # in a file, where they differ from the fields' names
    "members": "seats",
    "features": "figures",
    "past_states": "pasts",
    "proxy_rows": "inputs",
    "probabilities": "chances",
}


def proxy_digest(inputs: Tensor) -> str:
    return hashlib.sha256(inputs.cpu().numpy().tobytes()).hexdigest()


class RecordedInputs(NamedTuple):
    """The rows are the clients whom the reasoner saw.

    Attributes:
        members: Pairs of a group's number and a row in that group. A row's verdict is that of its last group.
        features: The update features of each pair.
        past_states: The clients' earlier states, one client after another and newest first.
        proxy_rows: For each probe, its row of the proxy.
        spots: Each probe's coordinates in its input, if it has any.
        answers: `(rows + 1, probes)`: the class that each model gave; the broadcast one is last.
        probabilities: The probability that it gave that class.
    """

    verified: Tensor
    claims: Tensor
    global_belief: Tensor
    members: Tensor
    features: Tensor
    past_states: Tensor
    proxy_rows: Tensor
    spots: Tensor
    answers: Tensor
    probabilities: Tensor


@dataclass(frozen=True)
class RoundRecord:
    """
    Attributes:
        verdicts: On every client, also those whom a rule rejected unseen.
        histories: For each row of `recorded`, by client: its earlier rounds and scores, newest first.
        proxy: In a run's files, the digest of the inputs that `recorded` points into.
    """

    round: int
    verdicts: dict[str, Verdict]
    histories: dict[str, list[tuple[int, float]]]
    recorded: RecordedInputs | None
    proxy: str | None = None
    threshold: float = THRESHOLD

    def save(self, path: Path, reasoner: str) -> None:
        """`reasoner` is the fingerprint of the one that gave the verdicts."""
        tensors = self.recorded._asdict() if self.recorded else {}
        save_tensors(
            path,
            {_KEYS.get(name, name): it.bfloat16() if name in _ROUNDED else it for name, it in tensors.items()},
            kind="case",
            version=FORMAT_VERSION,
            belief_version=BELIEF_VERSION,
            reasoner=reasoner,
            round=self.round,
            verdicts={client: verdict.plain() for client, verdict in self.verdicts.items()},
            histories=self.histories,
            proxy=self.proxy,
            threshold=self.threshold,
        )

    @staticmethod
    def scored_by(path: Path) -> str:
        """The fingerprint of a file's reasoner."""
        return load_tensors(path, kind="case", version=FORMAT_VERSION)[1]["reasoner"]

    @classmethod
    def load(cls, path: Path, reasoner: str) -> "RoundRecord":
        tensors, about = load_tensors(path, kind="case", version=FORMAT_VERSION)
        upgrade_case(tensors, about)
        check_belief_version(path, about["belief_version"])
        if about["reasoner"] != reasoner:
            raise ValueError(f"{path} was scored by another reasoner: pass that one as --reasoner")
        verdicts = {client: Verdict.from_plain(it) for client, it in about["verdicts"].items()}
        floats = {name: it.float() if it.dtype == torch.bfloat16 else it for name, it in tensors.items()}
        recorded = RecordedInputs(*(floats[_KEYS.get(it, it)] for it in RecordedInputs._fields)) if floats else None
        return cls(about["round"], verdicts, about["histories"], recorded, about["proxy"], about["threshold"])
