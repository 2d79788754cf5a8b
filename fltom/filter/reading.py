"""The reasoner's reading of one round: the whole cohort at once, or a large one in groups."""

import math
from collections.abc import Container, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from fltom.belief.definition import LIMIT
from fltom.core.seeds import stream
from fltom.filter.features import Features
from fltom.filter.record import RecordedInputs
from fltom.reasoner.features import features_of
from fltom.reasoner.features.observation import Observation
from fltom.reasoner.features.running import Means
from fltom.reasoner.inputs import reasoner_inputs
from fltom.reasoner.memory import with_pasts
from fltom.reasoner.network import Reasoner

MOST_TOGETHER = 128  # clients. The features compare every two, and the reasoner was trained on up to 100


class CohortInputs(NamedTuple):
    """All that the reasoner reads of the clients whom it compares, a row for each."""

    verified: Tensor
    claims: Tensor
    global_belief: Tensor
    features: Tensor
    pasts: Sequence[Tensor]

    def read(self, reasoner: Reasoner, variants: Sequence["CohortInputs"] = ()) -> tuple[Tensor, Tensor]:
        """Each client's state and logits; or those in each of these variants of the round, one after another."""
        variants = variants or [self]
        inputs = reasoner_inputs(*map(torch.stack, zip(*(it[:-1] for it in variants), strict=True)))
        states = reasoner.encode(inputs)
        return states, reasoner.classify(*with_pasts(states, [*self.pasts] * len(variants)), inputs.rounds)


class Reading(NamedTuple):
    """One group, as the reasoner saw it. `rows` are its clients' in `Features`."""

    rows: list[int]
    seen: Observation
    means: Means
    cohort: CohortInputs
    states: Tensor
    logits: Tensor


def groups_of(found: Features, rows: list[int], trusted: Container[str]) -> list[list[int]]:
    """Drawn anew in each round, so that no choice of ids puts attackers together. Each has the trusted clients."""
    if len(rows) <= MOST_TOGETHER:
        return [rows]
    anchors = [row for row in rows if found.names[row] in trusted][: MOST_TOGETHER // 4]
    others = torch.tensor([row for row in rows if row not in anchors])
    others = others[torch.randperm(len(others), generator=stream(found.probes.seed, "groups"))]
    return [
        anchors + it.tolist() for it in others.tensor_split(math.ceil(len(others) / (MOST_TOGETHER - len(anchors))))
    ]


def read(
    reasoner: Reasoner, found: Features, rows: list[int], trusted: Container[str], means: Means, pasts: list[Tensor]
) -> Reading:
    seen, claims = found.observation(rows, trusted), found.claims[rows].clamp(-1e3 * LIMIT, 1e3 * LIMIT)
    cohort = CohortInputs(
        found.verified[rows], claims, found.probes.global_belief.cpu(), features_of(seen, means), pasts
    )
    return Reading(rows, seen, means, cohort, *cohort.read(reasoner))


def by_row(readings: Sequence[Reading], rows: list[int], parts: Sequence[Tensor]) -> Tensor:
    """From a tensor for each group, the value of each of these rows."""
    places = {row: at for at, row in enumerate(row for reading in readings for row in reading.rows)}
    return torch.cat([*parts])[[places[row] for row in rows]]


def recorded(found: Features, rows: list[int], readings: Sequence[Reading]) -> RecordedInputs:
    places, cohorts = {row: at for at, row in enumerate(rows)}, [it.cohort for it in readings]
    pasts = {row: past for it in readings for row, past in zip(it.rows, it.cohort.pasts, strict=True)}
    return RecordedInputs(
        found.verified[rows],
        by_row(readings, rows, [it.claims for it in cohorts]),
        cohorts[0].global_belief,
        torch.tensor([(group, places[row]) for group, reading in enumerate(readings) for row in reading.rows]),
        torch.cat([it.features for it in cohorts]),
        torch.cat([readings[0].states[:0], *(pasts[row] for row in rows)]),
        *found.probes.kind.places(),
        *found.probes.likeliest(found.changes[rows]),
    )
