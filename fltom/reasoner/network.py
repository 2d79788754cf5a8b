"""The reasoner's four parts: belief model, communication, history and intention."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch_geometric.nn import TransformerConv, global_add_pool, global_mean_pool

from fltom.core.columns import Cohorts
from fltom.core.intention import CLASSES
from fltom.reasoner.inputs import EDGE_FEATURES, Inputs, ReasonerInputs

HISTORY = 10  # rounds, the current one among them
THRESHOLD = 0.5
HEADS = 4
INNER = 32


def _mlp(inputs: int, hidden: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, hidden), nn.SiLU(), nn.Linear(hidden, outputs))


class BeliefModel(nn.Module):
    """Embeds what was measured of each client."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.embed = _mlp(inputs, 2 * width, width)

    def forward(self, inputs: ReasonerInputs) -> Tensor:
        return self.embed(inputs.clients)


class Communication(nn.Module):
    """Sets each client beside its nearest neighbours, by graph attention, and beside the whole cohort."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.attend = TransformerConv(width, INNER // HEADS, HEADS, edge_dim=EDGE_FEATURES, root_weight=False)
        self.attend.lin_skip.requires_grad_(False)  # it is made even when unused, and DDP would wait for its gradient
        self.merge = _mlp(2 * width + INNER, width, width)

    def forward(self, beliefs: Tensor, inputs: ReasonerInputs) -> Tensor:
        own = self.norm(beliefs)
        neighbors = self.attend(own, inputs.edges, inputs.relations)
        cohort = global_mean_pool(own, inputs.rounds)[inputs.rounds]
        return beliefs + self.merge(torch.cat([own, neighbors, cohort], -1))


class History(nn.Module):
    """Causal self-attention over a client's last rounds."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.query = nn.Linear(width, INNER)
        self.key_value = nn.Linear(width, 2 * INNER)
        self.by_age = nn.Parameter(-torch.arange(HISTORY)[:, None] * torch.linspace(0, 0.6, HEADS))
        self.merge = _mlp(width + INNER + 1, width, width)

    def forward(self, states: Tensor, recent: Tensor) -> Tensor:
        normed, present = self.norm(states), recent >= 0
        now = normed[recent[:, 0]]
        keys, values = self.key_value(normed)[recent].unflatten(-1, (2, HEADS, -1)).unbind(2)
        affinity = (keys * self.query(now).unflatten(-1, (1, HEADS, -1))).sum(-1) / keys.shape[-1] ** 0.5
        attention = (affinity + self.by_age).masked_fill(~present[..., None], -torch.inf).softmax(1)
        recalled = (attention[..., None] * values).sum(1).flatten(1)
        return states[recent[:, 0]] + self.merge(torch.cat([now, recalled, present.sum(1, True) ** -0.5], -1))


class Comparison(nn.Module):
    """Sets each client's history beside the other clients': a lone suspect is less often an attacker."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm, self.summary = nn.LayerNorm(width), _mlp(width, width, INNER)
        self.merge = _mlp(width + INNER, width, width)

    def forward(self, histories: Tensor, rounds: Tensor) -> Tensor:
        own = self.norm(histories)
        summaries = self.summary(own)
        others = (global_add_pool(summaries, rounds)[rounds] - summaries) / (rounds.bincount()[rounds, None] - 0.5)
        return histories + self.merge(torch.cat([own, others], -1))


class Reasoner(nn.Module):
    """Tells the intention of each client in a round.

    `encode` gives each client a state from this round alone. `classify` reads the cohort's recent states.
    """

    def __init__(self, inputs: Inputs, classes: int = 5, width: int = 64) -> None:
        super().__init__()
        if classes not in CLASSES or width < 1:
            raise ValueError(f"a reasoner has 5 or 2 classes and a positive width, not {classes} and {width}")
        self.inputs, self.classes, self.width = inputs, classes, width
        self.stored_fingerprint: str | None = None  # of the weights as its file holds them, if they were migrated
        self.belief = BeliefModel(len(inputs.names), width)
        self.communication = Communication(width)
        self.history = History(width)
        self.comparison = Comparison(width)
        self.intention = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, classes))

    def prepare(self, cohorts: Sequence[Cohorts]) -> ReasonerInputs:
        """All their rounds as one graph."""
        return ReasonerInputs.join([ReasonerInputs.of(self.inputs(own)) for own in cohorts])

    def encode(self, inputs: ReasonerInputs) -> Tensor:
        return self.communication(self.belief(inputs), inputs)

    def classify(self, states: Tensor, recent: Tensor, rounds: Tensor) -> Tensor:
        """The logits of the intentions. A row of `recent` lists one client's states, newest first; -1 is none."""
        histories = self.history(states, recent)
        return self.intention(self.comparison(histories, rounds))

    def forward(self, inputs: ReasonerInputs, recent: Tensor) -> Tensor:
        return self.classify(self.encode(inputs), recent, inputs.rounds)


def attack_odds(logits: Tensor) -> Tensor:
    """The log odds of all attacks together. Their sigmoid is a client's score."""
    return logits[:, 1:].double().logsumexp(1) - logits[:, 0]


def conclude(logits: Tensor, threshold: float = THRESHOLD) -> Tensor:
    """Benign unless all attacks together have a probability above the threshold; then the likeliest attack."""
    return torch.where(attack_odds(logits).sigmoid() <= threshold, 0, 1 + logits[:, 1:].argmax(-1))
