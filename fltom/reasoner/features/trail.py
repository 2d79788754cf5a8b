"""What a client's updates show from round to round, and no single round can. `docs/method.md` gives the reasons."""

import torch
from torch import Tensor

from fltom.reasoner.features.observation import Observation, to_others, unit
from fltom.reasoner.features.running import Means

SETTLED = 8  # rounds, after which a running mean is as steady as it gets
PROGRESS = 0.1  # a round's share of the running mean of the broadcast parameters


def _responses(changes: Tensor) -> Tensor:
    """The cosine of the change in each update to the change in the others', of whom copies share one vote."""
    votes = changes / (changes @ changes.T).square().sum(1, keepdim=True).clamp_min(1)
    return (changes * unit(votes.sum(0) - votes)).sum(1)


def trail_features(seen: Observation, means: Means) -> list[Tensor]:
    now, lengths = unit(seen.samples.double()).float(), seen.lengths.log().float()
    spread = now.abs().median(0).values  # colluders would raise a mean just where they push
    spread = spread + 0.1 * spread.mean() + 1e-12
    step = seen.weights - means.shared("weights", seen.weights, 1)
    progress = unit((seen.weights - means.shared("anchor", seen.weights, PROGRESS)) / spread)
    usual = means.shared("length", lengths.median(), 0.3)
    last, then = means.last("update", now), means.last("log length", lengths)
    directions, steady = unit(now / spread), means.add("direction", now)
    if not means.age:
        return []
    leads = directions @ progress
    supports = torch.linalg.solve(directions @ directions.T + torch.eye(len(now)), leads)
    changes = unit((now - last * (then - lengths).clamp(-9, 9).exp()[:, None]) / spread)
    signs = 5 * torch.stack([_responses(changes), changes @ unit(step / spread), leads, supports], 1)
    lasting = unit(steady / spread)
    return [
        *signs.T,
        *means.add("signs", signs).T,
        5 * directions @ unit(step / spread),
        3 * now @ unit(step),
        (step.norm() / seen.samples.double().norm(dim=1).median()).nan_to_num(0).clamp(0.01, 100).log(),
        lengths - usual,
        lengths - then,
        2 * (directions * unit(last / spread)).sum(1) * (means.counts > 1),
        3 * steady.norm(dim=1) - 2,
        3 * to_others(lasting),
        3 * to_others(unit(steady)),
        3 * (lasting @ lasting.T).fill_diagonal_(0).amax(1),
        5 * lasting @ progress,
        means.counts.clamp_max(SETTLED).log() - 2,
        means.absences.clamp_max(30).log1p(),
        torch.tensor(min(means.age, SETTLED)).log() - 2,
    ]


def admission_features(means: Means) -> list[Tensor]:
    """An honest client looks worse the longer it is kept out, and an attacker better the longer it is let in."""
    return [*(2 - 2 * means.admitted.T), 4 * (1 - means.admitted[:, 0].nanmean()) + 0 * means.admitted[:, 0]]
