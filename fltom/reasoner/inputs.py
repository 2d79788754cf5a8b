"""From features to the network's inputs: each by itself and beside the cohort's. Nothing here is learned."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import torch
from torch import Tensor
from torch.nn import functional as F

from fltom.core.columns import Cohorts, Graph
from fltom.reasoner.features.registry import FEATURES, GROUPS, Source, feature_of, group_of

NEIGHBORS = 6  # each client attends to itself and to this many nearest beliefs
EDGE_FEATURES = 4
LEAST_SPREAD = 0.25  # of a feature in a cohort. Features are scaled so that a smaller difference says little
NOISE = 0.02  # of the median belief's length. Smaller distances are rounding


class ReasonerInputs(NamedTuple):
    """A graph with one node for each client in each round.

    Attributes:
        clients: `(nodes, inputs)`.
        edges: `(2, edges)`: from a neighbour to the client.
        relations: `(edges, 4)`.
        rounds: `(nodes,)`: the round that each node belongs to, from 0.
    """

    clients: Tensor
    edges: Tensor
    relations: Tensor
    rounds: Tensor

    @classmethod
    def of(cls, graph: Graph) -> "ReasonerInputs":
        rounds, count, _ = graph.neighbors.shape
        nodes = torch.arange(rounds * count).view(rounds, count, 1)
        senders, receivers = nodes[:, :1] + graph.neighbors, nodes.expand_as(graph.neighbors)
        return cls(
            clients=graph.clients.flatten(0, 1),
            edges=torch.stack([senders.flatten(), receivers.flatten()]),
            relations=graph.relations.flatten(0, 2),
            rounds=torch.arange(rounds).repeat_interleave(count),
        )

    @staticmethod
    def join(parts: Sequence["ReasonerInputs"]) -> "ReasonerInputs":
        if len(parts) == 1:
            return parts[0]
        shifted, nodes, rounds = [], 0, 0
        for part in parts:
            shifted.append(part._replace(edges=(part.edges + nodes).T, rounds=part.rounds + rounds))
            nodes, rounds = nodes + len(part.rounds), rounds + int(part.rounds[-1]) + 1
        joined = ReasonerInputs(*map(torch.cat, zip(*shifted, strict=True)))
        return joined._replace(edges=joined.edges.T.contiguous())


class Inputs(Protocol):
    """What one reasoner reads.

    Attributes:
        features: The columns that it picks.
        names: Those of its inputs, each of which begins with the feature or the group that it comes from.
    """

    features: list[str]
    names: list[str]

    def __call__(self, cohorts: Cohorts) -> Graph: ...

    def with_features(self, features: Sequence[str]) -> "Inputs":
        """Those of a reasoner that starts from this one, and is to read these."""
        ...


def _soft(values: Tensor) -> Tensor:
    return values.asinh().clamp(-4, 4)


class FeatureInputs:
    """Each feature and its deviation from the cohort, or zero if unknown. Of each group: how known, and how odd."""

    def __init__(self, features: Sequence[str]) -> None:
        self.features, groups = list(features), list(dict.fromkeys(map(group_of, features)))
        self.names = [
            *features,
            *(f"{name} (deviation)" for name in features),
            *(f"{group}. (known)" for group in groups),
            *(f"{group}. (oddness)" for group in groups),
        ]
        members = [[float(group_of(name) == group) for group in groups] for name in features]
        self._mean_by_group = F.normalize(torch.tensor(members).view(len(features), len(groups)), p=1, dim=0)
        self._neighbors = NEIGHBORS if any(GROUPS[group] == Source.BELIEFS for group in groups) else 0

    @classmethod
    def checked(cls, features: Sequence[str], source: object) -> "FeatureInputs":
        if unknown := [feature_of(name) for name in features if feature_of(name) not in FEATURES]:
            raise ValueError(f"{source} reads the feature {unknown[0]}, which is not defined here")
        return cls(features)

    def with_features(self, features: Sequence[str]) -> "FeatureInputs":
        return FeatureInputs(features)

    def __call__(self, cohorts: Cohorts) -> Graph:
        values = cohorts.features.pick(self.features).float()
        deviations = values - values.nanmedian(1, keepdim=True).values
        deviations = deviations / (deviations.abs().nanmedian(1, keepdim=True).values + LEAST_SPREAD)
        deviations = _soft(deviations).nan_to_num(0)
        known = (~values.isnan()).float() @ self._mean_by_group
        oddness = 2 * (deviations.square() @ self._mean_by_group).sqrt()
        clients = torch.cat([_soft(values).nan_to_num(0), deviations, known, oddness], -1)
        return Graph(clients, *_nearest(cohorts.beliefs, self._neighbors))


def _nearest(beliefs: Tensor, most: int) -> tuple[Tensor, Tensor]:
    """`Graph.neighbors` and `relations`: the distance, two cosines, and the ratio of the lengths."""
    count, flat = beliefs.shape[1], beliefs.flatten(2)
    lengths = flat.norm(dim=-1, keepdim=True) + 1e-12
    ratios = (lengths / lengths.median(1, keepdim=True).values).clamp(1e-3, 1e3)
    directions = flat / lengths
    offsets = directions * ratios - (directions * ratios.clamp_max(1)).mean(1, keepdim=True)
    products = offsets @ offsets.mT
    squares = products.diagonal(dim1=1, dim2=2)[..., None]
    distances = ((squares + squares.mT - 2 * products).clamp_min(0).sqrt() + NOISE).log()
    neighbors = (distances - 100 * torch.eye(count)).topk(min(most + 1, count), largest=False).indices
    radii = squares.sqrt() + NOISE
    relations = [distances, products / (radii * radii.mT), directions @ directions.mT, (ratios.mT / ratios).log()]
    relations = [(values * (1 - torch.eye(count))).gather(2, neighbors) for values in relations]
    return neighbors, _soft(torch.stack(relations, -1))
