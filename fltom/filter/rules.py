"""The rules that hold whatever the reasoner says. `Scorer.score` lists them in the order in which they apply.

A rule reads the round so far, and returns the verdicts that it gives or changes, by row.
"""

from dataclasses import dataclass, field

import torch

from fltom.core.intention import ADMITTED, Evidence, Intention, Verdict
from fltom.core.rules.geometry import finite_rows
from fltom.filter.distances import far_buffers, far_steps
from fltom.filter.features import Features, WeightEvidence
from fltom.filter.intake import shortened
from fltom.filter.reading import Reading
from fltom.filter.small_cohorts import FEWEST

_UNCHANGED = {"update": "it returns the parameters unchanged", "belief": "its model answers as the broadcast one does"}
_UNCONFIRMED = "it disagrees with the model or its only peer, and too few clients take part to tell who is right"
_IN_A_CAMP = "it is in one of two camps, and either may be right"

Verdicts = dict[int, Verdict]


@dataclass
class Screening:
    """One round while it is judged.

    Attributes:
        trusted: The rows of the clients who are known to be honest.
        byzantine: What the reasoner calls poisoned weights, and `poisoner` poisoned data.
        admits_both_camps: See `on_split`.
        copies: For each row that the reasoner reads, the rows that are duplicates of it.
        odd_copies: By row, what is wrong with a duplicate's claim or buffers, which it does not share.
        histories: See `RoundRecord`.
        readings: The reasoner's, one for each group.
        split: The cohort has two camps that label differently, and no anchor.
        far: By row, the evidence that a step is beyond the hard bound.
    """

    round: int
    found: Features
    trusted: set[int]
    byzantine: Intention
    poisoner: Intention
    admits_both_camps: bool
    verdicts: Verdicts = field(default_factory=dict)
    copies: dict[int, list[int]] = field(default_factory=dict)
    odd_copies: dict[int, str] = field(default_factory=dict)
    histories: dict[str, list[tuple[int, float]]] = field(default_factory=dict)
    readings: list[Reading] = field(default_factory=list)
    split: bool = False
    far: dict[int, Evidence] = field(default_factory=dict)

    @property
    def open(self) -> list[int]:
        """The rows with no verdict yet: by name, so that not even rounding depends on who arrived first."""
        names = self.found.names
        return sorted(set(range(len(names))) - self.verdicts.keys(), key=names.__getitem__)

    @property
    def read(self) -> list[int]:
        """The rows that the reasoner reads."""
        return list(self.copies)

    @property
    def anchored(self) -> bool:
        return self.found.labelled is not None or not self.trusted.isdisjoint(self.copies)


def _not_finite(weights: WeightEvidence) -> list[int]:
    sent, broadcast = weights.batch.buffers, weights.batch.broadcast.buffers
    moves = torch.where(sent == broadcast, 0, sent - broadcast)
    return (~(weights.measures.finite & finite_rows(moves).cpu())).nonzero()[:, 0].tolist()


def reject_broken(screening: Screening) -> Verdicts:
    """A claim that does not fit the model or is not finite; weights that are not finite, or make the model fail."""
    found, verdicts = screening.found, Verdicts()
    if found.weights:
        faults = found.weights.faults.items()
        verdicts |= {row: Verdict.rejection(shortened(fault), screening.byzantine) for row, fault in faults}
    verdicts |= {row: Verdict.rejection(fault) for row, fault in found.unfit_claims.items()}
    for row in (~finite_rows(found.claims.flatten(1))).nonzero()[:, 0].tolist():
        verdicts[row] = Verdict.rejection("its claim is not finite")
    for row in _not_finite(found.weights) if found.weights else ():
        verdicts[row] = Verdict.rejection("its upload is not finite", screening.byzantine)
    return verdicts


def leave_out_unchanged(screening: Screening) -> Verdicts:
    """An unchanged model is no standard for the others, and gives the reasoner nothing to read."""
    rows, moved = screening.open, (screening.found.lengths > 0).tolist()
    if not any(moved[row] for row in rows):
        return dict.fromkeys(rows, ADMITTED)
    return {row: Verdict.left_out(_UNCHANGED[screening.found.step]) for row in rows if not moved[row]}


def admit_trusted(screening: Screening) -> Verdicts:
    return {row: ADMITTED for row in screening.read if row in screening.trusted}


def reject_far(screening: Screening) -> Verdicts:
    """The hard bound on length."""
    found, rows = screening.found, screening.read
    if len(rows) < FEWEST:
        return {}
    # A majority of suspects is no standard: beside it, an honest update may be the one that is far.
    cleared = [row for row in rows if screening.verdicts[row].admitted]
    cohort = cleared if 0 < 2 * len(cleared) <= len(rows) else rows
    screening.far = far_steps(found.lengths, cohort, found.step)
    if found.weights:
        screening.far |= far_buffers(found.weights.buffers, cohort)
    return {
        row: Verdict(False, screening.byzantine, 1.0, "it is beyond the hard bound", (screening.far[row],))
        for row in cleared
        if row in screening.far and row not in screening.trusted
    }


def admit_in_doubt(screening: Screening) -> Verdicts:
    """Suspects are admitted where nothing says whose labels are right. `StepCheck` has the last word."""
    few = len(screening.read) < FEWEST
    doubted = []
    if (few and not screening.anchored) or (screening.split and screening.admits_both_camps):
        doubted.append(screening.poisoner)
    if len(screening.read) == 1:
        doubted.append(screening.byzantine)
    return {
        row: Verdict(True, Intention.BENIGN, screening.verdicts[row].score, _UNCONFIRMED if few else _IN_A_CAMP)
        for row in screening.read
        if screening.verdicts[row].intention in doubted
        and row not in screening.far
        and not screening.found.has_false_claim(row)  # which a reasoner with two classes does not tell from the rest
    }


def leave_out_copies(screening: Screening) -> Verdicts:
    """A copy may be the one that was copied, so it is blamed only with the original, or for a fault of its own."""
    verdicts = Verdicts()
    for original, copies in screening.copies.items():
        kept = screening.verdicts[original]
        sent = "upload" if screening.found.weights else "belief"
        reason = f"its {sent} is a duplicate of that of client {screening.found.names[original]}"
        for row in copies:
            if fault := screening.odd_copies.get(row):
                verdicts[row] = Verdict.rejection(f"{reason}, and {fault}", screening.byzantine)
            else:
                verdicts[row] = Verdict(False, kept.intention, kept.score, reason, kept.evidence)
    return verdicts
