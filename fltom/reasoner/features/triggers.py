"""What a client's inputs hold that the others' lack, which no clean probe can show.

A layer's update is a sum of the inputs that it was given. Whitening by the cohort takes out what all inputs hold. A
trigger is then a direction with too much energy, or one that a few clients share.
"""

import torch
from torch import Tensor

from fltom.reasoner.features.observation import Observation, unit
from fltom.reasoner.features.running import Means

LAYERS = 3
FEWEST = 4  # clients, for a median to mean something
OWN = 12  # features of each client in a layer
EACH = 2 * OWN + 2  # with their running means, and two of the cohort
EXCESS, SHARING = 0, 8  # the positions of the two that a verdict's evidence quotes


def _eigen(matrices: Tensor) -> tuple[Tensor, Tensor]:
    """The values, rising, and the vectors. LAPACK fails to converge on the many equal values that dead units give."""
    ramp = 1e-9 * torch.linspace(1, 2, matrices.shape[-1], dtype=torch.float64).diag()
    values, vectors = torch.linalg.eigh(matrices.double() + ramp)
    return values.float(), vectors.float()


def _whitened(sketches: Tensor) -> tuple[Tensor, Tensor]:
    """Along the principal directions of the inputs, each scaled by its median energy; and what undoes that, twice."""
    rows = sketches.flatten(0, 1)
    # With about as many directions as rows, whitening would make all clients orthogonal.
    directions = _eigen(rows.T @ rows)[1][:, -max(4, len(rows) // 3) :]
    turned = sketches @ directions
    energy = turned.square().sum(1)
    usual = (energy.median(0).values + 1e-5 * energy.mean() + 1e-20).sqrt()
    return turned / usual, (directions / usual).T


def _excess(energy: Tensor) -> Tensor:
    """The log of each client's energy in each direction, beside the cohort's there and its own in the others."""
    floor = 1e-3 * energy.median() + 1e-20
    logs = ((energy + floor) / (energy.median(0).values + floor)).log()
    return logs - logs.median(1, keepdim=True).values


def _cosines(products: Tensor) -> Tensor:
    lengths = products.diagonal().clamp_min(1e-12).sqrt()
    return (products / lengths / lengths[:, None]).clamp(-1, 1)


def _likeness(values: Tensor) -> tuple[Tensor, Tensor]:
    """Every two clients' cosine about the cohort's mean, in the spread of all those cosines; and that spread."""
    products, others = (values.flatten(1) @ values.flatten(1).T).double(), ~torch.eye(len(values), dtype=torch.bool)
    products = _cosines(products)
    cosines = _cosines(products - products.mean(0) - products.mean(1, keepdim=True) + products.mean()).float()
    apart = (cosines - cosines[others].median()) * others
    spread = apart[others].abs().median() + 1e-3
    return apart / spread, spread


def _nearest(likeness: Tensor) -> tuple[Tensor, Tensor]:
    """The values and rows of the tenth of the cohort that is most like each client."""
    return (likeness - 1e6 * torch.eye(len(likeness))).topk(max(1, round(len(likeness) / 10)))


def _membership(likeness: Tensor) -> Tensor:
    """How much each client belongs to the group that is most alike."""
    values, vectors = _eigen(likeness)
    return vectors[:, -1] * vectors[:, -1].pow(3).sum().sign() * values[-1] / len(likeness) ** 0.5


def _of_layer(sketches: Tensor, priors: Tensor) -> tuple[list[Tensor], list[Tensor]]:
    """`priors` are the cosines of the classes that every two clients raise. Clients with like classes are alike."""
    white, back = _whitened(sketches)
    excess, width = _excess(white.square().sum(1)), white.shape[2]
    scaled = white / (white.square().sum(1).median(1).values.sqrt()[:, None, None] + 1e-10)
    strengths = torch.linalg.eigvalsh((scaled @ scaled.mT).double()).float().clamp_min(0).add(1e-3).log() / 2
    units = scaled.square().sum(2) + 1e-6
    (updates, first), (inputs, second) = _likeness(white), _likeness(white.mT @ white)
    (shared, nearest), alike = _nearest(inputs), priors.relu().square().fill_diagonal_(0)
    slope = (updates / alike)[alike > 0.2].median().nan_to_num(0)
    own = [
        2 * excess.amax(1) - 2,
        4 * (excess[:, : width // 2 + 1].mean(1) - excess[:, -(width // 8 + 1) :].mean(1)),
        4 * (strengths[:, -1] - strengths[:, -1].median()),
        8 * (strengths[:, -1] - strengths[:, -2:][:, 0]),
        2 * _excess((white @ back).square().sum(1)).amax(1) - 2,
        2 * (units.amax(1) / units.mean(1)).log(),
        _nearest(updates)[0].mean(1) / 2,
        _membership(updates),
        shared.mean(1) / 2,
        _membership(inputs),
        _nearest(updates - slope * alike)[0].mean(1) / 2,
        3 * priors.gather(1, nearest).mean(1),
    ]
    return own, [first.log() + 4, second.log() + 4]


def _drift(seen: Observation, means: Means) -> list[Tensor]:
    """Has a client begun to raise other classes than it used to, and have others begun to raise the same?"""
    priors = seen.changes.mean(2)
    priors = unit(priors - priors.median(0).values)
    change = priors - means.lasting("lasting prior", priors)
    seasoned = (means.counts - 1).clamp_max(3) / 3
    change = change * seasoned[:, None] / (change.norm(dim=1).median() + 0.1)
    products = (change @ change.T).fill_diagonal_(0)
    found = torch.stack([change.norm(dim=1), change.amax(1), _nearest(products)[0].mean(1), _membership(products)], 1)
    found = 3 * (found - found.median(0).values)
    return [*found.T, *means.add("drift", found).T]


def trigger_features(seen: Observation, means: Means) -> list[Tensor]:
    if len(seen.changes) < FEWEST or not seen.layers:
        return []
    raised, found = unit(seen.changes.mean(2)), list[Tensor]()
    priors = raised @ raised.T
    for number, sketches in enumerate(seen.layers):
        own, shared = _of_layer(sketches, priors)
        found += [*own, *means.add(f"layer {number}", torch.stack(own, 1).clamp(-30, 30)).T, *shared]
    found += [torch.tensor(torch.nan)] * EACH * (LAYERS - len(seen.layers))
    return [
        *found,
        3 * _nearest(priors)[0].mean(1),
        2 * _membership(5 * priors.clone().fill_diagonal_(0)),
        *_drift(seen, means),
    ]


def strongest(features: Tensor, position: int) -> Tensor:
    """From this group's features, each client's greatest running mean at a position, over the layers."""
    return features[:, OWN + position : LAYERS * EACH : EACH].nan_to_num(-30).amax(1)
