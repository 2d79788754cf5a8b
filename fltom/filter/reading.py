"""The reasoner's reading of one round: the whole cohort at once, or a large one in groups."""

import math
from collections.abc import Container, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from fltom.core.columns import Cohorts, Columns
from fltom.core.seeds import stream
from fltom.filter.features import Features
from fltom.filter.record import RecordedInputs
from fltom.reasoner.features import Observation, features_of
from fltom.reasoner.memory import with_pasts
from fltom.reasoner.network import Reasoner

MOST_TOGETHER = 128  # clients. The features compare every two, and the reasoner was trained on up to 100


class CohortInputs(NamedTuple):
    """All that the reasoner reads of the clients whom it compares, a row for each."""

    beliefs: Tensor
    claims: Tensor
    global_belief: Tensor
    features: Columns
    belief_version: int
    pasts: Sequence[Tensor]

    def read(self, reasoner: Reasoner, variants: Sequence["CohortInputs"] = ()) -> tuple[Tensor, Tensor]:
        """Each client's state and logits; or those in each of these variants of the round, one after another."""
        variants = variants or [self]
        inputs = reasoner.prepare([stacked(variants)])
        states = reasoner.encode(inputs)
        return states, reasoner.classify(*with_pasts(states, [*self.pasts] * len(variants)), inputs.rounds)


def stacked(variants: Sequence[CohortInputs]) -> Cohorts:
    return Cohorts(
        beliefs=torch.stack([variant.beliefs for variant in variants]),
        claims=torch.stack([variant.claims for variant in variants]),
        global_beliefs=torch.stack([variant.global_belief for variant in variants]),
        features=Columns.joined([variant.features.rows(None) for variant in variants]),
        belief_version=variants[0].belief_version,
    )


class Reading(NamedTuple):
    """One group, as the reasoner saw it. `rows` are its clients' in `Features`."""

    rows: list[int]
    seen: Observation
    cohort: CohortInputs
    states: Tensor
    logits: Tensor


def groups_of(rows: list[int], trusted: Container[int], seed: int) -> list[list[int]]:
    """Drawn anew in each round, so that no choice of ids puts attackers together. Each has the trusted clients."""
    if len(rows) <= MOST_TOGETHER:
        return [rows]
    anchors = [row for row in rows if row in trusted][: MOST_TOGETHER // 4]
    others = torch.tensor([row for row in rows if row not in anchors])
    others = others[torch.randperm(len(others), generator=stream(seed, "groups"))]
    count = math.ceil(len(others) / (MOST_TOGETHER - len(anchors)))
    return [anchors + group.tolist() for group in others.tensor_split(count)]


@torch.inference_mode()  # the features are thousands of small operators, which this makes a quarter faster
def read(reasoner: Reasoner, rows: list[int], seen: Observation, pasts: list[Tensor]) -> Reading:
    cohort = CohortInputs(seen.beliefs, seen.claims, seen.global_belief, features_of(seen), seen.form.version, pasts)
    return Reading(rows, seen, cohort, *cohort.read(reasoner))


def by_row(readings: Sequence[Reading], rows: list[int], parts: Sequence[Tensor]) -> Tensor:
    """From a tensor for each group, the value of each of these rows."""
    places = {row: at for at, row in enumerate(row for reading in readings for row in reading.rows)}
    return torch.cat([*parts])[[places[row] for row in rows]]


def recorded(found: Features, rows: list[int], readings: Sequence[Reading]) -> RecordedInputs:
    places, first = {row: place for place, row in enumerate(rows)}, readings[0]
    pasts = {row: past for reading in readings for row, past in zip(reading.rows, reading.cohort.pasts, strict=True)}
    beliefs = by_row(readings, rows, [reading.seen.beliefs for reading in readings])
    (proxy_rows, spots), (answers, probabilities) = found.probes.places(), found.probes.likeliest(beliefs)
    return RecordedInputs(
        form=found.probes.form,
        beliefs=beliefs,
        claims=by_row(readings, rows, [reading.seen.claims for reading in readings]),
        features=Columns.joined([reading.cohort.features for reading in readings]),
        means=first.seen.means.earlier.of_beliefs({found.names[row] for row in rows}),
        global_belief=first.seen.global_belief,
        classes=found.probes.classes.cpu(),
        members=torch.tensor([(group, places[row]) for group, reading in enumerate(readings) for row in reading.rows]),
        trusted=by_row(readings, rows, [reading.seen.trusted for reading in readings]),
        past_states=torch.cat([first.states[:0], *(pasts[row] for row in rows)]),
        proxy_rows=proxy_rows,
        spots=spots,
        answers=answers,
        probabilities=probabilities,
    )
