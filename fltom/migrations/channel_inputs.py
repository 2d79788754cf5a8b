"""The inputs of the reasoners that 7aee0fa and 7186f06 trained, with which those give the scores that they gave.

They read belief version 1: four channels for each probe, which are functions of today's table. They pick their
features by name. Tensors are `(rounds, clients, ...)`.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from fltom.core.columns import Cohorts, Graph
from fltom.migrations.feature_names import GROUPS, NAMES, in_groups

NEIGHBORS = 6
CLAIM_FEATURES = 6
TINY = 1e-12
NOISE = 0.02  # differences below this share are rounding, so a truthful claim and no claim look the same
BOX_WEIGHT = 5.0

_FIRST_GROUPS = ("weights", "labelling")  # these enter the inputs in ways of their own
_FIRST = [name for group in _FIRST_GROUPS for name in GROUPS[group]]
_LATER = NAMES[len(_FIRST) :]


def _of(names: list[str], way: str) -> list[str]:
    return [f"{name} ({way})" for name in names]


def _of_channels(count: int) -> list[str]:
    return ["channels"] * count


_COMPARED = _of_channels(20) + _of(_FIRST, "compared") + _of_channels(2)
# What each input is computed from.
INPUTS = [
    *_of_channels(16 + 40),
    *_COMPARED,
    *_COMPARED,
    *_of_channels(3),
    *_FIRST[1:],
    *_of_channels(1),
    *_of(_FIRST[:1], "halved"),
    *_of_channels(2 + 5),
    *_of(_FIRST, "cohort's"),
    *_of_channels(1 + CLAIM_FEATURES),
    *_LATER,
    *_of(_LATER, "deviation"),
    *_of_channels(2 * (len(GROUPS) - len(_FIRST_GROUPS))),
]


class ChannelInputs:
    """Stands in for `FeatureInputs`. `probe_weight` and `probe_bias` are the layer that read each probe."""

    features, names = NAMES, INPUTS

    def __init__(self, probe_weight: Tensor, probe_bias: Tensor) -> None:
        self.probe_layer = probe_weight, probe_bias

    def with_features(self, features: Sequence[str]) -> "ChannelInputs":
        """It cannot read others than it has."""
        return self

    def __call__(self, cohorts: Cohorts) -> Graph:
        beliefs, claims, global_beliefs = cohorts[:3]
        if cohorts.belief_version > 1:
            # It knows noise in a claim by negative lengths, which no table gives. So a length is negative where a
            # claim does not go with the verified belief.
            agreement = (_centred(claims, -2) * _centred(beliefs, -2)).sum(-1)
            opposed = (agreement <= 0) & (claims != beliefs).any(-1) & beliefs.any(-1)
            beliefs, claims = channels_of(beliefs, global_beliefs), channels_of(claims, global_beliefs)
            claims[..., 1] = torch.where(opposed, -claims[..., 1] - beliefs[..., 1], claims[..., 1])
            global_beliefs = _certainty(global_beliefs)
        groups = in_groups(cohorts.features)
        first = torch.cat([groups.pop(group) for group in _FIRST_GROUPS], -1).float()
        probes, graph = _first_inputs(beliefs, claims, global_beliefs, first.nan_to_num(0))
        pooled = 4 * F.linear(probes, *self.probe_layer).relu().mean(2)
        inputs = torch.cat([pooled, graph.clients, _later_inputs([values.float() for values in groups.values()])], -1)
        if first[..., 0].isnan().all():  # there are no weights, as in some of its training
            inputs = inputs * torch.tensor([not name.startswith("updates.") for name in INPUTS])
        return graph._replace(clients=inputs)


def _centred(values: Tensor, dim: int) -> Tensor:
    return values - values.mean(dim, keepdim=True)


def channels_of(tables: Tensor, logits: Tensor) -> Tensor:
    """Beliefs of version 1, from today's and the broadcast model's logits."""
    varying = _centred(logits.double(), -2)
    opinion = _centred((3 * varying / (varying.std((1, 2), keepdim=True) + 1e-8)).softmax(-1), -1)
    opinion = F.normalize(opinion, dim=-1, eps=1e-6).float()[:, None]
    changes, boxes = tables.tensor_split([logits.shape[-1]], -1)
    changes = _centred(changes, -1)
    prior = changes.mean(-2, keepdim=True)
    particular = changes - prior
    size = particular.norm(dim=-1) / math.sqrt(changes.shape[-1])
    channels = [
        (particular * opinion).sum(-1),
        size.hypot(BOX_WEIGHT * boxes.square().mean(-1).sqrt()) if boxes.numel() else size,
        (particular * F.normalize(prior, dim=-1, eps=TINY)).sum(-1),
        (prior * opinion).sum(-1),
    ]
    return torch.stack(channels, -1)


def _certainty(logits: Tensor) -> Tensor:
    """The global belief of version 1: the confidence and the normalised entropy on each probe."""
    probabilities = logits.softmax(-1)
    entropy = torch.special.entr(probabilities).sum(-1) / math.log(logits.shape[-1])
    return torch.stack([probabilities.amax(-1), entropy], -1)


def _typical(values: Tensor) -> Tensor:
    """The cohort's median."""
    return values.median(1, keepdim=True).values


