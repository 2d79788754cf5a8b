"""Does a client raise a class on the probes where the model, its peers or an anchor see that class, or another?"""

import torch
from torch import Tensor
from torch.nn import functional as F

from fltom.reasoner.features.observation import Observation, others_max, unit
from fltom.reasoner.features.running import Means

RIDGES = (0.02, 0.003)  # of the cohort's total variance over the probes


def _fits(changes: Tensor, templates: Tensor) -> Tensor:
    """`(clients, classes, classes)`: the cosine of each class's change to each class's template."""
    return unit(changes) @ unit(templates).mT


def _match(fits: Tensor, favoured: Tensor) -> list[Tensor]:
    """How well each class's change fits that class's template, and by how much better than any other's."""
    own = fits.diagonal(dim1=1, dim2=2)
    margin = own - (fits - 3 * torch.eye(fits.shape[-1])).amax(-1)
    return [2 * (favoured * own).sum(-1), 2 * (favoured * margin).sum(-1), 2 * margin.mean(-1)]


def _varying(values: Tensor) -> Tensor:
    """Without each class's mean over the probes, and with a length of 1 over all classes."""
    return unit((values - values.mean(-1, keepdim=True)).flatten(-2)).view_as(values)


def _whitened(patterns: Tensor, covariance: Tensor, ridge: float) -> Tensor:
    root = torch.linalg.cholesky(covariance + ridge * torch.eye(len(covariance)))
    return torch.linalg.solve_triangular(root.T, patterns.flatten(0, 1), upper=True, left=False).view_as(patterns)


def _mean_fit(fits: Tensor) -> Tensor:
    return 3 * fits.diagonal(dim1=1, dim2=2).mean(-1)


class Patterns:
    """Where each client raises each class.

    Most of a change is a few patterns that all clients share. Whitening by the cohort's covariance takes them out.

    Attributes:
        model: The whitened changes' fits to the broadcast model's logits.
        answers: Their fits to its probabilities.
        peers: Their fits to the changes of the other clients who raise a class.
    """

    def __init__(self, changes: Tensor, logits: Tensor) -> None:
        self.prior = unit(changes.mean(2))
        self.favoured = F.normalize(self.prior.relu(), p=1, dim=-1)
        rows = _varying(torch.cat([changes, logits[None], logits.softmax(0)[None]]))
        self.particular, covariance = rows[:-2], rows[:-1].flatten(0, 1).T @ rows[:-1].flatten(0, 1)
        self.features = _match(_fits(self.particular, rows[-2]), self.favoured)
        found = []
        for ridge in reversed(RIDGES):  # the attributes are the first's
            white = _whitened(rows, covariance, ridge * (len(changes) + 1))
            self._white, self._votes = unit(white[:-2]), white[:-2] * self.prior.relu()[..., None]
            self.model, self.peers = self._white @ unit(white[-2]).T, self.vote(torch.ones(len(changes)))
            found.append([*_match(self.model, self.favoured), _match(self.peers, self.favoured)[1]])
        self.answers = self._white @ unit(white[-1]).T
        self.features += [it for own in reversed(found) for it in own]

    def between(self, first: Tensor, second: Tensor) -> Tensor:
        """`(1, classes, classes)`: the fits of the clients with the first weights to those with the second."""
        own, other = (unit((it @ self._votes.flatten(1)).view_as(self._votes[0])) for it in (first, second))
        return (own @ other.T)[None]

    def vote(self, weights: Tensor) -> Tensor:
        """The fits to the other clients' changes, with these weights."""
        votes = self._votes * weights[:, None, None]
        return self._white @ unit(votes.sum(0) - votes).mT


def _above_average(values: Tensor) -> Tensor:
    """From 0 to 1."""
    return (2 * (values - values.mean()) / (values.std(correction=0) + 1e-3)).sigmoid()


def _agreement(fits: Tensor, favoured: Tensor) -> Tensor:
    own, margin, _ = _match(fits, favoured)
    return own + margin + _mean_fit(fits)


def _shared_confusion(fits: Tensor, favoured: Tensor, suspicion: Tensor) -> Tensor:
    """Does a client confuse the same classes as the other suspects do?"""
    odd = ((fits - fits.median(0).values) * favoured[..., None].sqrt() * (1 - torch.eye(fits.shape[1]))).flatten(1)
    return 5 * (unit(odd) * unit(suspicion @ odd - suspicion[:, None] * odd)).sum(1)


def camp_features(patterns: Patterns, means: Means) -> list[Tensor]:
    """The running fits to the model and to all peers; to the peers who agree with most, and to those who do not.

    Where there are two camps, those are the larger and the smaller, and they raise a class on different probes.
    """
    favoured = F.normalize(means.add("prior", patterns.prior).relu(), p=1, dim=-1)
    model, peers = means.add("model", patterns.model), means.add("peers", patterns.peers)
    weights = _above_average(means.before("camp", _agreement(patterns.peers, patterns.favoured)))
    larger, smaller = weights.square(), (1 - weights).square()
    now = patterns.vote(larger)
    means.add("camp", _agreement(now, patterns.favoured))
    most, rest = means.add("larger", now), means.add("smaller", patterns.vote(smaller))
    # With no client in both, so that none agrees with itself.
    apart = patterns.between((smaller - larger).relu(), (larger - smaller).relu()).expand_as(now)
    apart = means.add("camps", apart).mean(0, keepdim=True)
    return [
        *(2 * it for fits in (model, peers, most, rest) for it in (*_match(fits, favoured), _mean_fit(fits))),
        *_match(now, patterns.favoured),
        2 * weights - 1,
        means.now("side", _agreement(most, favoured) - _agreement(rest, favoured)),
        2 * _mean_fit(apart),
        2 * _match(apart, favoured)[2],
        *(_shared_confusion(it, favoured, smaller) for it in (most, model)),
    ]


