"""Further tensors that travel with an update, such as control variates. They follow its verdict and its bound."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fltom.core.layout import is_plain
from fltom.filter.bounds import Standing, Terms, terms
from fltom.filter.intake import name_of


class Part(NamedTuple):
    """An admitted update's part in the mean: its weight, what shortened it, and the bound that it had earned."""

    weight: float
    factor: float = 1.0
    earned: float = 1.0


def parts_of(
    clients: Sequence[Any], weights: Mapping[Any, float] | None, standings: Sequence[Standing], found: Terms | None
) -> dict[Any, Part]:
    """Without terms, as in monitor mode, each has the caller's weight and its whole length."""
    if not found:
        return {client: Part(1.0 if weights is None else weights[client]) for client in clients}
    earned = [standing.earned for standing in standings]
    return dict(zip(clients, map(Part, found.weights.tolist(), found.factors.tolist(), earned), strict=True))


def _form(sent: Any) -> frozenset[tuple[str, torch.Size]] | None:
    """Its names and shapes; None unless it is a dict of finite tensors."""
    if not isinstance(sent, Mapping) or not all(is_plain(own) and own.isfinite().all() for own in sent.values()):
        return None
    return frozenset((name, tensor.shape) for name, tensor in sent.items())


def mean_extras(extras: Mapping[Any, Any], parts: Mapping[Any, Part], clip: float | None) -> dict[str, Tensor]:
    """The weighted mean of those of the commonest form. Without `clip`, none is shortened for its own length."""
    forms = {client: _form(extras.get(client)) for client in sorted(parts, key=name_of) if parts[client].weight > 0}
    commonest = Counter(filter(None, forms.values())).most_common(1)
    if not commonest:
        return {}
    clients = [client for client, form in forms.items() if form == commonest[0][0]]
    weights, factors, earned = torch.tensor([parts[client] for client in clients], dtype=torch.float64).T
    if clip is not None:
        squares = [sum(float(own.double().square().sum()) for own in extras[client].values()) for client in clients]
        lengths, standings = weights.new_tensor(squares).sqrt(), list(map(Standing, earned.tolist()))
        factors = torch.minimum(factors, terms(lengths, weights, standings, clip).factors)
    shares = dict(zip(clients, (factors * weights / weights.sum()).tolist(), strict=True))

    def mean(name: str, like: Tensor) -> Tensor:
        scaled = (
            share * extras[client][name].detach().to(like.device, torch.float64) for client, share in shares.items()
        )
        return sum(scaled, torch.zeros_like(like, dtype=torch.float64)).to(
            torch.promote_types(like.dtype, torch.float32)
        )

    return {name: mean(name, like) for name, like in extras[clients[0]].items()}