def _soft(values: Tensor) -> Tensor:
    return values.asinh().clamp(-4, 4)


def _unit(beliefs: Tensor) -> tuple[Tensor, Tensor]:
    """Each belief as a vector of length 1, and the log of its length."""
    length = beliefs.flatten(2).norm(dim=-1, keepdim=True) + TINY
    return beliefs.flatten(2) / length, length.log()


def _claim_features(unit: Tensor, size: Tensor, cosines: Tensor, claims: Tensor) -> Tensor:
    """How a claim differs from the verified belief, and whether it is made of other clients' beliefs."""
    claimed, claimed_size = _unit(claims)
    overlaps = claimed @ unit.mT
    own, ratio = overlaps.diagonal(dim1=1, dim2=2)[..., None], claimed_size - size
    error = (2 - 2 * own).clamp_min(0).sqrt() * (size > -20) + ratio.abs().clamp_max(2)
    forged = (error / (5 * NOISE) - 0.5).clamp(0, 1)
    if not forged.any():  # the rest would be multiplied by zero, and is cubic in the clients
        return forged.expand(-1, -1, CLAIM_FEATURES)
    identity = torch.eye(unit.shape[1])
    explained = (torch.linalg.solve(cosines.double() + 1e-5 * identity, overlaps.mT.double()).mT * overlaps).sum(-1)
    details = [
        own,
        _soft(ratio),
        _soft(claimed_size - _typical(size)),
        ((1 - explained.float()).clamp_min(0).sqrt()[..., None] + NOISE).log(),
        4 * (claims[..., 1] < 0).float().mean(-1, keepdim=True),  # the second channel is a length, so never negative
    ]
    return torch.cat([2 * forged, 2 * forged * torch.cat(details, -1)], -1)


def _shared_labelling(varying: Tensor) -> Tensor:
    """Do clients who favour the same classes (channel 4) see them in the same probes (channel 3)?

    It compares clients with one another, so it does not need the broadcast model to be right.
    """
    others = 1 - torch.eye(varying.shape[1])
    probes, classes = (varying[:, :, channel] @ varying[:, :, channel].mT * others for channel in (2, 3))
    agreement = F.cosine_similarity(probes, classes, dim=-1, eps=1e-4)
    slope = (probes * classes).sum(-1) / (classes.square().sum(-1) + 0.1)
    return 2 * torch.stack([agreement, slope], -1)


def _later_inputs(groups: list[Tensor]) -> Tensor:
    """Each by itself and beside the cohort's, or zero if unknown; and whether each group is known, and how odd."""
    known, later = ~torch.cat([values[..., :1] for values in groups], -1).isnan(), torch.cat(groups, -1)
    deviation = later - later.nanmedian(1, keepdim=True).values
    deviation = deviation / (deviation.abs().nanmedian(1, keepdim=True).values + 0.25)
    deviation = _soft(deviation).nan_to_num(0)
    by_group = deviation.split([values.shape[-1] for values in groups], -1)
    odd = [2 * values.square().mean(-1, keepdim=True).sqrt() for values in by_group]
    return torch.cat([_soft(later).nan_to_num(0), deviation, known.float(), *odd], -1)


