"""What a client's updates show from round to round, and no single round can. `docs/method.md` gives the reasons."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from fltom.core.seeds import stream
from fltom.reasoner.update_features import SAMPLE

FEWEST = 5  # trusted clients who also took part in the round before
FEWEST_MOVED = 64  # of the coordinates; fewer move where most of a model is frozen and not marked so
ENOUGH = 20  # clients; fewer give a poor idea of the usual spread, so the margins widen
PLAIN = 0.2  # a cohort's response; where it is weaker, an honest client's can be negative
FRESH = torch.tensor([0.3, 0.2, 0.2])  # a round's share of the running response, support and lead
MOST = 8.0  # log odds from one sign


class Signs(NamedTuple):
    """Log odds, for each client.

    Attributes:
        opposed: It is admitted, and yet pulls against the way that the model has come.
        contrary: Its update does not respond to the model's last step as the cohort's do.
        steering: The model has come its way far more than the others'.
        credit: It is kept out, and yet responds as the cohort does.
    """

    opposed: Tensor
    contrary: Tensor
    steering: Tensor
    credit: Tensor


class _Round(NamedTuple):
    """
    Attributes:
        samples: Of each client's update.
        anchor: Of the running mean of the broadcast parameters.
        means: Each client's running response, support and lead; NaN where there is none yet.
    """

    samples: Tensor
    anchor: Tensor
    means: Tensor


@lru_cache(4)
def columns(size: int) -> Tensor:
    """Evenly spaced ones would fall on the same few inputs of each layer."""
    if size <= SAMPLE:
        return torch.arange(size)
    return torch.randint(size, (SAMPLE,), generator=stream("trail")).unique()


def _unit(values: Tensor) -> Tensor:
    return F.normalize(values, dim=-1, eps=1e-30).float()


def _measure(now: Tensor, before: Tensor, progress: Tensor, trusted: Tensor) -> Tensor:
    """Each client's response, support and lead, with all coordinates brought to one scale."""
    spread = _unit(now[trusted]).abs().median(0).values  # colluders would raise a mean just where they push
    spread = spread + 0.1 * spread.mean() + 1e-12
    changes, directions = _unit((now - before) / spread), _unit(now / spread)
    copies = (changes @ changes[trusted].T).square().sum(1).clamp_min(1)
    votes = changes * (trusted / copies)[:, None]
    responses = (changes * _unit(votes.sum(0) - votes)).sum(1)
    leads = directions @ _unit(progress / spread)
    supports = torch.linalg.solve(directions @ directions.T + torch.eye(len(now)), leads)
    return torch.stack([responses, supports, leads], 1)


def _cohort(values: Tensor, trusted: Tensor, slack: float) -> tuple[float, float]:
    """The trusted clients' median, and their spread about it."""
    usual = float(values[trusted].median())
    return usual, slack * max(1.5 * float((values[trusted] - usual).abs().median()), 0.02)


def _signs(response: Tensor, support: Tensor, lead: Tensor, trusted: Tensor) -> Tensor:
    """A row of `Signs` for each client. A client that is kept out falls behind, honest or not, which is allowed for."""
    slack = max(1, ENOUGH / len(trusted))
    usual, spread = _cohort(response, trusted, slack)
    shortfall = (min(usual, 0.7 * usual) - response) / max(spread, 0.1 * usual)
    contrary = (2 * (shortfall - 1)).clamp(0, MOST) * torch.where(trusted, 1, min(1, max(0, usual) / PLAIN))
    credit = (-shortfall).clamp(0, 2) * (usual > PLAIN) * ~trusted
    usual, spread = _cohort(support, trusted, slack)
    opposed = (3.5 * ((min(usual, 0.02) - support) / spread - 1.3)).clamp(0, MOST) * trusted
    steering = (60 * (lead - lead[trusted].median() - 0.15 * slack)).clamp(0, MOST)
    return torch.stack([opposed, contrary, steering, credit], 1)


class Trail:
    """Keeps a sample of each update of the last two rounds, so that the last can be screened again."""

    def __init__(self) -> None:
        self._rounds: dict[int, tuple[list[str], _Round]] = {}

    def follow(self, round: int, clients: list[str], samples: Tensor, weights: Tensor, trusted: Tensor) -> Signs:
        """Add a round: the updates and the broadcast parameters at `columns`. `trusted` marks those who owe nothing."""
        enough = samples.any(0).sum() >= min(FEWEST_MOVED, len(weights) / 2)
        signs, means, anchor = torch.zeros(len(clients), 4), torch.full((len(clients), 3), torch.nan), weights
        names, last = self._rounds.get(max((it for it in self._rounds if it < round), default=round - 1), ([], None))
        if last is not None and last.anchor.shape == weights.shape:
            anchor, places = last.anchor.lerp(weights, 0.1), {name: place for place, name in enumerate(names)}
            back = torch.tensor([client in places for client in clients])
            then = [places[client] for client in clients if client in places]
            if (trusted := trusted[back]).sum() >= FEWEST and enough:
                found = _measure(samples[back].double(), last.samples[then].double(), weights - last.anchor, trusted)
                earlier = last.means[then].where(~last.means[then].isnan(), found[trusted].median(0).values)
                means[back] = earlier.lerp(found, FRESH)
                signs[back] = _signs(means[back, 0], means[back, 1], means[back, 2], trusted)
        self._rounds = dict(sorted((self._rounds | {round: (clients, _Round(samples, anchor, means))}).items())[-2:])
        return Signs(*signs.double().nan_to_num(0).T)

    def state_dict(self) -> dict[str, Any]:
        state: dict[str, Any] = {"trail": [[round, clients] for round, (clients, _) in self._rounds.items()]}
        for round, (_, held) in self._rounds.items():
            state |= {f"trail {round} {name}": tensor for name, tensor in held._asdict().items()}
        return state

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """A state that holds no trail starts one."""
        self._rounds = {
            round: (list(clients), _Round(*(state[f"trail {round} {name}"].cpu() for name in _Round._fields)))
            for round, clients in state.get("trail", [])
        }
