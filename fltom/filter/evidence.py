"""The evidence against a flagged client: measurements that a site can check, in the order of what they added.

Each kind of evidence stands for some of the reasoner's inputs. Its weight is how far those alone raise the log odds of
an attack, when the inputs of all other kinds are the cohort's.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import lru_cache, reduce

import torch
from torch import Tensor

from fltom.core.intention import Evidence, Verdict
from fltom.filter.features import Features
from fltom.filter.reading import CohortInputs, Reading
from fltom.filter.wording import worded
from fltom.reasoner.features.geometry import to_others, unit
from fltom.reasoner.features.pairs import probability_taken, renaming
from fltom.reasoner.network import Reasoner, attack_odds

NAMED = 3  # pieces of evidence in a verdict, at most
_EITHER_WAY = ("length", "direction", "outputs", "shift")  # the others count only if they are above the cohort's

_OUTPUTS = ["outputs.*", "shares.favoured.*", "shares.agreement.*", "shares.offset.*"]
FEATURES_OF = {  # the patterns of the features' names, by kind of evidence
    # How far a model's answers move follows from how long its update is, so `length` shares those features.
    "length": [*_OUTPUTS, "updates.length", "updates.from_middle", "pairs.*taken", "*_trail.growth.*"],
    "direction": [
        "updates.towards_model",
        "updates.agreement.*",
        "updates.sparsity.*",
        "outputs.agreement.*",
        "*_trail.conduct.*",
        "*_trail.along_step.*",
        "*_trail.steadiness.last",
        "*_trail.steadiness.lead",
        "*_trail.steadiness.*agreement",
    ],
    "likeness": ["*.likeness.*", "outputs.centrality.*", "*_trail.steadiness.length", "*_trail.steadiness.nearest"],
    "labels": ["labelling.*", "camps.*", "pairs.*", "labels.*", "trusted.*.*", "updates.to_trusted.*"],
    "outputs": _OUTPUTS,
    "shift": [*_OUTPUTS, "pairs.*"],
    "buffers": ["updates.buffers.*"],
    "trigger": ["triggers.*energy_*"],
    "sharing": ["triggers.*sharing_*", "shares.company.*", "shares.drift.*"],
    "claim": ["claims.*"],
}


@lru_cache(256)
def _columns_of(kind: str, names: tuple[str, ...]) -> tuple[bool, ...]:
    return tuple(any(fnmatchcase(name, pattern) for pattern in FEATURES_OF[kind]) for name in names)


def _mask(kind: str, cohort: CohortInputs) -> Tensor:
    return torch.tensor(_columns_of(kind, cohort.features.names))


def _with_values(cohort: CohortInputs, values: Tensor) -> CohortInputs:
    return cohort._replace(features=cohort.features._replace(values=values))


def without(cohort: CohortInputs, kinds: Collection[str], rows: Tensor, standard: Tensor) -> CohortInputs:
    """The round as it would be if the marked `rows` had these kinds of evidence as the clients marked `standard` do."""
    beliefs, claims, values = cohort.beliefs, cohort.claims, cohort.features.values
    columns = reduce(torch.logical_or, (_mask(kind, cohort) for kind in kinds), torch.tensor(False))
    values = torch.where(rows[:, None] & columns, values[standard].nanmedian(0).values, values)
    if "length" in kinds:
        sizes = beliefs.flatten(1).norm(dim=1) + 1e-20
        factors = torch.where(rows, sizes[standard].median() / sizes, 1)[:, None, None]
        beliefs, claims = beliefs * factors, claims * factors
    if "claim" in kinds:
        claims = torch.where(rows[:, None, None], beliefs, claims)
    return _with_values(cohort._replace(beliefs=beliefs, claims=claims), values)


def _in_any_layer(cohort: CohortInputs, part: str) -> Tensor:
    names = [f"triggers.{layer}_layer.running_{part}" for layer in ("first", "second", "late")]
    return cohort.features.pick(names).double().nan_to_num(-30).amax(1)


def _measurements(reading: Reading, standard: Tensor) -> dict[str, Tensor]:
    """By kind, a value for each client. `labels` has a matrix: to each class, from each."""
    seen, updates = reading.seen, reading.seen.updates
    beliefs, claims = seen.beliefs.flatten(1).double(), seen.claims.flatten(1).double()
    lengths = updates.lengths if updates else beliefs.norm(dim=1)
    directions = unit(updates.shared.double() if updates else beliefs)
    found = {
        "length": lengths / lengths[standard].median(),
        "direction": to_others(directions),
        "likeness": (directions @ directions.T).fill_diagonal_(-1).amax(1),
    }
    if updates:
        found["buffers"] = (updates.buffers / updates.buffers[standard].median(0).values).nan_to_num(1).amax(1)
        found["claim"] = ((claims - beliefs).norm(dim=1) / beliefs.norm(dim=1)).nan_to_num(0, 1e12).round(decimals=1)
    if any(_columns_of("trigger", reading.cohort.features.names)):
        found["trigger"] = (_in_any_layer(reading.cohort, "energy_excess") / 2 + 1).exp()
        found["sharing"] = 2 * _in_any_layer(reading.cohort, "sharing_inputs")
    if seen.form.has_probabilities:
        changed = (seen.logits + seen.changes).max(1).indices != seen.logits.argmax(0)
        return found | {"outputs": changed.double().mean(1), "labels": probability_taken(seen).double()}
    shifts = (seen.prior[:, 1::2] - seen.prior[:, ::2]).double()
    return found | {"shift": shifts[:, (shifts - shifts[standard].median(0).values).abs().amax(0).argmax()]}


def _unusual(kind: str, values: Tensor, standard: Tensor) -> Tensor:
    """Each client's distance from the cohort's median, in the distance that three quarters of the cohort keep."""
    values = values.clamp_min(1e-300).log() if kind in ("length", "buffers", "trigger") else values
    apart = values - values[standard].median(0).values
    usual = apart[standard].abs().quantile(0.75, 0)
    return (apart.abs() if kind in _EITHER_WAY else apart) / (usual + usual.mean() + 1e-9) * 2


def _weights(reasoner: Reasoner, reading: Reading, kinds: list[str], flagged: Tensor, standard: Tensor) -> Tensor:
    """`(kinds, clients)`: how far each kind raises the log odds.

    Each kind is measured alone against a neutral baseline. Leaving one out would score redundant kinds as zero. All
    flagged clients are varied at once, so that it takes one pass for each kind.
    """
    whole = reading.cohort
    bare = without(whole, kinds, flagged, standard)

    def alone(kind: str) -> CohortInputs:
        beliefs = whole.beliefs if kind == "length" else bare.beliefs
        varied = bare._replace(beliefs=beliefs, claims=whole.claims if kind == "claim" else beliefs)
        return _with_values(varied, whole.features.values.where(_mask(kind, whole), bare.features.values))

    odds = attack_odds(whole.read(reasoner, [bare, *map(alone, kinds)])[1]).view(1 + len(kinds), -1)
    return odds[1:] - odds[0]


def _ranked(
    reasoner: Reasoner, reading: Reading, flagged: Tensor, found: Features, names: Sequence[str]
) -> Iterator[tuple[int, list[Evidence]]]:
    """The row of each flagged client, and what counted against it: by its weight, times how unusual it is."""
    standard = flagged if flagged.all() else ~flagged
    measured = _measurements(reading, standard)
    classes = (found.probes.classes - found.probes.kind.first_class).tolist()
    usual = {kind: values[standard].median(0).values for kind, values in measured.items()}
    unusual = {kind: _unusual(kind, values, standard) for kind, values in measured.items()}
    kinds = [kind for kind, own in unusual.items() if (own[flagged] > 0).any()]
    weights = _weights(reasoner, reading, kinds, flagged, standard)
    if "labels" in kinds:  # of the pairs of classes that a client moves, the one that it most seems to confuse
        confusion = renaming(reading.seen) * (measured["labels"] - usual["labels"]).relu()
        pairs = (confusion - 1e3 * torch.eye(len(classes))).flatten(1).argmax(1).tolist()
    for at in flagged.nonzero()[:, 0].tolist():
        pieces = []
        for kind, weight in zip(kinds, weights[:, at].tolist(), strict=True):
            pair = divmod(pairs[at], len(classes)) if kind == "labels" else ()
            own, theirs, odd = (float(values[pair]) for values in (measured[kind][at], usual[kind], unusual[kind][at]))
            # A longer update moves the answers further, whatever it learned.
            odd /= max(1, float(measured["length"][at])) if kind in ("labels", "outputs") else 1
            if weight > 0 and odd > 0:
                piece = worded(kind, own, theirs, [classes[place] for place in reversed(pair)], names, found.step)
                pieces.append((weight * odd, piece._replace(weight=weight)))
        yield reading.rows[at], [piece for _, piece in sorted(pieces, key=lambda pair: -pair[0])]


@torch.inference_mode()
def with_evidence(
    reasoner: Reasoner, reading: Reading, verdicts: Mapping[int, Verdict], found: Features, names: Sequence[str]
) -> dict[int, Verdict]:
    """The verdicts on a group's flagged clients, by row, with their evidence. A rule's own stays first."""
    flagged, changed = torch.tensor([verdicts[row].flagged for row in reading.rows]), {}
    for row, pieces in _ranked(reasoner, reading, flagged, found, names) if flagged.any() else ():
        verdict = verdicts[row]
        named = [piece.kind for piece in verdict.evidence]
        evidence = (*verdict.evidence, *(piece for piece in pieces if piece.kind not in named))[:NAMED]
        reason = ": ".join(filter(None, [verdict.reason, "; ".join(piece.text for piece in evidence)]))
        changed[row] = replace(verdict, reason=reason, evidence=evidence)
    return changed
