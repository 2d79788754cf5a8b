"""The evidence against a flagged client: measurements that a site can check, in the order of what they added.

Each kind of evidence stands for some of the reasoner's inputs. Its weight is how far those alone raise the log odds of
an attack, when the inputs of all other kinds are the cohort's.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import reduce

import torch
from torch import Tensor

from fltom.belief.responses import RoundProbes
from fltom.core.intention import Evidence, Verdict
from fltom.filter.reading import CohortInputs, Reading
from fltom.filter.wording import worded
from fltom.reasoner.features import FEATURES, place, triggers
from fltom.reasoner.features.labelling import pair_suspicions
from fltom.reasoner.features.observation import to_others, unit
from fltom.reasoner.network import Reasoner, attack_odds

NAMED = 3  # pieces of evidence in a verdict, at most
_EITHER_WAY = ("length", "direction", "outputs", "shift")  # the others count only if they are above the cohort's


def _features(*wholes: str, **parts: Sequence[int]) -> Tensor:
    """A mask of these groups of features, and of these positions in others."""
    mask = torch.zeros(FEATURES, dtype=torch.bool)
    for group in wholes:
        mask[place(group)] = True
    for group, positions in parts.items():
        mask[place(group)][list(positions)] = True
    return mask


def _of_layers(positions: range) -> list[int]:
    """Where these features of a layer, and their running means, are in the group `triggers`."""
    starts = range(0, triggers.LAYERS * triggers.EACH, triggers.EACH)
    return [start + mean + it for start in starts for mean in (0, triggers.OWN) for it in positions]


FEATURES_OF = {
    # How far a model's answers move follows from how long its update is, so `length` shares those features.
    "length": _features("outputs", weights=[0], distances=[1], pairs=[8, 9, 29, 30], trail=[11, 12]),
    "direction": _features(weights=[1, 2, 3, 6], distances=[2], trail=[*range(10), 13, 15, 16, 18]),
    "likeness": _features(weights=[4, 5], distances=[0], outputs=[9, 10], trail=[14, 17]),
    "labels": _features("labelling", "camps", "pairs", "labels", trusted=range(1, 11)),
    "outputs": _features("outputs"),
    "shift": _features("outputs", "pairs"),
    "buffers": _features(distances=[3, 4]),
    "trigger": _features(triggers=_of_layers(range(triggers.SHARING - 2))),
    "sharing": _features(triggers=[*_of_layers(range(triggers.SHARING - 2, triggers.OWN)), *range(-10, 0)]),
    "claim": _features(),
}


def without(cohort: CohortInputs, kind: str, rows: Tensor, standard: Tensor) -> CohortInputs:
    """The round as it would be if the marked `rows` had this kind of evidence as the clients marked `standard` do."""
    verified, claims, _, features, _ = cohort
    features = torch.where(rows[:, None] & FEATURES_OF[kind], features[standard].nanmedian(0).values, features)
    sizes, changed = verified.flatten(1).norm(dim=1)[:, None, None] + 1e-20, rows[:, None, None]
    if kind == "length":
        factors = torch.where(changed, sizes[standard].median() / sizes, 1)
        verified, claims = verified * factors, claims * factors
    elif kind == "claim":
        claims = torch.where(changed, verified, claims)
    return cohort._replace(verified=verified, claims=claims, features=features)


def _measurements(reading: Reading, standard: Tensor) -> dict[str, Tensor]:
    """By kind, a value for each client. `labels` has a matrix: to each class, from each."""
    seen, (verified, claims) = reading.seen, (it.flatten(1).double() for it in reading.cohort[:2])
    directions = unit(seen.shared.double())
    found = {
        "length": seen.lengths / seen.lengths[standard].median(),
        "direction": to_others(directions),
        "likeness": (directions @ directions.T).fill_diagonal_(-1).amax(1),
        "buffers": (seen.buffers / seen.buffers[standard].median(0).values).nan_to_num(1).amax(1),
        "claim": ((claims - verified).norm(dim=1) / verified.norm(dim=1)).nan_to_num(0, 1e12).round(decimals=1),
    }
    if not (layers := reading.cohort.features[:, place("triggers")].double()).isnan().all():
        found["trigger"] = (triggers.strongest(layers, triggers.EXCESS) / 2 + 1).exp()
        found["sharing"] = 2 * triggers.strongest(layers, triggers.SHARING)
    if seen.has_probabilities:
        changed = (seen.logits + seen.changes).max(1).indices != seen.logits.argmax(0)
        return found | {"outputs": changed.double().mean(1), "labels": reading.means["taken"].double()}
    shifts = (seen.changes[:, 1::2] - seen.changes[:, ::2]).mean(2).double()
    return found | {"shift": shifts[:, (shifts - shifts[standard].median(0).values).abs().amax(0).argmax()]}


def _unusual(kind: str, values: Tensor, standard: Tensor) -> Tensor:
    """Each client's distance from the cohort's median, in the distance that three quarters of the cohort keep."""
    values = values.clamp_min(1e-300).log() if kind in ("length", "buffers", "trigger") else values
    apart = values - values[standard].median(0).values
    usual = apart[standard].abs().quantile(0.75, 0)
    return (apart.abs() if kind in _EITHER_WAY else apart) / (usual + usual.mean() + 1e-9) * 2


def _weights(reasoner: Reasoner, reading: Reading, kinds: list[str], flagged: Tensor, standard: Tensor) -> Tensor:
    """`(kinds, clients)`. A kind is added to none, since taken from all it would show nothing where two say the same.

    All flagged clients are varied at once, so that it takes one pass for each kind.
    """
    whole = reading.cohort
    bare = reduce(lambda cohort, kind: without(cohort, kind, flagged, standard), kinds, whole)

    def alone(kind: str) -> CohortInputs:
        verified = whole.verified if kind == "length" else bare.verified
        features = whole.features.where(FEATURES_OF[kind], bare.features)
        return bare._replace(verified=verified, claims=whole.claims if kind == "claim" else verified, features=features)

    odds = attack_odds(whole.read(reasoner, [bare, *map(alone, kinds)])[1]).view(1 + len(kinds), -1)
    return odds[1:] - odds[0]


def _ranked(
    reasoner: Reasoner, reading: Reading, flagged: Tensor, probes: RoundProbes, names: Sequence[str]
) -> Iterator[tuple[int, list[Evidence]]]:
    """The row of each flagged client, and what counted against it: by its weight, times how unusual it is."""
    standard = flagged if flagged.all() else ~flagged
    measured, classes = _measurements(reading, standard), (probes.classes - probes.kind.first_class).tolist()
    usual = {kind: values[standard].median(0).values for kind, values in measured.items()}
    unusual = {kind: _unusual(kind, values, standard) for kind, values in measured.items()}
    kinds = [kind for kind, own in unusual.items() if (own[flagged] > 0).any()]
    weights = _weights(reasoner, reading, kinds, flagged, standard)
    if "labels" in kinds:  # of the pairs of classes that a client moves, the one that it most seems to confuse
        confusion = pair_suspicions(reading.means)[1] * (measured["labels"] - usual["labels"]).relu()
        pairs = (confusion - 1e3 * torch.eye(len(classes))).flatten(1).argmax(1).tolist()
    for at in flagged.nonzero()[:, 0].tolist():
        pieces = []
        for kind, weight in zip(kinds, weights[:, at].tolist(), strict=True):
            pair = divmod(pairs[at], len(classes)) if kind == "labels" else ()
            own, theirs, odd = (float(it[pair]) for it in (measured[kind][at], usual[kind], unusual[kind][at]))
            # A longer update moves the answers further, whatever it learned.
            odd /= max(1, float(measured["length"][at])) if kind in ("labels", "outputs") else 1
            if weight > 0 and odd > 0:
                piece = worded(kind, own, theirs, [classes[it] for it in reversed(pair)], names)
                pieces.append((weight * odd, piece._replace(weight=weight)))
        yield reading.rows[at], [piece for _, piece in sorted(pieces, key=lambda it: -it[0])]


def with_evidence(
    reasoner: Reasoner, reading: Reading, verdicts: Mapping[int, Verdict], probes: RoundProbes, names: Sequence[str]
) -> dict[int, Verdict]:
    """The verdicts on a group's flagged clients, by row, with their evidence. A rule's own stays first."""
    flagged, changed = torch.tensor([verdicts[row].flagged for row in reading.rows]), {}
    for row, pieces in _ranked(reasoner, reading, flagged, probes, names) if flagged.any() else ():
        verdict = verdicts[row]
        named = [it.kind for it in verdict.evidence]
        evidence = (*verdict.evidence, *(it for it in pieces if it.kind not in named))[:NAMED]
        reason = ": ".join(filter(None, [verdict.reason, "; ".join(it.text for it in evidence)]))
        changed[row] = replace(verdict, reason=reason, evidence=evidence)
    return changed
