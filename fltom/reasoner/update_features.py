"""What the server knows beyond a belief, because it holds the weights: a few scale-free features of each upload.

Any change to their meaning raises the format versions of the corpus and of the reasoner's weights.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from fltom.core.rules.geometry import dots, norms

UPDATE_FEATURES = 18
SAMPLE = 2048  # coordinates, for the features that compare clients
RIDGES = (0.02, 0.003)  # of the cohort's total variance over the probes


def _unit(values: Tensor) -> Tensor:
    return F.normalize(values, dim=-1, eps=1e-20)


def _weight_features(updates: Tensor, lengths: Tensor, parameters: Tensor, rows: Sequence[int]) -> list[Tensor]:
    size = norms(parameters[None]).clamp_min(1e-12)
    towards_model = (dots(updates, parameters) / (lengths * size))[rows].nan_to_num(0, 0, 0)
    sample = _unit(updates[:, :: max(1, updates.shape[1] // SAMPLE)][rows].double()).float()
    centred = sample - sample.mean(0)
    spread = centred.square().mean(0).sqrt()
    standard = centred / (spread + 0.1 * spread.mean() + 1e-12)
    directions, signs, sizes = _unit(standard), sample.sign(), sample.abs()
    large = sizes > sizes.mean(1, keepdim=True)
    with_majority = (signs * (signs.sum(0) - signs).sign() * large).sum(1) / large.sum(1).clamp_min(1)
    return [
        (lengths[rows] / size).nan_to_num(1e12).clamp(1e-12, 1e12).log(),
        (50 * towards_model).asinh() / 2,
        2 * (sample * _unit(sample.sum(0) - sample)).sum(1),
        2 * with_majority,
        2 * (directions @ directions.T).fill_diagonal_(0).amax(1),
        (standard.square().mean(1) + 0.01).log(),
        (sizes.sum(1) / sample.shape[1] ** 0.5 + 0.01).log(),
    ]


def _match(changes: Tensor, templates: Tensor, favoured: Tensor) -> list[Tensor]:
    """How well each class's change fits that class's template, and by how much better than any other's."""
    fits = _unit(changes) @ _unit(templates).mT
    own = fits.diagonal(dim1=1, dim2=2)
    margin = own - (fits - 3 * torch.eye(fits.shape[-1], device=fits.device)).amax(-1)
    return [2 * (favoured * own).sum(-1), 2 * (favoured * margin).sum(-1), 2 * margin.mean(-1)]


def _labelling_features(changes: Tensor, logits: Tensor) -> list[Tensor]:
    """Does a client raise a class on the probes where the broadcast model, or its peers, see that class?

    Most of a change is a few patterns that all clients share. Whitening by the cohort's covariance takes them out.
    """
    prior = changes.mean(1, keepdim=True)
    particular = _unit((changes - prior).mT.flatten(1)).unflatten(1, (-1, changes.shape[1]))
    templates = _unit((logits - logits.mean(0)).T.flatten()).view_as(particular[0])
    raised = _unit(prior[:, 0]).relu()
    favoured = F.normalize(raised, p=1, dim=-1)
    patterns = torch.cat([particular, templates[None]]).flatten(0, 1)
    covariance, identity = patterns.T @ patterns, torch.eye(changes.shape[1], device=changes.device)
    features = _match(particular, templates, favoured)
    for ridge in RIDGES:
        root = torch.linalg.cholesky(covariance + ridge * (len(changes) + 1) * identity)
        white = torch.linalg.solve_triangular(root, patterns.T, upper=False).T.reshape(-1, *templates.shape)
        votes = white[:-1] * raised[..., None]
        features += [*_match(white[:-1], white[-1], favoured), _match(white[:-1], votes.sum(0) - votes, favoured)[1]]
    return features


def update_features(
    updates: Tensor, lengths: Tensor, parameters: Tensor, changes: Tensor, logits: Tensor, rows: Sequence[int]
) -> Tensor:
    """`(rows, UPDATE_FEATURES)` on the CPU, for the cohort of these rows. The first is the log of the relative length.

    Args:
        updates: `(clients, parameters)`, and `lengths` their norms.
        parameters: The broadcast model's.
        changes: `Responses.changes`.
        logits: `Probe.broadcast_logits`.
    """
    rows = list(rows)
    features = _weight_features(updates, lengths, parameters, rows) + _labelling_features(changes[rows], logits)
    return torch.stack([feature.float().cpu() for feature in features], 1)
