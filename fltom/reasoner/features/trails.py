"""What a client's steps show from round to round, and no single round can.

A step is an update, or a belief on the steady probes. An honest client pushes back where the model has overshot,
whatever its classes are, and one that reverses its step does the opposite.
"""

import torch
from torch import Tensor

from fltom.belief.definition import PROBES, STEADY
from fltom.reasoner.features.geometry import to_nearest, to_others, unit
from fltom.reasoner.features.observation import Observation, shared
from fltom.reasoner.features.registry import Parts, feature
from fltom.reasoner.features.running import Means

PROGRESS = 0.1  # a round's share of the running mean of the broadcast model
PRIOR_SHARE = 0.3  # of a prior that is left in a belief. Whole, its few numbers would drown the rest


class Trail:
    """The clients' steps beside their last ones, and beside the model's.

    Attributes:
        now: The steps, each of length 1.
        spread: Each coordinate's. It is a median, since colluders would raise a mean just where they push.
        model_step: The broadcast model's, since the last round.
        progress: The direction in which it has lately moved.
    """

    def __init__(self, means: Means, prefix: str, steps: Tensor, lengths: Tensor, model: Tensor) -> None:
        self.means, self.prefix, self.steps = means, prefix, steps
        self.now, self.log_lengths = unit(steps.double()).float(), lengths.log().float()
        spread = self.now.abs().median(0).values
        self.spread = spread + 0.1 * spread.mean() + 1e-12
        self.directions = self.standard(self.now)
        self.model_step = model - means.shared(f"{prefix}weights", model, 1)
        self.progress = self.standard(model - means.shared(f"{prefix}anchor", model, PROGRESS))
        self.usual_log_length = means.shared(f"{prefix}length", self.log_lengths.median(), 0.3)
        self.last = means.last(f"{prefix}update", self.now)
        self.last_log_lengths = means.last(f"{prefix}log length", self.log_lengths)
        self.running = means.add(f"{prefix}direction", self.now)

    def standard(self, steps: Tensor) -> Tensor:
        """Their directions, with each coordinate in its own spread."""
        return unit(steps / self.spread)


@shared
def update_trail(seen: Observation) -> Trail | None:
    if (updates := seen.updates) is None:
        return None
    trail = Trail(seen.means, "weights: ", updates.samples, updates.lengths, updates.weights)
    return trail if seen.means.age else None


@shared
def belief_trail(seen: Observation) -> Trail | None:
    steady = max(1, seen.logits.shape[1] * STEADY // PROBES)

    def on_steady_probes(logits: Tensor) -> Tensor:
        logits = logits[..., :steady]
        return (logits - (1 - PRIOR_SHARE) * logits.mean(-1, keepdim=True)).flatten(-2)

    steps = on_steady_probes(seen.changes)
    trail = Trail(seen.means, "belief ", steps, steps.double().norm(dim=1) + 1e-12, on_steady_probes(seen.logits))
    return trail if seen.means.age and seen.means.same_classes else None


@feature("update_trail", of=update_trail)
@feature("belief_trail", of=belief_trail)
def conduct(trail: Trail) -> Parts:
    """Whether a client's step changed as the others' did, and against the model's; whether it leads the progress."""
    ratios = (trail.last_log_lengths - trail.log_lengths).clamp(-9, 9).exp()
    changes = trail.standard(trail.now - trail.last * ratios[:, None])
    votes = changes / (changes @ changes.T).square().sum(1, keepdim=True).clamp_min(1)  # copies share one vote
    leads = trail.directions @ trail.progress
    found = {
        "response": (changes * unit(votes.sum(0) - votes)).sum(1),
        "recoil": changes @ trail.standard(trail.model_step),
        "lead": leads,
        "support": torch.linalg.solve(trail.directions @ trail.directions.T + torch.eye(len(leads)), leads),
    }
    return trail.means.with_running(f"{trail.prefix}signs", {name: 5 * values for name, values in found.items()})


@feature("update_trail", of=update_trail)
@feature("belief_trail", of=belief_trail)
def along_step(trail: Trail) -> Parts:
    """The cosine to the model's last step, standardised and plain; and that step's length beside a client's."""
    length = trail.model_step.norm() / trail.steps.double().norm(dim=1).median()
    return {
        "standard": 5 * trail.directions @ trail.standard(trail.model_step),
        "plain": 3 * trail.now @ unit(trail.model_step),
        "length": length.nan_to_num(0).clamp(0.01, 100).log(),
    }


@feature("update_trail", of=update_trail)
@feature("belief_trail", of=belief_trail)
def growth(trail: Trail) -> Parts:
    """The length beside the cohort's in the last rounds, and beside the client's last."""
    return {"cohort": trail.log_lengths - trail.usual_log_length, "own": trail.log_lengths - trail.last_log_lengths}


@feature("update_trail", of=update_trail)
@feature("belief_trail", of=belief_trail)
def steadiness(trail: Trail) -> Parts:
    """The cosine to the client's last step; and of its running mean, the length and the cosines to the others'."""
    lasting = trail.standard(trail.running)
    return {
        "last": 2 * (trail.directions * trail.standard(trail.last)).sum(1) * (trail.means.counts > 1),
        "length": 3 * trail.running.norm(dim=1) - 2,
        "agreement": 3 * to_others(lasting),
        "plain_agreement": 3 * to_others(unit(trail.running)),
        "nearest": 3 * to_nearest(lasting),
        "lead": 5 * lasting @ trail.progress,
    }
