"""What a client sent as its belief, as a table that fits the round's probes, or as a reason to refuse it."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from torch import Tensor

from fltom.belief.definition import BELIEF_VERSION, SIZE, Belief, rounded
from fltom.belief.responses import RoundProbes
from fltom.core.layout import is_plain
from fltom.filter.uploads import described, ordinary

MOST_OTHER_CLASSES = 2  # of a large vocabulary. Other hardware's rounding can change which are just likely enough


class Outdated(NamedTuple):
    """Stands for a belief that this release can neither check nor judge."""

    version: int


def read_claim(claim: object, seed: int) -> Belief | Outdated | str:
    """A claim for the round with this challenge, or why it is none."""
    try:
        return _checked(claim, seed)
    except Exception as error:
        return f"its claim cannot be read: {described(error)}"


def _checked(claim: object, seed: int) -> Belief | Outdated | str:
    if isinstance(claim, bytes | bytearray | memoryview):
        claim = Belief.from_bytes(bytes(claim))
    if not isinstance(claim, Belief):
        return f"its claim is a {type(claim).__name__}, not a Belief or bytes"
    if not isinstance(claim.version, int) or claim.version not in range(1, BELIEF_VERSION + 1):
        return f"its claim has belief version {claim.version}, not {BELIEF_VERSION}"
    if claim.version != BELIEF_VERSION:
        return Outdated(claim.version)
    if not isinstance(claim.seed, int | np.integer) or claim.seed != seed:
        return "its claim answers another round's challenge"
    if not is_plain(claim.values) or claim.values.ndim != 2 or claim.values.numel() > SIZE:
        return f"its claim has not the shape of a table of at most {SIZE:,} numbers"
    values = ordinary(claim.values, claim.values.shape).detach()
    return replace(claim, values=values, additive=bool(claim.additive), classes=tuple(map(int, claim.classes)))


def fitted(claim: Belief, probes: RoundProbes, otherwise: Tensor) -> Tensor | str:
    """The claim's table with the probes' classes, or why it has none. A class that it lacks comes from `otherwise`."""
    wanted = probes.classes.tolist()
    given = list(claim.classes) or wanted
    if claim.values.shape != otherwise.shape or len(given) != len(wanted):
        return (
            f"its claim has the shape {tuple(claim.values.shape)} with {len(given)} classes, "
            f"and this model's has {tuple(otherwise.shape)} with {len(wanted)}"
        )
    table = claim.values.to(otherwise)
    if given == wanted:
        return table
    common = [name for name in wanted if name in given]
    if len(wanted) - len(common) > min(MOST_OTHER_CLASSES, probes.class_count - len(wanted)):
        return "its claim is about other classes"
    aligned = otherwise.clone()
    aligned[:, len(wanted) :] = table[:, len(wanted) :]
    aligned[:, list(map(wanted.index, common))] = table[:, list(map(given.index, common))]
    return aligned


def tables_of(claims: dict[int, Belief], probes: RoundProbes, otherwise: Tensor) -> tuple[Tensor, dict[int, str]]:
    """`otherwise` with these claims in their rows, in 8 bits; and by row, why a claim does not fit."""
    tables, faults = otherwise.clone(), {}
    for row, claim in claims.items():
        table = fitted(claim, probes, otherwise[row])
        if isinstance(table, str):
            faults[row] = table
        else:
            tables[row] = table
    return rounded(tables), faults
