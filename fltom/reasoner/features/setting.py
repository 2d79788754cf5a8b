"""The circumstances in which a client is judged: the task, the broadcast model, the cohort and the client's past."""

import math

import torch
from torch import Tensor

from fltom.reasoner.features.geometry import rms
from fltom.reasoner.features.observation import Observation
from fltom.reasoner.features.registry import Parts, feature

SETTLED = 8  # rounds, after which a running mean is as steady as it gets


@feature("setting")
def task(seen: Observation) -> Parts:
    """How many classes there are, and whether they stand for quantities or come with boxes."""
    return {
        "classes": torch.tensor(math.log(len(seen.logits)) - 2),
        "quantities": torch.tensor(not seen.form.has_probabilities),
        "boxes": torch.tensor(seen.boxes.numel() > 0),
    }


@feature("setting")
def additive(seen: Observation) -> Tensor:
    """Whether the beliefs have the additive form."""
    return torch.tensor(seen.form.additive)


@feature("setting")
def cohort(seen: Observation) -> Tensor:
    """How few clients there are."""
    return torch.tensor(4 / len(seen.beliefs) ** 0.5 - 1)


@feature("setting")
def model(seen: Observation) -> Parts:
    """How much the broadcast model's logits vary from probe to probe, and how sure it is."""
    probabilities = seen.logits.softmax(0)
    spread, confidence = torch.std_mean(probabilities.amax(0), correction=0)
    return {
        "spread": rms((seen.logits - seen.logits.mean(1, keepdim=True)).flatten()).log() / 2,
        "confidence": 3 * confidence - 1,
        "confidence_spread": 6 * spread,
        "entropy": 3 * torch.special.entr(probabilities).sum(0).mean() / math.log(len(probabilities)) - 2,
    }


@feature("setting")
def past(seen: Observation) -> Parts:
    """How many rounds the client has been seen in, how many it has just missed, and how many there have been."""
    means = seen.means
    return {
        "rounds": means.counts.clamp_max(SETTLED).log() - 2,
        "absence": means.absences.clamp_max(30).log1p(),
        "age": torch.tensor(math.log(min(max(means.age, 0.5), SETTLED)) - 2),
    }


@feature("sizes", of=lambda seen: seen.sizes)
def claimed(sizes: Tensor) -> Parts:
    """The numbers of samples and of steps that a client says it has."""
    samples, steps = sizes.log().T / 2
    return {"samples": samples - 2.5, "steps": steps - 1}


@feature("admission")
def kept_out(seen: Observation) -> Parts:
    """An honest client looks worse the longer it is kept out, and an attacker better the longer it is let in."""
    last, running = seen.means.admitted.T
    cohort = torch.where(last.isnan(), torch.nan, 1 - last.nanmean())
    return {"last": 2 - 2 * last, "running": 2 - 2 * running, "cohort": 4 * cohort}
