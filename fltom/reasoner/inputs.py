"""What the reasoner reads: a round's beliefs, freed of their scale and set beside the cohort's. It learns nothing.

Tensors are `(rounds, clients, ...)`, so that a window of rounds is prepared at once. Any change to the meaning of a
feature raises the format version of the reasoner's weights.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from fltom.reasoner.features import FEATURES, FIRST_FEATURES, GROUPS, place

NEIGHBORS = 6  # each client attends to itself and to this many nearest beliefs
PROBE_FEATURES = 10
CLAIM_FEATURES = 6
_LATER = list(GROUPS)[2:]
_ROW = [group for group, size in GROUPS.items() for _ in range(size)]
_COMPARED = ["beliefs"] * 20 + _ROW[:FIRST_FEATURES] + ["beliefs"] * 2
_OWN, _SETTING = ["beliefs"] * 3 + _ROW[1:FIRST_FEATURES], ["beliefs"] * 5 + _ROW[:FIRST_FEATURES] + ["cohort"]
# What each column of `ReasonerInputs.clients` is computed from.
FIRST_COLUMNS = ["beliefs"] * 40 + 2 * _COMPARED + _OWN + ["beliefs", "weights", "beliefs", "beliefs"] + _SETTING
FIRST_COLUMNS += ["claims"] * CLAIM_FEATURES
COLUMNS = FIRST_COLUMNS + 2 * _ROW[FIRST_FEATURES:] + 2 * _LATER
EDGE_FEATURES = 4
TINY = 1e-12
NOISE = 0.02  # differences below this share are rounding, so a truthful claim and no claim look the same


class ReasonerInputs(NamedTuple):
    """A graph with one node for each client in each round.

    Attributes:
        probes: `(nodes, probes, 10)`: the client's channels, the cohort's median ones, and the global belief.
        clients: `(nodes, len(COLUMNS))`.
        edges: `(2, edges)`: from a neighbour to the client.
        relations: `(edges, 4)`.
        rounds: `(nodes,)`: the round that each node belongs to, from 0.
    """

    probes: Tensor
    clients: Tensor
    edges: Tensor
    relations: Tensor
    rounds: Tensor

    @staticmethod
    def join(parts: Sequence["ReasonerInputs"]) -> "ReasonerInputs":
        shifted, nodes, rounds = [], 0, 0
        for part in parts:
            shifted.append(part._replace(edges=(part.edges + nodes).T, rounds=part.rounds + rounds))
            nodes, rounds = nodes + len(part.rounds), rounds + int(part.rounds[-1]) + 1
        joined = ReasonerInputs(*map(torch.cat, zip(*shifted, strict=True)))
        return joined._replace(edges=joined.edges.T)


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


def _later_features(features: Tensor) -> Tensor:
    """Each by itself and beside the cohort's, or zero if unknown; and whether each group is known, and how odd."""
    known = ~features[..., [place(group).start for group in _LATER]].isnan()
    later = features[..., FIRST_FEATURES:FEATURES]
    deviation = later - later.nanmedian(1, keepdim=True).values
    deviation = deviation / (deviation.abs().nanmedian(1, keepdim=True).values + 0.25)
    deviation = _soft(deviation).nan_to_num(0)
    odd = [2 * it.square().mean(-1, keepdim=True).sqrt() for it in deviation.split([GROUPS[it] for it in _LATER], -1)]
    return torch.cat([_soft(later).nan_to_num(0), deviation, known.float(), *odd], -1)


def without(inputs: ReasonerInputs, groups: Collection[str]) -> ReasonerInputs:
    """As if these groups of `COLUMNS` were not known. With `graph`, each client attends to itself alone."""
    inputs = inputs._replace(clients=inputs.clients * torch.tensor([it not in groups for it in COLUMNS]))
    if "beliefs" in groups:
        inputs = inputs._replace(probes=torch.zeros_like(inputs.probes))
    if "weights" in groups:  # the last relation is of the updates' lengths
        inputs = inputs._replace(relations=F.pad(inputs.relations[:, :-1], (0, 1)))
    if "graph" in groups or "beliefs" in groups:  # the neighbours are the nearest beliefs
        loops = inputs.edges[0] == inputs.edges[1]
        inputs = inputs._replace(edges=inputs.edges[:, loops], relations=torch.zeros_like(inputs.relations[loops]))
    return inputs


def reasoner_inputs(verified: Tensor, claims: Tensor, global_belief: Tensor, features: Tensor) -> ReasonerInputs:
    """
    Args:
        verified: `(rounds, clients, probes, 4)`.
        claims: Likewise. A client that makes no claim has its verified belief here.
        global_belief: `(rounds, probes, 2)`.
        features: `(rounds, clients, FEATURES)`, from `features_of`.
    """
    later, features = _later_features(features), features[..., :FIRST_FEATURES]
    rounds, count, probes, _ = verified.shape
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
        later,
    ]

    def of_neighbors(values: Tensor) -> Tensor:
        return (values.mT - values).gather(2, neighbors)

    relations = [
        near,
        (products / (radii * radii.mT)).gather(2, neighbors),
        of_neighbors(size),
        of_neighbors(features[..., :1]),
    ]
    nodes = torch.arange(rounds * count).view(rounds, count, 1)
    return ReasonerInputs(
        probes=torch.cat([shapes, context.expand(-1, count, -1, -1)], 2).view(-1, PROBE_FEATURES, probes).mT,
        clients=torch.cat(clients, -1).flatten(0, 1),
        edges=torch.stack([(nodes[:, :1] + neighbors).flatten(), nodes.expand_as(neighbors).flatten()]),
        relations=_soft(torch.stack(relations, -1)).flatten(0, 2),
        rounds=torch.arange(rounds).repeat_interleave(count),
    )
