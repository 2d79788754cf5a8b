"""What one round's updates show to a server that holds the weights."""

from torch import Tensor

from fltom.reasoner.features.geometry import rms, to_nearest, to_others, unexplained, unit
from fltom.reasoner.features.observation import Observation, Updates, shared
from fltom.reasoner.features.registry import Parts, feature


def _updates(seen: Observation) -> Updates | None:
    return seen.updates


@shared
def _directions(seen: Observation) -> Tensor | None:
    return seen.updates and unit(seen.updates.shared.double()).float()


@feature("updates", of=_updates)
def length(updates: Updates) -> Tensor:
    """Beside that of the broadcast parameters."""
    return updates.lengths.log()


@feature("updates")
def unseen_length(seen: Observation) -> Tensor | None:
    """The length for that of the belief, beside the cohort's. An honest long step shows in the answers too."""
    if seen.updates is None:
        return None
    ratios = (seen.updates.lengths.float() + 1e-12).log() - rms(seen.changes.flatten(1)).log()
    return (ratios - ratios.median()).clamp(-4, 4)


@feature("updates", of=_updates)
def towards_model(updates: Updates) -> Tensor:
    """The cosine to the broadcast parameters."""
    return (50 * updates.towards_model).asinh() / 2


@feature("updates", of=_directions)
def agreement(directions: Tensor) -> Parts:
    """The cosine to the others' sum, and how often the large coordinates have the majority's sign."""
    signs, sizes = directions.sign(), directions.abs()
    large = sizes > sizes.mean(1, keepdim=True)
    with_majority = (signs * (signs.sum(0) - signs).sign() * large).sum(1) / large.sum(1).clamp_min(1)
    return {"cosine": 2 * to_others(directions), "signs": 2 * with_majority}


@feature("updates", of=_directions)
def likeness(directions: Tensor) -> Parts:
    """With each coordinate standardised: the cosine to the nearest other, and the length. And the share of no mix."""
    centred = directions - directions.mean(0)
    spread = centred.square().mean(0).sqrt()
    standard = centred / (spread + 0.1 * spread.mean() + 1e-12)
    return {
        "nearest": 2 * to_nearest(unit(standard)),
        "oddness": (standard.square().mean(1) + 0.01).log(),
        "unexplained": unexplained(directions) / 2,
    }


@feature("updates", of=_directions)
def sparsity(directions: Tensor) -> Parts:
    """How evenly the update is spread over the coordinates, and the share of them that it leaves alone."""
    evenness = directions.abs().sum(1) / directions.shape[1] ** 0.5
    return {"evenness": (evenness + 0.01).log(), "zeros": 2 * (directions == 0).float().mean(1)}


@feature("updates")
def from_middle(seen: Observation) -> Tensor | None:
    """The distance from the cohort's clipped mean, in the median length."""
    if seen.updates is None or (directions := _directions(seen)) is None:
        return None
    scaled = directions * (seen.updates.lengths / seen.updates.lengths.median()).clamp(1e-4, 1e4).float()[:, None]
    middle = (scaled / scaled.norm(dim=1, keepdim=True).clamp_min(1)).mean(0)
    return ((scaled - middle).norm(dim=1) + 0.01).log()


@feature("updates", of=_updates)
def buffers(updates: Updates) -> Parts:
    """How far the variances and the other statistics moved, beside the cohort's."""
    variances, others = (updates.buffers / updates.buffers.median(0).values).nan_to_num(1).clamp(0.01, 100).log().T
    return {"variances": variances, "others": others}


@feature("updates")
def to_trusted(seen: Observation) -> Parts | None:
    """The cosine to the trusted clients' updates."""
    if (directions := _directions(seen)) is None or not seen.trusted.any():
        return None
    trusted = seen.trusted.float()
    cosines = 3 * (directions * unit(trusted @ directions - trusted[:, None] * directions)).sum(1)
    return {"now": cosines, "running": seen.means.add("weights: alike", cosines)}
