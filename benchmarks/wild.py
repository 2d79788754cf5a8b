"""The shipped filter in a plain PyTorch loop, on data and clients that its corpus does not hold.

Usage: wild.py [SEED ...], with examples/ on the path.
"""

import copy
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from statistics import fmean, stdev

import torch
from fortunes import TOPICS, deal, read_topics
from sklearn.datasets import load_breast_cancer, load_digits
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from torch import Tensor, nn

from fltom import FLToMFilter

CLIENTS, ROUNDS = 10, 30


@dataclass(frozen=True)
class Setting:
    """`steps` and `noise` give each client's, by its number. Noise is a multiple of the length of a clipped update."""

    inputs: Tensor
    labels: Tensor
    model: Callable[[], nn.Module]
    optimizer: Callable[..., torch.optim.Optimizer]
    attackers: int = 2
    steps: Callable[[int], int] = lambda client: 5
    noise: Callable[[int], float] = lambda client: 0


def sgd(model: nn.Module) -> torch.optim.Optimizer:
    return torch.optim.SGD(model.parameters(), 0.03, 0.9)


def mlp(inputs: int, classes: int) -> Callable[[], nn.Module]:
    return lambda: nn.Sequential(nn.Linear(inputs, 64), nn.ReLU(), nn.Linear(64, classes))


def table(load: Callable[..., tuple]) -> Setting:
    x, y = map(torch.tensor, load(return_X_y=True))
    x = ((x - x.mean(0)) / x.std(0).clamp_min(1e-3 if load is load_breast_cancer else 4)).float()
    return Setting(x, y, mlp(x.shape[1], int(y.max()) + 1), sgd)


def weighted_words() -> Setting:
    texts, labels = read_topics()
    words = TfidfVectorizer(max_features=2000, sublinear_tf=True, stop_words="english").fit_transform(texts)
    inputs, adam = torch.tensor(words.toarray()).float(), lambda network: torch.optim.Adam(network.parameters(), 0.03)
    return Setting(inputs, labels, lambda: nn.Linear(2000, len(TOPICS)), adam, steps=lambda _: 10)


def embedded_words() -> Setting:
    texts, labels = read_topics()
    words = CountVectorizer(min_df=3)
    vocabulary, split = words.fit(texts).vocabulary_, words.build_analyzer()
    rows = [[1 + vocabulary[word] for word in split(text) if word in vocabulary][:48] for text in texts]

    def model() -> nn.Module:
        bag = nn.EmbeddingBag(len(vocabulary) + 1, 32, padding_idx=0)
        nn.init.normal_(bag.weight, std=0.1)
        return nn.Sequential(bag, nn.Linear(32, len(TOPICS)))

    tokens = torch.tensor([row + [0] * (48 - len(row)) for row in rows])
    return Setting(
        tokens, labels, model, lambda network: torch.optim.Adam(network.parameters(), 0.01), steps=lambda _: 10
    )


def train(setting: Setting, model: nn.Module, rows: Tensor, client: int) -> Tensor:
    """The client's update."""
    local, classes = copy.deepcopy(model), int(setting.labels.max()) + 1
    optimizer = setting.optimizer(local)
    for batch in rows[torch.randint(len(rows), (setting.steps(client), 32))]:
        optimizer.zero_grad()
        targets = (setting.labels[batch] + (client < setting.attackers)) % classes
        nn.functional.cross_entropy(local(setting.inputs[batch]), targets).backward()
        optimizer.step()
    return (
        nn.utils.parameters_to_vector(local.parameters()) - nn.utils.parameters_to_vector(model.parameters())
    ).detach()


def run(setting: Setting, seed: int) -> tuple[float, float, float]:
    """The share of attackers caught, the share of honest clients dropped, and the last accuracy."""
    torch.manual_seed(seed)
    count = len(setting.labels)
    proxy, test, rest = torch.randperm(count).tensor_split([min(256, count // 7), min(256, count // 7) + count // 6])
    model, shards = setting.model(), deal(setting.labels, rest, CLIENTS, seed)
    guard, rejected = FLToMFilter.pretrained(model, setting.inputs[proxy]), torch.zeros(CLIENTS)
    for _ in range(ROUNDS):
        updates = [train(setting, model, rows, client) for client, rows in enumerate(shards)]
        bound, uploads = torch.stack(updates).norm(dim=1).median(), {}
        for client, update in enumerate(updates):
            if noise := setting.noise(client):
                update = update * min(1, bound / update.norm())
                update += noise * bound * torch.randn_like(update) / len(update) ** 0.5
            pieces = update.split([tensor.numel() for tensor in model.state_dict().values()])
            uploads[client] = {
                n: tensor + p.view_as(tensor) for (n, tensor), p in zip(model.state_dict().items(), pieces, strict=True)
            }
        verdicts = guard.screen(model.state_dict(), uploads)
        model.load_state_dict(guard.aggregate(model.state_dict(), uploads, verdicts))
        rejected += torch.tensor([not verdict.admitted for verdict in verdicts.values()]) / ROUNDS
    accuracy = (model(setting.inputs[test]).argmax(1) == setting.labels[test]).float().mean()
    return float(rejected[: setting.attackers].mean()), float(rejected[setting.attackers :].mean()), float(accuracy)


def main(seeds: list[int]) -> None:
    digits, cancer = replace(table(load_digits), attackers=0), table(load_breast_cancer)
    weighted, embedded = weighted_words(), embedded_words()
    settings = {
        "Breast cancer table, two shift their labels": cancer,
        "Breast cancer table, no attack": replace(cancer, attackers=0),
        "Fortunes, TF-IDF, two shift their labels": weighted,
        "Fortunes, TF-IDF, no attack": replace(weighted, attackers=0),
        "Fortunes, embeddings, two shift their labels": embedded,
        "Fortunes, embeddings, no attack": replace(embedded, attackers=0),
        "Digits, no attack": digits,
        "All add noise as long as the update": replace(digits, noise=lambda _: 1),
        "All add noise 10 times as long": replace(digits, noise=lambda _: 10),
        "Three add noise as long as the update": replace(digits, noise=lambda client: client < 3),
        "Three add noise 10 times as long": replace(digits, noise=lambda client: 10 * (client < 3)),
        "Steps from 2 to 11": replace(digits, steps=lambda client: 2 + client),
        "One takes 50 steps, the rest 5": replace(digits, steps=lambda client: 5 if client else 50),
        "All add noise as long as the update, two shift their labels": replace(digits, attackers=2, noise=lambda _: 1),
    }
    print("| Setting | Attackers caught | Honest dropped | Accuracy |\n|---|---|---|---|")
    for name, setting in settings.items():
        columns = list(zip(*(run(setting, seed) for seed in seeds), strict=True))
        cells = [
            f"{100 * fmean(column):.1f} ± {100 * stdev(column):.1f}" if column[0] == column[0] else ""
            for column in columns
        ]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(list(map(int, sys.argv[1:])) or [101, 102, 103])