def _over(moves: Tensor) -> Tensor:
    """From each class's value on each class's probes: how far the first is above the second there."""
    return moves - moves.diagonal(dim1=-2, dim2=-1)[..., None, :]


def _peculiar(values: Tensor) -> Tensor:
    """Beside the cohort's median and spread for each pair: some pairs are close for everyone."""
    apart = values - values.median(0).values
    spread = apart.abs().median(0).values
    return apart / (2 * (spread + spread.mean()) + 0.05)


def pair_suspicions(means: Means) -> tuple[Tensor, Tensor]:
    """`(clients, classes, classes)`: two signs that a client calls the second class by the first one's name."""
    model, answers = 3 * means["model"], means["answers"]
    peculiar, both = (
        _peculiar(means["over"]) + _peculiar(_over(answers)) + _peculiar(_over(model)),
        model + 3 * means["peers"],
    )
    return peculiar, means["prior"].relu()[..., None] * (both - both.diagonal(dim1=1, dim2=2)[..., None] + 3)


def pair_features(patterns: Patterns, seen: Observation, means: Means) -> list[Tensor]:
    """All about the two pairs of classes of which a client most seems to call one by the other's name.

    An honest client who alone holds a class does that too. But then no other client raises it, nor does the model.
    """
    (count, classes), probabilities = patterns.prior.shape, seen.logits.softmax(0)
    logits = _varying(seen.logits) * seen.logits.numel() ** 0.5
    members = F.normalize((3 * logits).softmax(0), p=1, dim=1).T
    now = _over(patterns.particular @ members * seen.logits.numel() ** 0.5)
    taken = means.add("taken", ((seen.logits + seen.changes).softmax(1) - probabilities) @ members)
    over, answers = means.add("over", now), means.add("answers", 3 * patterns.answers)
    prior, model, peers = means["prior"], 3 * means["model"], 3 * means["peers"]
    peculiar, renamed = pair_suspicions(means)
    of_pairs = [now, over, peculiar, others_max(peculiar), over.mT, answers, model, peers, (20 * taken).asinh()]
    of_pairs += [_peculiar(taken), _over(logits @ members) / 2]
    of_classes = [model.diagonal(dim1=1, dim2=2), peers.diagonal(dim1=1, dim2=2), 3 * prior, 3 * others_max(prior)]
    of_classes.append((classes * probabilities.mean(1) + 0.01).log().expand_as(prior))
    pairs, singles = torch.stack([it.expand_as(over) for it in of_pairs], -1), torch.stack(of_classes, -1)
    rows, found = torch.arange(count), []
    for suspicion in (peculiar, renamed):
        worst = (suspicion - 1e3 * torch.eye(classes)).flatten(1).argmax(1)
        new, old = worst // classes, worst % classes
        found += [*pairs[rows, new, old].T, *singles[rows, new].T, *singles[rows, old].T]
    return found


def anchor_features(patterns: Patterns, seen: Observation, means: Means) -> list[Tensor]:
    """The fits to the trusted clients; and, since those lack classes, to the clients who agree with them."""
    if not seen.trusted.any():
        return []
    trusted, direct = seen.trusted.float(), patterns.vote(seen.trusted.float())
    near = means.add("trusted", _agreement(direct, patterns.favoured))
    weights = _above_average(near + means.before("trusted camp", near)).square()
    wider = means.add("trusted camp", _agreement(patterns.vote(weights.lerp(2 * trusted, trusted)), patterns.favoured))
    updates = unit(seen.shared.double()).float()
    alike = (updates * unit(trusted @ updates - trusted[:, None] * updates)).sum(1)
    beside, theirs = wider - wider[seen.trusted].mean(), means["side"][seen.trusted].mean()
    return [
        2 * trusted,
        *_match(direct, patterns.favoured),
        near,
        wider,
        beside,
        3 * alike,
        means.add("alike", 3 * alike),
        theirs,
        means["side"] * (2 * theirs).tanh(),
    ]


def label_features(seen: Observation, means: Means) -> list[Tensor]:
    """How well each change, and the broadcast model, follow the server's labels."""
    if seen.labelled is None:
        return []
    changes, logits, truth = seen.labelled
    favoured = F.normalize(changes.mean(2).relu(), p=1, dim=-1)
    both = _varying(torch.cat([changes, truth[None]]))
    white = _whitened(both, both[:-1].flatten(0, 1).T @ both[:-1].flatten(0, 1), RIDGES[0] * len(both))
    fits, errors = _fits(white[:-1], white[-1]), unit((truth - logits.softmax(0)).flatten())
    running, usual = means.add("labels", fits), F.normalize(means["prior"].relu(), p=1, dim=-1)
    right_side = _varying(_agreement(running, usual)[None])[0] @ _varying(means["side"][None])[0]
    return [
        *(2 * it for it in _match(running, usual)),
        2 * _mean_fit(running),
        2 * _match(fits, favoured)[0],
        10 * unit(white[:-1].flatten(1)) @ unit(white[-1].flatten()),
        10 * both[:-1].flatten(1) @ errors,
        5 * (_varying(logits) * both[-1]).sum(),
        2 * right_side,
        means["side"] * (3 * right_side).tanh(),
    ]
