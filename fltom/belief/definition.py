"""The belief: a table of how a client's logits differ from the broadcast model's, in 8 bits and 4,096 bytes.

`docs/method.md` gives the definition. Any change to it raises `BELIEF_VERSION`.
"""

import struct
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fltom.migrations.claims import read_earlier_claim

BELIEF_VERSION = 2
SIZE = 4096  # bytes
PROBES = 256  # that a model answers. A table with many columns holds fewer
STEADY = 64  # of them, the first, are the same in every round, so that a client's answers can be followed
MOST_CLASSES = 32  # in a table: those that the broadcast model finds likeliest
LIMIT = 1e12  # on logits and beliefs, so that their squares add up within float32

_MARK = b"FLTM"
_HEADER = struct.Struct("<4sH?xQHHH2x")  # the mark, version, form and seed; the numbers of probes, columns and classes
_COLUMN_BYTES = 12  # its class, its lowest value and its step
_TOP = 255


def probes_in_table(columns: int) -> int:
    """
    >>> probes_in_table(15), probes_in_table(16), probes_in_table(32)
    (256, 242, 115)
    """
    return min(PROBES, (SIZE - _HEADER.size) // columns - _COLUMN_BYTES)


class Rounded(NamedTuple):
    """Tables in 8 bits. Each column has 256 levels, from its lowest value to its highest.

    Attributes:
        levels: `(..., probes, columns)`.
        lows: `(..., 1, columns)`.
        steps: Likewise.
    """

    levels: Tensor
    lows: Tensor
    steps: Tensor

    @classmethod
    def of(cls, tables: Tensor) -> "Rounded":
        tables = tables.float()
        lows, highs = tables.amin(-2, keepdim=True), tables.amax(-2, keepdim=True)
        # With a step of 12 significant bits, a table that is rounded again stays as it is.
        mantissas, exponents = torch.frexp((highs - lows) / _TOP)
        steps = torch.ldexp((mantissas * 4096).round() / 4096, exponents)
        levels = ((tables - lows) / steps).nan_to_num_(0, 0, 0).round_().clamp_(0, _TOP)
        return cls(levels.byte(), lows, steps)

    def named(self, name: str) -> dict[str, Tensor]:
        """As a file holds them."""
        return {f"{name}/{part}": values for part, values in self._asdict().items()}

    @classmethod
    def from_named(cls, name: str, tensors: Mapping[str, Tensor]) -> "Rounded":
        return cls(*(tensors[f"{name}/{part}"] for part in cls._fields))

    def tables(self, rows: Tensor | slice = slice(None)) -> Tensor:
        return self.levels[rows].float() * self.steps[rows] + self.lows[rows]


def rounded(tables: Tensor) -> Tensor:
    """
    >>> rounded(torch.tensor([[0.0], [1.7], [255.0]])).flatten().tolist()
    [0.0, 2.0, 255.0]
    """
    return Rounded.of(tables).tables()


class Form(NamedTuple):
    """What a round's beliefs are.

    Attributes:
        additive: See `Belief`.
        has_probabilities: A softmax of the logits says how sure the model is, as it does not for a regression.
    """

    additive: bool = False
    has_probabilities: bool = True
    version: int = BELIEF_VERSION


@dataclass(frozen=True)
class Belief:
    """What a client claims about its model.

    Attributes:
        values: `(probes, columns)`: its logits minus the broadcast model's, centred over the classes. A detector has
            four more columns, for its boxes.
        seed: The challenge that chose the probes.
        version: The version of the belief's definition.
        additive: It is a hundred times the belief of a hundredth of the update, and so linear in the update.
        classes: The place among the model's logits of each class in the table. With none, they are the server's.
    """

    values: Tensor
    seed: int
    version: int = BELIEF_VERSION
    additive: bool = False
    classes: tuple[int, ...] = ()

    def to_bytes(self) -> bytes:
        """4,096 bytes. They are little-endian, in this order, and are filled up with zeros:

        ========================  ==================================================================
        4, 2, 1, 1                `FLTM`; the belief's version; 1 for the additive form; nothing
        8                         The seed
        2, 2, 2, 2                The numbers of probes, columns and classes; nothing
        4 for each class          Its place among the model's logits
        4 for each column, twice  Each column's lowest value, and then each one's step, as float32
        1 for each cell           Its level, probe by probe. The value is `lowest + level x step`
        ========================  ==================================================================
        """
        probes, columns = self.values.shape
        if self.version != BELIEF_VERSION:
            raise ValueError(f"only a belief of version {BELIEF_VERSION} can be written, and this has {self.version}")
        if probes > probes_in_table(columns) or len(self.classes) > columns:
            raise ValueError(f"a table of {probes} x {columns} with {len(self.classes)} classes is no belief")
        levels, lows, steps = Rounded.of(self.values.detach().cpu())
        parts = [
            _HEADER.pack(_MARK, self.version, self.additive, self.seed, probes, columns, len(self.classes)),
            np.array(self.classes, "<u4").tobytes(),
            torch.cat([lows, steps]).numpy().astype("<f4").tobytes(),
            levels.numpy().tobytes(),
        ]
        return b"".join(parts).ljust(SIZE, b"\0")

    @classmethod
    def from_bytes(cls, content: bytes) -> "Belief":
        if len(content) != SIZE:
            raise ValueError(f"a belief has {SIZE} bytes, not {len(content)}")
        mark, version, additive, seed, probes, columns, class_count = _HEADER.unpack_from(content)
        if mark != _MARK:
            return cls(*read_earlier_claim(content))
        if version != BELIEF_VERSION:
            raise ValueError(f"this belief has belief version {version}, and this release has {BELIEF_VERSION}")
        if not (class_count <= columns > 0 and 0 < probes <= probes_in_table(columns)):
            raise ValueError(
                f"this belief's header says {probes} x {columns} with {class_count} classes, which is none"
            )
        classes = np.frombuffer(content, "<u4", class_count, _HEADER.size)
        scales = np.frombuffer(content, "<f4", 2 * columns, _HEADER.size + classes.nbytes)
        levels = np.frombuffer(content, np.uint8, probes * columns, _HEADER.size + classes.nbytes + scales.nbytes)
        lows, steps = torch.from_numpy(scales.astype(np.float32)).view(2, 1, columns)
        table = Rounded(torch.tensor(levels).view(probes, columns), lows, steps).tables()
        return cls(table, seed, version, additive, tuple(classes.tolist()))


def check_belief_version(source: object, found: object) -> None:
    if found not in range(1, BELIEF_VERSION + 1):
        raise ValueError(f"{source} was made for belief version {found}, and this release has {BELIEF_VERSION}")


def is_forged(claim: Tensor, verified: Tensor) -> bool:
    """Whether a claim is further off than rounding could take it."""
    return bool((claim - verified).norm() > 0.1 * verified.norm())


def with_rounding_noise(beliefs: Tensor, level: float, generator: torch.Generator) -> Tensor:
    """Beliefs as other hardware would compute them: off by about `level` of their RMS."""
    size = beliefs.square().mean((-2, -1), keepdim=True).sqrt()
    return beliefs + level * size * torch.randn(beliefs.shape, generator=generator).to(beliefs)
