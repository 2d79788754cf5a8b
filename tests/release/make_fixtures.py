"""Writes one small file of each stored format, with a release's own code. A file that it wrote is never changed.

    mkdir ../release && git archive COMMIT | tar -x -C ../release
    PYTHONPATH=../release python tests/release/make_fixtures.py tests/release/COMMIT [PART ...]

A part is the name of one of `PARTS`, and by default all are written.
`wine.npz` holds the wine data of Forina et al. (CC BY 4.0), as scikit-learn ships it.
"""

import copy
import inspect
import json
import os
import re
import sys
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from sklearn.datasets import load_digits, load_wine
from torch import nn

import fltom
from fltom.attacks import ATTACKS
from fltom.cli import run
from fltom.cli.evaluate import evaluate
from fltom.defenses.catalogue import DEFENSES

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
CHANGED_DEFENSE = """
seed_everything: 1
attack: ls
data: {clients: 6}
model: {network: linear}
trainer: {max_epochs: 6, accelerator: cpu}
"""
IDLE = """
defense: median
data: {dataset: classification, root: wine.npz}
model: {network: linear, steps: 1, momentum: 0.9, lr_drop: 9}
trainer:
  max_epochs: 3
  accelerator: cpu
  gradient_clip_algorithm: value
  limit_train_batches: 5
  log_every_n_steps: 10
  reload_dataloaders_every_n_epochs: 1
  sync_batchnorm: true
  val_check_interval: 1.0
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
        uploads = {site: local.state_dict() for site, local in sites(model).items()}
        verdicts = guard.screen(model.state_dict(), uploads)
        model.load_state_dict(guard.aggregate(model.state_dict(), uploads, verdicts))
        scores.append({site: verdict.score for site, verdict in verdicts.items()})
    guard.save("filter.safetensors")
    torch.save(guard.state_dict(), "filter.pt")
    save_file(model.state_dict(), "global.safetensors")
    claim = fltom.extract_belief(sites(model)["site-1"], model.state_dict(), x[1500:], guard.challenge())
    Path("claim.bin").write_bytes(claim.to_bytes())
    Path("filter.json").write_text(json.dumps({"challenge": guard.challenge(), "scores": scores}, indent=1) + "\n")


def operated():
    """The audit log and the `state_file` of a server that watched for two rounds, and then enforced with controls."""
    model = network()
    model.load_state_dict(load_file("global.safetensors"))
    files = {"log": "operated/audit.jsonl", "state_file": "operated/state.safetensors"}
    guard = new_filter(model, seed=7, monitor=True, max_dropped=0.3, **files)
    sizes = {f"site-{i}": 100 + i for i in range(8)}
    for round in range(1, 5):
        if round == 3:
            guard.monitor = False
            guard.threshold = 0.6
            guard.override("site-1", "reject")
            guard.override("site-2", "admit")
            guard.forget("site-3")
        uploads = {site: local.state_dict() for site, local in sites(model).items()}
        verdicts = guard.screen(model.state_dict(), uploads, sizes=sizes, weights=sizes)
        model.load_state_dict(guard.aggregate(model.state_dict(), uploads, verdicts, weights=sizes))
    save_file(model.state_dict(), "operated/global.safetensors")


def commands():
    x, y = load_wine(return_X_y=True)
    np.savez_compressed("wine.npz", x=x, y=y, clients=np.array(["north", "south", "east"])[np.arange(len(y)) % 3])
    _federate("run", RUN)
    _federate("table", TABLE)
    Path("sweep.yaml").write_text(SWEEP.lstrip())
    run("sweep", ["sweep.yaml", "--out", "sweep", "--workers", "1"])
    run("collect", ["--out", "corpus", "--runs", "4", "--rounds", "1", "--workers", "1"])
    tiny = ["--model.width", "4", "--trainer.max_epochs", "1", "--trainer.accelerator", "cpu"]
    run("fit", [*tiny, "--data.corpus", "corpus", "--trainer.default_root_dir", "fit"])


def changed_defenses():
    """For each defense whose default algorithm changed after 7aee0fa, six rounds, and a run that stopped at four."""
    for name, options in (("foolsgold", []), ("alignins", []), ("fldetector", ["--defense.start", "3"])):
        _federate(name, CHANGED_DEFENSE, "--defense", name, *options, "--trainer.max_epochs", "4")
        _federate(name, CHANGED_DEFENSE, "--defense", name, *options, "--trainer.enable_checkpointing", "false")


def idle():
    """A run with settings that have no effect."""
    _federate("idle", IDLE)


def idle_training():
    """A run of 7186f06 whose steps and momentum have no effect."""
    idle_flags = ["--model.epochs", "1", "--model.steps", "3", "--model.optimizer", "adam", "--model.momentum", "0.5"]
    _federate("idle-training", TABLE, *idle_flags)


def reasoner_scores():
    """What the shipped reasoner, and the one that `commands` trained, make of the corpus."""
    names = ("zero-shot", "fit/version_0/reasoner.safetensors")
    confusions = {name: evaluate(reasoner=name, corpus="corpus", split="all")["confusion"] for name in names}
    Path("confusions.json").write_text(json.dumps(confusions) + "\n")


def classes():
    """The class path of each attack and defense, with the options that a stored config would give it."""
    found = {}
    for noun, catalogue in (("attack", ATTACKS), ("defense", DEFENSES)):
        paths = {f"{cls.__module__}.{cls.__qualname__}": cls for cls in catalogue.values()}
        found[noun] = {path: " ".join(inspect.signature(cls).parameters) for path, cls in paths.items()}
    Path("classes.json").write_text(json.dumps(found, indent=1) + "\n")


def _federate(folder, config, *flags):
    Path("given.yaml").write_text(config)
    run("federate", ["--config", "given.yaml", "--trainer.default_root_dir", folder, *flags])
    Path("given.yaml").unlink()


def programs():
    """The code blocks of the release's manual, by page and language."""
    root, found = Path(fltom.__file__).parent.parent, {}
    for page in [root / "README.md", *sorted(root.glob("docs/*.md"))]:
        for language, code in re.findall(r"```(\w+)\n(.*?)```", page.read_text("utf-8"), re.DOTALL):
            found.setdefault(page.relative_to(root).as_posix(), {}).setdefault(language, []).append(code)
    Path("programs.json").write_text(json.dumps(found, indent=1) + "\n")


PARTS = [library, operated, commands, reasoner_scores, changed_defenses, idle, idle_training, classes, programs]

if __name__ == "__main__":
    folder = Path(sys.argv[1]).resolve()
    folder.mkdir(exist_ok=True)
    os.chdir(folder)
    torch.set_num_threads(1)
    for part in PARTS:
        if not sys.argv[2:] or part.__name__ in sys.argv[2:]:
            part()
    for pattern in ("events.*", "hparams.yaml", ".lock"):  # none is a format of ours
        for path in list(Path().rglob(pattern)):
            path.unlink()
