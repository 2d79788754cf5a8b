"""Writes the benchmark's small files into `data/field`, from MNIST in `data` and from Debian's package `fortunes`."""

from pathlib import Path

import numpy as np
import torch
from fortunes import read_topics
from models import BASE, WIDTHS
from safetensors.torch import save_file
from sklearn.feature_extraction.text import TfidfVectorizer
from torch import nn
from torch.nn import functional as F

from fltom.datamodules.partition import load_splits

FOLDER = Path(BASE).parent


def write_mnist() -> None:
    """At 14 x 14. A seventh of each file goes to pre-training, and the proxy comes out of the rest."""
    train, test, pretrain = load_splits("mnist", FOLDER.parent, "train", "test", "pretrain")
    small = {
        name: F.avg_pool2d(split.inputs, 2)[:, 0]
        for name, split in (("train", train), ("test", test), ("base", pretrain))
    }
    owners = np.repeat(np.arange(10), (1.2 * np.geomspace(40, 4000, 10)).astype(int))
    for name, count, more in (
        ("mnist", 12000, {}),
        ("mnist-few", 650, {}),
        ("mnist-sites", len(owners), {"clients_train": owners}),
    ):
        parts = {"x_train": small["train"][:count], "y_train": train.targets[:count]}
        np.savez(FOLDER / name, **parts, **more, x_test=small["test"][:3000], y_test=test.targets[:3000])
    write_base(small["base"], pretrain.targets)


def write_base(images: torch.Tensor, digits: torch.Tensor) -> None:
    """It learns the digits 0 to 4 of the pre-training split, so the others are new to it."""
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Linear(*WIDTHS[:2]), nn.ReLU(), nn.Linear(*WIDTHS[1:]), nn.ReLU(), nn.Linear(WIDTHS[-1], 5)
    )
    optimizer, known = torch.optim.Adam(model.parameters()), (digits < 5).nonzero()[:, 0]
    for rows in known[torch.randint(len(known), (500, 64))]:
        optimizer.zero_grad()
        F.cross_entropy(model(images[rows].flatten(1)), digits[rows]).backward()
        optimizer.step()
    save_file(model.state_dict(), BASE)


def write_fortunes() -> None:
    texts, topics = read_topics()
    words = TfidfVectorizer(max_features=2000, sublinear_tf=True, stop_words="english").fit_transform(texts)
    np.savez_compressed(FOLDER / "fortunes", x=words.toarray().astype(np.float32), y=topics)


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    write_mnist()
    write_fortunes()
