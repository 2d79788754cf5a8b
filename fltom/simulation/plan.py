"""How each client trains in each round."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace

from fltom.core import checks
from fltom.core.seeds import derive
from fltom.simulation.quirks import Quirk
from fltom.simulation.training import LocalTraining

STEPS, MOMENTUM = 5, 0.9  # the defaults, which the bundled configs also spell out


def _changes_training(quirk: Quirk) -> bool:
    return bool(quirk.optimizer or quirk.lr or quirk.epochs or quirk.steps)


@dataclass(frozen=True, kw_only=True)
class TrainingPlan:
    """See `FederatedModule` for the options. `usual` is the training of a client with no quirk."""

    usual: LocalTraining
    fewest_steps: int | None
    lr_drop: int | None
    lasting_momentum: bool
    seed: int
    quirks: Sequence[Quirk] = ()

    def __post_init__(self) -> None:
        if self.lr_drop is not None:
            checks.at_least("model.lr_drop", 1, self.lr_drop)
        if self.fewest_steps is not None and self.usual.epochs:
            raise ValueError("model.fewest_steps would have no effect, as model.epochs decides the number of steps")
        if self.usual.epochs and self.usual.steps != STEPS:
            raise ValueError("model.steps would have no effect, as model.epochs decides the number of steps")
        if self.fewest_steps is not None and not 1 <= self.fewest_steps <= self.usual.steps:
            raise ValueError(
                f"model.fewest_steps must be from 1 to model.steps, {self.usual.steps}, not {self.fewest_steps}"
            )

    def of(self, client: int, round: int, rounds: float) -> LocalTraining:
        own, quirk = self.usual, self.quirks[client]
        if self.fewest_steps is not None:
            choices = range(self.fewest_steps, own.steps + 1)
            own = replace(own, steps=choices[derive(self.seed, "steps", client) % len(choices)])
        if _changes_training(quirk):
            length = {"epochs": quirk.epochs, "steps": quirk.steps or own.steps} if quirk.epochs or quirk.steps else {}
            own = replace(own, optimizer=quirk.optimizer or own.optimizer, lr=quirk.lr or own.lr, **length)  # type: ignore[arg-type]
        own = own.in_round(round, rounds)
        return replace(own, lr=own.lr / 5) if round >= (self.lr_drop or math.inf) else own

    def unbatched(self) -> str | None:
        """Why the clients cannot be trained as one batch, if so."""
        if self.usual.epochs or (self.fewest_steps or math.inf) < self.usual.steps:
            return "the clients differ in their number of steps"
        if any(map(_changes_training, self.quirks)):
            return "the clients differ in how they train"
        return "each client keeps its own momentum" if self.lasting_momentum else None

    def check(self, sizes: Sequence[int], rounds: float) -> None:
        """Refuse an option that would have no effect, and warn of one that this run is too short for."""
        ways = [self.of(client, 1, rounds) for client in range(len(sizes))]
        steps = [way.steps_for(size) for way, size in zip(ways, sizes, strict=True)]
        usual, by_sgd = self.usual, [count for count, way in zip(steps, ways, strict=True) if way.optimizer == "sgd"]
        if usual.prox and max(steps) == 1:
            raise ValueError("model.prox would have no effect: its pull is zero in a round's first step, the only one")
        if self.lasting_momentum and not usual.momentum and len(by_sgd) == len(ways):
            raise ValueError("model.lasting_momentum would have no effect, as model.momentum is 0")
        if usual.lr_schedule != "constant" and not 0 < rounds < math.inf:
            raise ValueError(f"model.lr_schedule {usual.lr_schedule} needs a last round: give --trainer.max_epochs")
        optimizers = {usual.optimizer, *(quirk.optimizer for quirk in self.quirks)}
        if "sgd" not in optimizers and usual.momentum not in (0, MOMENTUM):
            raise ValueError(f"model.momentum would have no effect on {usual.optimizer}")
        # These are no errors. The momentum is a default, and a short run may be a trial, or be resumed for longer.
        if usual.momentum and max(by_sgd, default=0) == 1 and not self.lasting_momentum:
            message = "model.momentum has no effect in one step a round, unless model.lasting_momentum is true"
            warnings.warn(message, stacklevel=1)
        if any(0 < rounds < (quirk.joins or 0) for quirk in self.quirks):
            warnings.warn(f"some clients never join in {rounds} rounds", stacklevel=1)
        if 0 < rounds < (self.lr_drop or 0):
            warnings.warn(f"model.lr_drop has no effect in {rounds} rounds", stacklevel=1)
