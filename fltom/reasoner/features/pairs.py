"""All about the pairs of classes of which a client most seems to call one, the old, by the name of the other, the new.

An honest client who alone holds a class does that too. But then no other client raises it, nor does the model.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from fltom.reasoner.features.geometry import others_max
from fltom.reasoner.features.labelling import patterns, running_fits, running_prior, surprise, unit_changes, varying
from fltom.reasoner.features.observation import Observation, shared
from fltom.reasoner.features.registry import Parts, feature


class Pairs(NamedTuple):
    """
    Attributes:
        of_pairs: Each is `(clients, new, old)`.
        of_classes: Each is `(clients, classes)`.
    """

    of_pairs: Parts
    of_classes: Parts

    def at_most(self, suspicion: Tensor) -> Parts:
        """Everything at the pair for which this is highest."""
        count, classes, _ = suspicion.shape
        worst = (suspicion - 1e3 * torch.eye(classes)).flatten(1).argmax(1)
        rows, new, old = torch.arange(count), worst // classes, worst % classes
        of_pairs, of_classes = (torch.stack(list(parts.values())) for parts in self)
        names = [*self.of_pairs, *(f"{side}_{name}" for side in ("new", "old") for name in self.of_classes)]
        values = [*of_pairs[:, rows, new, old], *of_classes[:, rows, new], *of_classes[:, rows, old]]
        return dict(zip(names, values, strict=True))


def _over(moves: Tensor) -> Tensor:
    """From each class's value on each class's probes: how far the first is above the second there."""
    return moves - moves.diagonal(dim1=-2, dim2=-1)[..., None, :]


def _peculiar(values: Tensor) -> Tensor:
    """Beside the cohort's median and spread for each pair: some pairs are close for everyone."""
    apart = values - values.median(0).values
    spread = apart.abs().median(0).values
    return apart / (2 * (spread + spread.mean()) + 0.05)


@shared
def pairs(seen: Observation) -> Pairs:
    means, scale, probabilities = seen.means, seen.logits.numel() ** 0.5, seen.logits.softmax(0)
    logits = varying(seen.logits) * scale
    members = F.normalize((3 * logits).softmax(0), p=1, dim=1).T  # the probes that the model takes for each class
    prior, fits = running_prior(seen), running_fits(seen)
    model, peers = 3 * fits["model"], 3 * fits["peers"]

    def running(name: str, values: Tensor) -> Tensor:
        return means.add(name, values, about_classes=True)

    now = _over(unit_changes(seen) @ members * scale)
    over, answers = running("over", now), running("answers", 3 * patterns(seen).answers)
    taken = running("taken", ((seen.logits + seen.changes).softmax(1) - probabilities) @ members)
    unexpected = running("unexpected", (surprise(seen) @ now.flatten(1)).view_as(now))
    peculiar = _peculiar(over) + _peculiar(_over(answers)) + _peculiar(_over(model))
    of_pairs = {
        "now": now,
        "over": over,
        "reverse": over.mT,
        "peculiar": peculiar,
        "others_peculiar": others_max(peculiar),
        "reverse_peculiar": peculiar.mT,
        "unexpected": unexpected,
        "peculiar_unexpected": _peculiar(unexpected),
        "answers": answers,
        "model": model,
        "peers": peers,
        "taken": (20 * taken).asinh(),
        "peculiar_taken": _peculiar(taken),
        "gap": (_over(logits @ members) / 2).expand_as(over),
    }
    of_classes = {
        "model": model.diagonal(dim1=1, dim2=2),
        "peers": peers.diagonal(dim1=1, dim2=2),
        "prior": 3 * prior,
        "others_prior": 3 * others_max(prior),
        "frequency": (len(probabilities) * probabilities.mean(1) + 0.01).log().expand_as(prior),
    }
    return Pairs(of_pairs, of_classes)


def probability_taken(seen: Observation) -> Tensor:
    """`(clients, new, old)`: the running mean of the probability that a client moves to `new`, on probes of `old`."""
    return pairs(seen).of_pairs["taken"].sinh() / 20


def renaming(seen: Observation) -> Tensor:
    """`(clients, new, old)`: a client raises `new`, and does so more where `old` is seen than where `new` is."""
    both = pairs(seen).of_pairs["model"] + pairs(seen).of_pairs["peers"]
    return running_prior(seen).relu()[..., None] * (both - both.diagonal(dim1=1, dim2=2)[..., None] + 3)


@feature("pairs", of=pairs)
def most_peculiar(found: Pairs) -> Parts:
    """The pair in which a client differs most from the cohort."""
    return found.at_most(found.of_pairs["peculiar"])


@feature("pairs")
def most_renamed(seen: Observation) -> Parts:
    """The pair for which `renaming` is highest."""
    return pairs(seen).at_most(renaming(seen))


@feature("pairs", of=pairs)
def least_expected(found: Pairs) -> Parts:
    """The pair in which it differs most from clients with like classes, and takes most probability."""
    return found.at_most(found.of_pairs["peculiar_unexpected"] + found.of_pairs["peculiar_taken"])
