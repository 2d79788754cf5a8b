"""Does a client raise a class on the probes where the model or its peers see that class, or where they see another?"""

import torch
from torch import Tensor
from torch.nn import functional as F

from fltom.reasoner.features.geometry import to_nearest, unexplained, unit
from fltom.reasoner.features.observation import Observation, shared
from fltom.reasoner.features.registry import Parts, feature

RIDGE, FINE_RIDGE = 0.02, 0.003  # of the cohort's total variance over the probes
KINSHIP_RIDGE = 0.3  # beside cosines of priors. A client's change follows from its classes only roughly


def fits(changes: Tensor, templates: Tensor) -> Tensor:
    """`(clients, classes, classes)`: the cosine of each class's change to each class's template."""
    return unit(changes) @ unit(templates).mT


def match(fits: Tensor, favoured: Tensor) -> Parts:
    """How well each class's change fits that class's template, and by how much better than any other's.

    `own` and `margin` are means over the classes that a client favours, and the others over all.
    """
    own = fits.diagonal(dim1=1, dim2=2)
    margin = own - (fits - 3 * torch.eye(fits.shape[-1])).amax(-1)
    return {
        "own": 2 * (favoured * own).sum(-1),
        "margin": 2 * (favoured * margin).sum(-1),
        "mean_margin": 2 * margin.mean(-1),
        "mean_own": 3 * own.mean(-1),
    }


def favoured_by(prior: Tensor) -> Tensor:
    """The classes that each client raises, with weights that add up to 1."""
    return F.normalize(prior.relu(), p=1, dim=-1)


def varying(values: Tensor) -> Tensor:
    """Without each class's mean over the probes, and with a length of 1 over all classes."""
    return unit((values - values.mean(-1, keepdim=True)).flatten(-2)).view_as(values)


def whitened(rows: Tensor, covariance: Tensor, ridge: float) -> Tensor:
    root = torch.linalg.cholesky(covariance + ridge * torch.eye(len(covariance)))
    return torch.linalg.solve_triangular(root.T, rows.flatten(0, 1), upper=True, left=False).view_as(rows)


class Patterns:
    """Where each client raises each class.

    Most of a change is a few patterns that all clients share. Whitening by the cohort's covariance takes them out.

    Attributes:
        changes: The whitened particular changes.
        model: Their fits to the broadcast model's logits.
        answers: Their fits to its probabilities.
        peers: Their fits to the changes of the other clients who raise a class.
    """

    def __init__(self, seen: Observation, ridge: float) -> None:
        rows, covariance = _rows_and_covariance(seen)
        white = whitened(rows, covariance, ridge * (len(seen.changes) + 1))
        self.prior, self.changes = unit(seen.prior), white[:-2]
        self.favoured = favoured_by(self.prior)
        self._units, self._votes = unit(self.changes), self.changes * self.prior.relu()[..., None]
        self.model, self.answers = self._units @ unit(white[-2]).T, self._units @ unit(white[-1]).T
        self.peers = self.vote(torch.ones(len(self.changes)))

    def vote(self, weights: Tensor) -> Tensor:
        """The fits to the other clients' changes, with these weights."""
        votes = self._votes * weights[:, None, None]
        return self._units @ unit(votes.sum(0) - votes).mT

    def between(self, first: Tensor, second: Tensor) -> Tensor:
        """`(1, classes, classes)`: the fits of the clients with the first weights to those with the second."""
        own, other = (unit((weights @ self._votes.flatten(1)).view_as(self._votes[0])) for weights in (first, second))
        return (own @ other.T)[None]


@shared
def _rows_and_covariance(seen: Observation) -> tuple[Tensor, Tensor]:
    """The clients' changes, the model's logits and its probabilities; and the covariance of all but the last."""
    rows = varying(torch.cat([seen.changes, seen.logits[None], seen.logits.softmax(0)[None]]))
    flat = rows[:-1].flatten(0, 1)
    return rows, flat.T @ flat


def unit_changes(seen: Observation) -> Tensor:
    """The particular changes, each of length 1."""
    return _rows_and_covariance(seen)[0][:-2]


@shared
def patterns(seen: Observation) -> Patterns:
    return Patterns(seen, RIDGE)


@shared
def running_prior(seen: Observation) -> Tensor:
    return seen.means.add("prior", unit(seen.prior), about_classes=True)


@shared
def running_fits(seen: Observation) -> Parts:
    """The running means of `Patterns.model` and `Patterns.peers`."""
    found = patterns(seen)
    return {name: seen.means.add(name, getattr(found, name), about_classes=True) for name in ("model", "peers")}


@shared
def surprise(seen: Observation) -> Tensor:
    """`(clients, clients)`: times the clients' changes, it gives what the others do not predict of each.

    An honest change is a sum over the classes that its client holds. So it is regressed on the prior, leaving it out.
    """
    prior = unit(seen.prior)
    inverse = (prior @ prior.T + 1 + KINSHIP_RIDGE * torch.eye(len(prior))).inverse()
    return inverse / inverse.diagonal()[:, None]


@feature("labelling")
def plain(seen: Observation) -> Parts:
    """The match with the broadcast model's logits, without whitening."""
    return match(fits(unit_changes(seen), _rows_and_covariance(seen)[0][-2]), patterns(seen).favoured)


@feature("labelling")
def plain_peers(seen: Observation) -> Parts | None:
    """The match with the other clients, without whitening, which in a cohort of two takes out all that both share."""
    if len(seen.changes) < 2:
        return None
    changes = unit_changes(seen)
    to_others = fits(changes, changes.sum(0) - changes)
    return seen.means.with_running("plain peers", match(to_others, patterns(seen).favoured))


def _with_model_and_peers(found: Patterns) -> Parts:
    with_peers = match(found.peers, found.favoured)
    return match(found.model, found.favoured) | {"peers_margin": with_peers["margin"], "peers_own": with_peers["own"]}


@feature("labelling")
def coarse(seen: Observation) -> Parts:
    """The match with the model and with the peers, after whitening."""
    return _with_model_and_peers(patterns(seen))


@feature("labelling")
def fine(seen: Observation) -> Parts:
    """The same after stronger whitening."""
    return _with_model_and_peers(Patterns(seen, FINE_RIDGE))


def running_match(seen: Observation, running: Tensor) -> Parts:
    """`match` for a running mean of fits, in which less noise is left."""
    return {name: 2 * values for name, values in match(running, favoured_by(running_prior(seen))).items()}


@feature("labelling")
def with_model(seen: Observation) -> Parts:
    """The running match with the broadcast model."""
    return running_match(seen, running_fits(seen)["model"])


@feature("labelling")
def with_peers(seen: Observation) -> Parts:
    """The running match with the other clients."""
    return running_match(seen, running_fits(seen)["peers"])


@feature("labelling")
def predicted(seen: Observation) -> Parts | None:
    """Whether a client's change is what the others make of the same classes, and whether others surprise as it does."""
    if len(seen.changes) < 2:
        return None
    found: Parts = {}
    for name, changes in (("plain", unit_changes(seen)), ("white", patterns(seen).changes)):
        own = unit(changes.flatten(1))
        residuals = surprise(seen) @ own
        found[name] = 4 * (own * unit(own - residuals)).sum(1)
        found[f"{name}_shared"] = 4 * to_nearest(unit(residuals))
    found["unexplained"] = 4 * unexplained(unit(patterns(seen).changes.flatten(1)))
    found["novelty"] = surprise(seen).square().sum(1).log()
    return seen.means.with_running("predicted", found)
