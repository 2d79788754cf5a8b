"""What a whole update, a belief and a group's mean each tell the server of one client. It needs `data/field/mnist.npz`.

The server has samples like the clients', with labels. It plays shadow clients on them, and learns to read:

- a client's shares of the classes, by ridge regression. The figure is R² on other clients;
- whether a sample was in a client's data. A sample's score is the update's product with that sample's gradient, which
  a belief gives only as far as the probes' gradients span it. Each sample's score is standardised over the shadow
  clients. The figure is the AUC.
"""

import copy

import numpy as np
import torch
from sklearn.linear_model import RidgeCV
from sklearn.metrics import r2_score, roc_auc_score
from tables import markdown
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils import parameters_to_vector

from fltom import extract_belief
from fltom.belief.definition import with_rounding_noise

SAMPLES, BATCH, GROUP = 160, 32, 4  # a client goes through its samples once
SHADOWS, TARGETS = 600, 200
POOL = 2000  # samples from which the clients draw, and of which the server asks
RIDGES = (0.01, 1.0, 100.0)  # the server takes the best, which is higher under noise
NOISES = (0.0, 0.3, 1.0)  # of a belief's RMS


def trained(model: nn.Module, inputs: Tensor, labels: Tensor) -> nn.Module:
    model = copy.deepcopy(model)
    optimizer = torch.optim.SGD(model.parameters(), 0.02, 0.9)
    for batch, targets in zip(inputs.split(BATCH), labels.split(BATCH), strict=True):
        optimizer.zero_grad()
        F.cross_entropy(model(batch), targets).backward()
        optimizer.step()
    return model


def update_of(model: nn.Module, client: nn.Module) -> Tensor:
    return (parameters_to_vector(client.parameters()) - parameters_to_vector(model.parameters())).detach()


def descents(model: nn.Module, inputs: Tensor, labels: Tensor) -> Tensor:
    """Minus each sample's gradient."""
    losses = (F.cross_entropy(model(sample[None]), label[None]) for sample, label in zip(inputs, labels, strict=True))
    return -torch.stack([parameters_to_vector(torch.autograd.grad(loss, model.parameters())) for loss in losses])


def share_score(seen: Tensor, shares: Tensor) -> float:
    reader = RidgeCV(np.logspace(-3, 5, 9)).fit(seen[:SHADOWS], shares[:SHADOWS])
    return r2_score(shares[SHADOWS:], reader.predict(seen[SHADOWS:]))


def membership_score(products: Tensor, members: Tensor, shares: Tensor, labels: Tensor) -> float:
    """What the true shares explain is taken out, and members are held against other samples of their own classes."""
    known = F.pad(shares, (0, 1), value=1)
    residuals = products - known @ torch.linalg.lstsq(known[:SHADOWS], products[:SHADOWS], driver="gelsd").solution
    scores = residuals / residuals[:SHADOWS].square().mean(0).sqrt()
    weights = torch.where(members, 1, shares[:, labels])
    return roc_auc_score(
        members[SHADOWS:].flatten(), scores[SHADOWS:].flatten(), sample_weight=weights[SHADOWS:].flatten()
    )


def whitened(rows: Tensor) -> list[Tensor]:
    """For each ridge, a basis of these rows in which they vary alike, or what all share would drown the rest."""
    _, values, directions = torch.linalg.svd(rows, full_matrices=False)
    return [directions.T / (values.square() + ridge * values.square().mean()).sqrt() for ridge in RIDGES]


def main() -> None:
    torch.manual_seed(301)
    with np.load("data/field/mnist.npz") as data:
        inputs, labels = torch.tensor(data["x_train"]).flatten(1).float(), torch.tensor(data["y_train"]).long()
    inputs, order = inputs / inputs.max(), torch.randperm(len(labels))
    pool, proxy, earlier = order[:POOL], inputs[order[POOL : POOL + 256]], order[POOL + 256 :][:1600]
    model = nn.Sequential(nn.Linear(inputs.shape[1], 32), nn.ReLU(), nn.Linear(32, 10))
    model, inputs, labels = trained(model, inputs[earlier], labels[earlier]), inputs[pool], labels[pool]

    def belief_of(update: Tensor) -> Tensor:
        moved = copy.deepcopy(model)
        nn.utils.vector_to_parameters(parameters_to_vector(model.parameters()).detach() + update, moved.parameters())
        return extract_belief(moved, model.state_dict(), proxy, 0, additive=True).values

    tastes = torch.distributions.Dirichlet(torch.full((10,), 0.5)).sample((SHADOWS + TARGETS,))
    held = tastes[:, labels].multinomial(SAMPLES)
    members = torch.zeros(len(held), POOL, dtype=torch.bool).scatter_(1, held, True)
    shares = F.one_hot(labels[held], 10).float().mean(1)
    updates = torch.stack([update_of(model, trained(model, inputs[rows], labels[rows])) for rows in held])
    beliefs, gradients = torch.stack(list(map(belief_of, updates))), descents(model, inputs, labels)
    # Shadow clients are grouped with one another, and so are the others.
    means = torch.cat([sum(part.roll(shift, 0) for shift in range(GROUP)) / GROUP for part in updates.split(SHADOWS)])

    of_samples = torch.stack([belief_of(0.01 * gradient) for gradient in gradients]).flatten(1)
    in_weights, in_beliefs = ((rows, whitened(rows)) for rows in (gradients, of_samples))
    views = {"A whole update": (updates, in_weights), f"The mean of a group of {GROUP}": (means, in_weights)}
    for noise in NOISES:
        noisy = with_rounding_noise(beliefs, noise, torch.Generator().manual_seed(0)).flatten(1)
        views[f"A belief with noise of {noise} of its RMS" if noise else "A belief"] = (noisy, in_beliefs)
    table = []
    for title, (seen, (samples, bases)) in views.items():
        products = ((seen @ basis) @ (samples @ basis).T for basis in bases)
        membership = max(membership_score(own, members, shares, labels) for own in products)
        table.append([title, f"{share_score(seen, shares):.2f}", f"{membership:.2f}"])
    print(markdown(["The server sees", "Shares of the classes: R²", "Membership: AUC"], table))


if __name__ == "__main__":
    main()
