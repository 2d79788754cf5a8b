"""Three small federations that try the filter's aggregation, each drawn from a seed."""

import copy
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from safetensors.torch import load_file
from torch import Tensor, nn

DATA = Path("data")


@dataclass
class Site:
    """It trains for one epoch, and sends its update times `scale`."""

    inputs: Tensor
    labels: Tensor
    optimizer: Callable[[Iterable[Tensor]], torch.optim.Optimizer]
    batch_size: int = 32
    scale: float = 1

    @property
    def steps(self) -> int:
        return -(-len(self.labels) // self.batch_size)

    def upload(self, broadcast: nn.Module, seed: int) -> dict[str, Tensor]:
        model = copy.deepcopy(broadcast).train()
        optimizer = self.optimizer(model.parameters())
        order = torch.randperm(len(self.labels), generator=torch.Generator().manual_seed(seed))
        for rows in order.split(self.batch_size):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(self.inputs[rows]), self.labels[rows]).backward()
            optimizer.step()
        trained = model.state_dict()
        if self.scale == 1:
            return trained
        return {name: start.lerp(trained[name], self.scale) for name, start in broadcast.state_dict().items()}


@dataclass
class Federation:
    model: nn.Module
    sites: dict[str, Site]
    proxy: Tensor
    test: tuple[Tensor, Tensor]
    rounds: int


def _mnist() -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The training images and labels in a random order, and the test images and labels; at 14 x 14."""
    with np.load(DATA / "field/mnist.npz") as arrays:
        images, labels = torch.tensor(arrays["x_train"]).flatten(1), torch.tensor(arrays["y_train"])
        order = torch.randperm(len(labels))
        return images[order], labels[order], torch.tensor(arrays["x_test"]).flatten(1), torch.tensor(arrays["y_test"])


def optimizers(seed: int) -> Federation:
    """Twelve honest sites. Four train with Adam, and send far longer updates than the eight with SGD."""
    torch.manual_seed(seed)
    images, labels, *test = _mnist()
    adam, sgd = partial(torch.optim.Adam, lr=0.01), partial(torch.optim.SGD, lr=0.05, momentum=0.9)
    shards = zip(images[:3840].chunk(12), labels[:3840].chunk(12), strict=True)
    sites = {f"site-{number}": Site(*shard, adam if number < 4 else sgd) for number, shard in enumerate(shards)}
    model = nn.Sequential(nn.Linear(196, 64), nn.ReLU(), nn.Linear(64, 10))
    return Federation(model, sites, images[-256:], tuple(test), rounds=15)


def scanners(seed: int) -> Federation:
    """Six honest sites tune a head with BatchNorm on a frozen body. Each has a scanner and a size of its own."""
    torch.manual_seed(seed)
    images, labels, test_images, test_labels = _mnist()
    body = nn.Sequential(nn.Linear(196, 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU()).requires_grad_(False)
    body.load_state_dict(load_file(DATA / "field/base.safetensors"), strict=False)
    sizes = [128, 192, 256, 384, 512, 768]
    gains, offsets = (0.4 * torch.randn(6)).exp(), 0.1 * torch.randn(6, 1) + 0.03 * torch.randn(6, 196)
    owners = torch.arange(6).repeat_interleave(torch.tensor(sizes))

    def scanned(originals: Tensor) -> tuple[Tensor, Tensor]:
        """Each image by the scanner of a site, which is drawn by the sites' sizes; and that site."""
        site = owners[torch.randint(len(owners), (len(originals),))]
        return originals * gains[site, None] + offsets[site], site

    seen, site_of = scanned(images)
    sgd = partial(torch.optim.SGD, lr=0.01)  # at a higher rate, rounding alone moves the result by half a point
    sites = {
        f"site-{number}": Site(seen[site_of == number][:size], labels[site_of == number][:size], sgd)
        for number, size in enumerate(sizes)
    }
    model = nn.Sequential(body, nn.Linear(128, 64), nn.BatchNorm1d(64), nn.ReLU(), nn.Linear(64, 10))
    return Federation(model, sites, seen[-256:], (scanned(test_images)[0], test_labels), rounds=15)


def hospitals(seed: int) -> Federation:
    """The federation of `examples/nvflare`, with the same split, start and batches."""
    files = {path.name.split(".")[1]: path for path in sorted((DATA / "heart-disease").glob("processed.*.data"))}
    table = pd.concat({name: pd.read_csv(path, header=None, na_values="?") for name, path in files.items()})
    use = np.random.default_rng(seed).choice(["train", "test", "proxy"], len(table), p=[0.62, 0.3, 0.08])
    features, train = table.iloc[:, :10], use == "train"
    standardised = (features - features[train].mean()) / features[train].std()
    inputs = torch.tensor(standardised.fillna(0).to_numpy("float32"))
    labels = torch.tensor((table[13] > 0).to_numpy("int64"))
    rows = {name: train & (table.index.get_level_values(0) == name) for name in files}
    sgd = partial(torch.optim.SGD, lr=0.02, momentum=0.9)
    sites = {name: Site(inputs[own], labels[own], sgd, batch_size=16) for name, own in rows.items()}
    torch.manual_seed(seed)
    model = nn.Sequential(nn.Linear(10, 32), nn.ReLU(), nn.Linear(32, 2))
    return Federation(model, sites, inputs[use == "proxy"], (inputs[use == "test"], labels[use == "test"]), rounds=15)
