"""What the features are computed from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, wraps
from typing import Any, NamedTuple, TypeVar

from torch import Tensor

from fltom.belief.definition import Form
from fltom.reasoner.features.running import Means

Result = TypeVar("Result")


class Labelled(NamedTuple):
    """`Observation.changes` and `logits` on the server's labelled inputs, and their labels as one-hot columns."""

    changes: Tensor
    logits: Tensor
    truth: Tensor


class Updates(NamedTuple):
    """What a server that holds the weights measures on them.

    Attributes:
        lengths: As shares of the broadcast parameters' length.
        towards_model: The cosines to the broadcast parameters.
        shared: A sample of the coordinates that several clients changed in this round.
        samples: A sample of the coordinates that is the same in every round.
        weights: The broadcast parameters at those.
        buffers: `(clients, 2)`: how far the variances and the other statistics moved; 0 without any.
        layers: `(clients, units, inputs)` for up to three layers: a sketch of its update. None if triggers are ignored.
    """

    lengths: Tensor
    towards_model: Tensor
    shared: Tensor
    samples: Tensor
    weights: Tensor
    buffers: Tensor
    layers: Sequence[Tensor] = ()


@dataclass(frozen=True)
class Observation:
    """One round, on the CPU, with a row for each client whom the reasoner reads.

    Attributes:
        beliefs: `(clients, probes, columns)`. `changes` has them in a handier form.
        claims: Likewise. A client that makes no claim has its belief here.
        global_belief: `(probes, classes)`.
        means: The clients' running means.
        trusted: Marks the clients who are known to be honest.
        sizes: `(clients, 2)`: the numbers of samples and of steps that each claims, or NaN.
    """

    beliefs: Tensor
    claims: Tensor
    global_belief: Tensor
    form: Form
    means: Means
    trusted: Tensor
    sizes: Tensor | None = None
    labelled: Labelled | None = None
    updates: Updates | None = None
    computed: dict[Any, Any] = field(default_factory=dict, init=False, repr=False)  # by `shared`

    @cached_property
    def logits(self) -> Tensor:
        """`(classes, probes)`: the broadcast model's."""
        return self.global_belief.T.contiguous()

    @cached_property
    def changes(self) -> Tensor:
        """`(clients, classes, probes)`: each model's logits minus those, centred over the classes."""
        changes = self.beliefs[..., : len(self.logits)].mT.contiguous()
        return changes - changes.mean(1, keepdim=True)

    @cached_property
    def prior(self) -> Tensor:
        """`(clients, classes)`: the mean of `changes`. It follows a client's shares of the classes, honest or not."""
        return self.changes.mean(2)

    @cached_property
    def particular(self) -> Tensor:
        """The rest of `changes`."""
        return self.changes - self.prior[..., None]

    @property
    def boxes(self) -> Tensor:
        """`(clients, probes, 4)`: a detector's changes in the log distances to a box. Other models have no columns."""
        return self.beliefs[..., len(self.logits) :]


def shared(function: Callable[[Observation], Result]) -> Callable[[Observation], Result]:
    """For a step that several features need: it is computed once for each observation."""

    @wraps(function)
    def once(seen: Observation) -> Result:
        if function not in seen.computed:
            seen.computed[function] = function(seen)
        return seen.computed[function]

    return once
