"""How a client fits an anchor: the clients who are known to be honest, or the server's labels."""

from typing import NamedTuple

import torch
from torch import Tensor

from fltom.reasoner.features.camps import above_average, agreement, camps
from fltom.reasoner.features.geometry import unit
from fltom.reasoner.features.labelling import (
    RIDGE,
    favoured_by,
    fits,
    match,
    patterns,
    running_match,
    running_prior,
    unit_changes,
    varying,
    whitened,
)
from fltom.reasoner.features.observation import Labelled, Observation, shared
from fltom.reasoner.features.registry import Parts, feature


def _if_trusted(seen: Observation) -> Observation | None:
    return seen if seen.trusted.any() else None


@shared
def _fits_to_trusted(seen: Observation) -> Tensor:
    return patterns(seen).vote(seen.trusted.float())


@feature("trusted", of=_if_trusted)
def itself(seen: Observation) -> Tensor:
    """Whether the client is one of them."""
    return 2 * seen.trusted


@feature("trusted", of=_if_trusted)
def now(seen: Observation) -> Parts:
    """The match with the trusted clients in this round."""
    return match(_fits_to_trusted(seen), patterns(seen).favoured)


@feature("trusted", of=_if_trusted)
def plain(seen: Observation) -> Parts:
    """The match with them without whitening, as `labelling.plain_peers` has it for all the others."""
    changes = unit_changes(seen)
    to_theirs = fits(changes, changes[seen.trusted].sum(0))
    return seen.means.with_running("trusted plain", match(to_theirs, patterns(seen).favoured))


@feature("trusted", of=_if_trusted)
def running(seen: Observation) -> Parts:
    """The running agreement with them; and, since they lack classes, with the clients who agree with them."""
    found, means, trusted = patterns(seen), seen.means, seen.trusted.float()
    near = means.add("trusted", agreement(_fits_to_trusted(seen), found.favoured))
    weights = above_average(near + means.before("trusted camp", near)).square()
    wider = means.add("trusted camp", agreement(found.vote(weights.lerp(2 * trusted, trusted)), found.favoured))
    return {"near": near, "wider": wider, "beside_theirs": wider - wider[seen.trusted].mean()}


@feature("trusted", of=_if_trusted)
def camp(seen: Observation) -> Parts:
    """Which camp they are in, and whether the client is in the same."""
    side = camps(seen).side
    theirs = side[seen.trusted].mean()
    return {"theirs": theirs, "same": side * (2 * theirs).tanh()}


class _Following(NamedTuple):
    """How the clients follow the server's labels. `plain` and `white` have the labels as their last row."""

    seen: Observation
    labelled: Labelled
    plain: Tensor
    white: Tensor
    now: Tensor
    running: Tensor


@shared
def _following(seen: Observation) -> _Following | None:
    if seen.labelled is None:
        return None
    plain = varying(torch.cat([seen.labelled.changes, seen.labelled.truth[None]]))
    flat = plain[:-1].flatten(0, 1)
    white = whitened(plain, flat.T @ flat, RIDGE * len(plain))
    now = fits(white[:-1], white[-1])
    return _Following(seen, seen.labelled, plain, white, now, seen.means.add("labels", now, about_classes=True))


@feature("labels", of=_following)
def running_fit(found: _Following) -> Parts:
    """The running match with the labels."""
    return running_match(found.seen, found.running)


@feature("labels", of=_following)
def fit(found: _Following) -> Parts:
    """In this round: the match, the whitened change's cosine to the labels, and whether it mends the model's errors."""
    changes, logits, truth = found.labelled
    errors = unit((truth - logits.softmax(0)).flatten())
    return {
        "own": 2 * match(found.now, favoured_by(changes.mean(2)))["own"],
        "cosine": 10 * unit(found.white[:-1].flatten(1)) @ unit(found.white[-1].flatten()),
        "mending": 10 * found.plain[:-1].flatten(1) @ errors,
        "model": 5 * (varying(logits) * found.plain[-1]).sum(),
    }


@feature("labels", of=_following)
def right_camp(found: _Following) -> Parts:
    """Which camp follows the labels, and whether the client is in it."""
    side, following = camps(found.seen).side, agreement(found.running, favoured_by(running_prior(found.seen)))
    larger = varying(following[None])[0] @ varying(side[None])[0]
    return {"larger": 2 * larger, "same": side * (3 * larger).tanh()}
