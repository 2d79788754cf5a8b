"""Writes one small file of each stored format, with a release's own code. A folder that it wrote is never changed.

    mkdir ../release && git archive COMMIT | tar -x -C ../release
    PYTHONPATH=../release python tests/release/make_fixtures.py tests/release/COMMIT

`wine.npz` holds the wine data of Forina et al. (CC BY 4.0), as scikit-learn ships it.
"""

import copy
import json
import os
import re
import sys
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save_file
from sklearn.datasets import load_digits, load_wine
from torch import nn

import fltom
from fltom.cli import run

RUN = """
seed_everything: 3
attack: ls,+mi
defense: fltom+centered-clipping
malicious: 0.3
data: {clients: 6}
model: {network: batchnorm-cnn, steps: 3}
trainer: {max_epochs: 3, accelerator: cpu}
"""
TABLE = """
attack: sign-flip
defense: median
data: {dataset: classification, root: wine.npz}
model: {network: linear}
trainer: {max_epochs: 3, accelerator: cpu}
"""
SWEEP = """
config: quickstart.yaml
grid:
  attack: +rn
  defense: [oracle, {name: multi-krum, m: 2}]
  data.clients: 5
  model.network: linear
  trainer.max_epochs: 2
"""


def digits():
    inputs, targets = load_digits(return_X_y=True)
    return torch.tensor(inputs / 16).float(), torch.tensor(targets)


def network():
    return nn.Sequential(nn.Linear(64, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Linear(16, 10))


def trained(model, inputs, targets, steps=5):
    model = copy.deepcopy(model)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
    for _ in range(steps):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(inputs), targets).backward()
        optimizer.step()
    return model


def sites(model):
    """Each site's next model. The first shifts its labels."""
    x, y = digits()
    return {f"site-{i}": trained(model, x[i:1500:8], (y[i:1500:8] + (i == 0)) % 10) for i in range(8)}


def new_filter(model, **options):
    x, y = digits()
    return fltom.FLToMFilter.pretrained(model, x[1500:], labels=y[1500:1600], **options)


def library():
    """A filter after three rounds, the model that it has come to, and a claim for the fourth round."""
    torch.manual_seed(0)
    x, y = digits()
    model = trained(network(), x[:300], y[:300], steps=15)
    guard, scores = new_filter(model, seed=7, threshold=0.6), []
    for _ in range(3):
        uploads = {site: it.state_dict() for site, it in sites(model).items()}
        verdicts = guard.screen(model.state_dict(), uploads)
        model.load_state_dict(guard.aggregate(model.state_dict(), uploads, verdicts))
        scores.append({site: it.score for site, it in verdicts.items()})
    guard.save("filter.safetensors")
    torch.save(guard.state_dict(), "filter.pt")
    save_file(model.state_dict(), "global.safetensors")
    claim = fltom.extract_belief(sites(model)["site-1"], model.state_dict(), x[1500:], guard.challenge())
    Path("claim.bin").write_bytes(claim.to_bytes())
    Path("filter.json").write_text(json.dumps({"challenge": guard.challenge(), "scores": scores}, indent=1) + "\n")


def commands():
    x, y = load_wine(return_X_y=True)
    np.savez_compressed("wine.npz", x=x, y=y, clients=np.array(["north", "south", "east"])[np.arange(len(y)) % 3])
    run("federate", ["--config", _written("run.yaml", RUN), "--trainer.default_root_dir", "run"])
    run("federate", ["--config", _written("table.yaml", TABLE), "--trainer.default_root_dir", "table"])
    run("sweep", [_written("sweep.yaml", SWEEP), "--out", "sweep", "--workers", "1"])
    run("collect", ["--out", "corpus", "--runs", "4", "--rounds", "1", "--workers", "1"])
    tiny = ["--model.width", "4", "--trainer.max_epochs", "1", "--trainer.accelerator", "cpu"]
    run("fit", [*tiny, "--data.corpus", "corpus", "--trainer.default_root_dir", "fit"])
    for pattern in ("events.*", "hparams.yaml", ".lock", "run.yaml", "table.yaml"):  # none is a format of ours
        for path in list(Path().rglob(pattern)):
            path.unlink()


def _written(name, text):
    Path(name).write_text(text.lstrip())
    return name


def programs():
    """The code blocks of the release's manual."""
    root, found = Path(fltom.__file__).parent.parent, {}
    for page in ("README.md", "docs/library.md", "docs/flower.md", "docs/extending.md"):
        for language, code in re.findall(r"```(\w+)\n(.*?)```", (root / page).read_text("utf-8"), re.DOTALL):
            found.setdefault(page, {}).setdefault(language, []).append(code)
    Path("programs.json").write_text(json.dumps(found, indent=1) + "\n")


if __name__ == "__main__":
    from surface import surface

    folder = Path(sys.argv[1]).resolve()
    folder.mkdir()
    os.chdir(folder)
    torch.set_num_threads(1)
    library()
    commands()
    programs()
    Path("public.txt").write_text("".join(f"{line}\n" for line in sorted(surface())))