def _first_inputs(verified: Tensor, claims: Tensor, global_belief: Tensor, features: Tensor) -> tuple[Tensor, Graph]:
    """Ten values for each probe, and all that 7aee0fa read of each client."""
    rounds, count = verified.shape[:2]
    channels = verified.mT.contiguous()
    levels = channels.square().mean(-1).sqrt()
    levels = levels + 1e-4 * levels.amax(-1, keepdim=True) + TINY
    shapes = channels / levels[..., None]
    certainty = global_belief.mT[:, None]
    spread, centre = torch.std_mean(certainty, -1, keepdim=True, correction=0)
    context = torch.cat([_typical(shapes), (certainty - centre) / (spread + 1e-4)], 2)

    means = shapes.mean(-1)
    varying = F.normalize(shapes - means[..., None], dim=-1, eps=1e-3)
    row, column = torch.triu_indices(4, 4, 1)
    within = (varying @ varying.mT)[..., row, column]
    with_context = (
        varying.flatten(1, 2) @ F.normalize(context - context.mean(-1, keepdim=True), dim=-1, eps=1e-3)[:, 0].mT
    )
    with_context = with_context.unflatten(1, (count, 4))

    unit, size = _unit(verified)
    cosines = unit @ unit.mT
    lengths = (size - _typical(size)).clamp(-8, 8).exp()
    offsets = unit * lengths - _typical(unit * lengths)
    products = offsets @ offsets.mT
    radii = products.diagonal(dim1=1, dim2=2).sqrt()[..., None] + NOISE
    distances = torch.cdist(offsets, offsets, compute_mode="use_mm_for_euclid_dist").add(NOISE).log()
    near, neighbors = (distances - 100 * torch.eye(count)).topk(min(NEIGHBORS + 1, count), largest=False)
    near = torch.where(neighbors == torch.arange(count)[:, None], 0, near)
    nearest = near[..., 1:2] if count > 1 else near

    labelling = _shared_labelling(varying)
    compared = torch.cat(
        [
            labelling,
            2 * means,
            2 * within,
            2 * with_context.diagonal(dim1=2, dim2=3),
            levels.log(),
            features,
            nearest,
            radii.log(),
        ],
        -1,
    )
    deviation = compared - _typical(compared)
    setting = torch.cat(
        [
            centre[..., 0],
            3 * spread[..., 0],
            _soft(_typical(size) / 2),
            _soft(_typical(features[..., :1]) / 2 + 1),
            _typical(features[..., 1:]),
            torch.full((rounds, 1, 1), count**-0.5),
        ],
        -1,
    )
    clients = [
        labelling,
        2 * means,
        2 * within,
        2 * with_context.flatten(2),
        (levels / levels.amax(-1, keepdim=True)).log() / 2,
        _soft(deviation),
        _soft(deviation / (_typical(deviation.abs()) + 0.05)) / 2,
        _soft(torch.cat([nearest - lengths.log(), nearest, radii.log(), features[..., 1:]], -1)),
        _soft(torch.cat([size / 2, features[..., :1] / 2 + 1], -1)),
        cosines.mean(-1, keepdim=True),
        (levels[..., :1] * means[..., :1] / _typical(levels[..., 1:2])).asinh().clamp(-4, 4),
        setting.expand(-1, count, -1),
        _claim_features(unit, size, cosines, claims),
    ]

    def of_neighbors(values: Tensor) -> Tensor:
        return (values.mT - values).gather(2, neighbors)

    relations = [
        near,
        (products / (radii * radii.mT)).gather(2, neighbors),
        of_neighbors(size),
        of_neighbors(features[..., :1]),
    ]
    probes = torch.cat([shapes, context.expand(-1, count, -1, -1)], 2).mT
    return probes, Graph(torch.cat(clients, -1), neighbors, _soft(torch.stack(relations, -1)))
