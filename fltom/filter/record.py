"""A round's record: the verdicts and what the reasoner read, kept so that they can be explained."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from torch import Tensor

from fltom.belief.definition import BELIEF_VERSION, Form, Rounded, check_belief_version
from fltom.core.columns import Columns
from fltom.core.intention import Verdict
from fltom.core.storage import load_tensors, save_tensors
from fltom.migrations.reasoning import upgrade_case
from fltom.reasoner.features.running import MeansTable
from fltom.reasoner.network import THRESHOLD

FORMAT_VERSION = 3


def record_path(folder: Path, round: int) -> Path:
    """Where a run keeps a round's record."""
    return folder / "cases" / f"{round}.safetensors"


def proxy_digest(inputs: Tensor) -> str:
    return hashlib.sha256(inputs.cpu().numpy().tobytes()).hexdigest()


class RecordedInputs(NamedTuple):
    """The rows are the clients whom the reasoner saw.

    Attributes:
        features: A row for each pair of `members`.
        means: The running means before the round, with which the features of beliefs can be computed again.
        classes: See `RoundProbes`.
        members: Pairs of a group's number and a row in that group. A row's verdict is that of its last group.
        past_states: The clients' earlier states, one client after another and newest first.
        proxy_rows: For each probe, its row of the proxy.
        spots: Each probe's coordinates in its input, if it has any.
        answers: `(rows + 1, probes)`: the class that each model gave; the broadcast one is last.
        probabilities: The probability that it gave that class.
    """

    form: Form
    beliefs: Tensor
    claims: Tensor
    features: Columns
    means: MeansTable
    global_belief: Tensor
    classes: Tensor
    members: Tensor
    trusted: Tensor
    past_states: Tensor
    proxy_rows: Tensor
    spots: Tensor
    answers: Tensor
    probabilities: Tensor

    def stored(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        """As a file's tensors and metadata."""
        tensors = {name: getattr(self, name) for name in _PLAIN} | {"features": self.features.values}
        tensors |= {"past_states": self.past_states.bfloat16(), "probabilities": self.probabilities.bfloat16()}
        tensors |= Rounded.of(self.beliefs).named("beliefs") | Rounded.of(self.claims).named("claims")
        for name, values in self.means.tensors("means").items():
            tensors[name] = values.half() if name.startswith("means/rows/") and values.ndim > 1 else values
        return tensors, {"form": self.form._asdict(), "features": self.features.names, "means": self.means.head}

    @classmethod
    def restored(cls, stored: dict[str, Tensor], about: dict[str, Any]) -> "RecordedInputs":
        tensors = {name: values.float() if values.is_floating_point() else values for name, values in stored.items()}
        return cls(
            form=Form(**about["form"]),
            beliefs=Rounded.from_named("beliefs", tensors).tables(),
            claims=Rounded.from_named("claims", tensors).tables(),
            features=Columns(tuple(about["features"]), tensors["features"]),
            means=MeansTable.restored(about["means"], "means", tensors),
            **{name: tensors[name] for name in _PLAIN},
        )


_PLAIN = RecordedInputs._fields[RecordedInputs._fields.index("global_belief") :]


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

    def pushed_classes(self) -> dict[str, int]:
        """For each flagged client, the class to which it most often changes the broadcast model's answer, if any."""
        if not self.recorded:
            return {}
        *answers, broadcast = self.recorded.answers
        changed = {
            name: own[(own != broadcast) & (own >= 0)] for name, own in zip(self.histories, answers, strict=True)
        }
        return {
            name: int(own.mode().values) for name, own in changed.items() if len(own) and self.verdicts[name].flagged
        }

    def save(self, path: Path, reasoner: str) -> None:
        """`reasoner` is the fingerprint of the one that gave the verdicts."""
        tensors, about = self.recorded.stored() if self.recorded else ({}, {})
        save_tensors(
            path,
            tensors,
            kind="case",
            version=FORMAT_VERSION,
            belief_version=BELIEF_VERSION,
            reasoner=reasoner,
            round=self.round,
            verdicts={client: verdict.plain() for client, verdict in self.verdicts.items()},
            histories=self.histories,
            proxy=self.proxy,
            threshold=self.threshold,
            **about,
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
        verdicts = {client: Verdict.from_plain(plain) for client, plain in about["verdicts"].items()}
        recorded = RecordedInputs.restored(tensors, about) if tensors else None
        return cls(about["round"], verdicts, about["histories"], recorded, about["proxy"], about["threshold"])
