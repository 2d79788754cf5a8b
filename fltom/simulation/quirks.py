"""The ways in which honest clients differ, and who has which."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import torch

from fltom.core import checks
from fltom.core.seeds import derive, stream
from fltom.simulation.optimizers import Optimizer


@dataclass(frozen=True, kw_only=True)
class Quirk:
    """What a share of the clients have or do in their own way.

    Args:
        share: Of the clients, rounded; at least one.
        size_spread: Each one's amount of data is multiplied by a log-normal number with this sigma.
        sole_class: Each is the only one to hold one of the classes.
        input_shift: Each has a camera, or instruments, of its own, which differ this strongly; 1 is a lot.
        label_noise: This share of their labels is drawn at random.
        optimizer: Theirs, in the place of model.optimizer.
        lr: Their learning rate.
        epochs: How many passes they make in a round.
        steps: Or how many steps they take.
        dp_clip: They shorten their update to this length.
        dp_noise: And add Gaussian noise of this many times dp_clip to each coordinate.
        top_k: They send only this share of the coordinates, the largest.
        bits: They round each tensor's update to this many bits.
        joins: The first round in which they take part.
        leaves: The first round in which they no longer do.
        dropout: The probability that one sends nothing in a round for which it was sampled.
        late: Each upload of theirs was trained from a model that is up to this many rounds old.
    """

    share: float = 1.0
    size_spread: float | None = None
    sole_class: bool | None = None
    input_shift: float | None = None
    label_noise: float | None = None
    optimizer: Optimizer | None = None
    lr: float | None = None
    epochs: float | None = None
    steps: int | None = None
    dp_clip: float | None = None
    dp_noise: float | None = None
    top_k: float | None = None
    bits: int | None = None
    joins: int | None = None
    leaves: int | None = None
    dropout: float | None = None
    late: int | None = None

    def check(self) -> None:
        """Not when it is made, since the command line would then hide the message."""
        for name, value in {"share": self.share, **self.given()}.items():
            if name not in ("optimizer", "sole_class"):
                checks.positive(f"a quirk's {name}", value)
            if name in ("share", "label_noise", "top_k", "dropout"):
                checks.fraction(f"a quirk's {name}", value)
        if self.bits is not None and not 2 <= self.bits <= 16:
            raise ValueError(f"a quirk's bits must be from 2 to 16, not {self.bits}")
        if (self.joins or 1) >= (self.leaves or math.inf):
            raise ValueError(f"a quirk's leaves must be after its joins, or after round 1, not {self.leaves}")
        if self.epochs and self.steps:
            raise ValueError("a quirk has epochs or steps, not both")

    def given(self) -> dict[str, Any]:
        return {option.name: value for option in fields(self)[1:] if (value := getattr(self, option.name)) is not None}

    def is_member(self, round: int) -> bool:
        return (self.joins or 1) <= round < (self.leaves or round + 1)

    def drops_out(self, client: int, round: int, seed: int) -> bool:
        return self.dropout is not None and derive(seed, "dropout", client, round) < self.dropout * 2**63


def attack_order(clients: int, seed: int) -> list[int]:
    """The order in which clients are made attackers."""
    return torch.randperm(clients, generator=stream(seed, "attackers")).tolist()


def assign(quirks: Sequence[Quirk], clients: int, seed: int) -> list[Quirk]:
    """Each client's. Every entry draws its own clients, attackers or not; where two clash, the later holds."""
    own = [Quirk()] * clients
    for position, quirk in enumerate(quirks):
        quirk.check()
        if not any((given := quirk.given()).values()):
            raise ValueError(f"quirk {position + 1} has a share and nothing else, so it would have no effect")
        given = {"epochs": None, "steps": None} | given if quirk.epochs or quirk.steps else given
        order = torch.randperm(clients, generator=stream(seed, "quirk", position)).tolist()
        if quirk.sole_class:  # a class that only an attacker holds would be lost under every defense
            order = [client for client in reversed(attack_order(clients, seed)) if not own[client].sole_class]
        for client in order[: max(1, round(quirk.share * clients))]:
            own[client] = replace(own[client], **given)
    if any(quirk.dp_noise and not quirk.dp_clip for quirk in own):
        raise ValueError("a quirk's dp_noise is a multiple of its dp_clip, which a client lacks")
    return own
