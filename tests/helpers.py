import csv
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from lightning import Callback, Trainer
from safetensors.torch import load_file
from torch import nn

from fltom.attacks import ATTACKS, Cohort, Schedule
from fltom.callbacks.checkpoints import LastCheckpoint
from fltom.callbacks.federated_round import FederatedRound
from fltom.callbacks.run_records import RunRecords
from fltom.cli import run
from fltom.cli.names import ATTACK, DEFENSE
from fltom.core.layout import Weights
from fltom.core.replica import Replica, copy_of
from fltom.datamodules.federated import FederatedData
from fltom.defenses import Chain
from fltom.lightning_modules.federated import FederatedModule
from fltom.simulation.rounds import Server, Uploads, View
from fltom.simulation.server_optimizer import ServerOptimizer
from fltom.simulation.training import LocalTraining
from fltom.tasks.classification import Classification
from fltom.tasks.samples import Samples

REPOSITORY = Path(__file__).parent.parent
SEED = 0  # `pytest --seed` sets it
TINY = ["--config", "quickstart.yaml", "--data.clients", "7", "--trainer.max_epochs", "2", "--model.steps", "2"]
NEED_OTHER_DATA = ("edge-case", "trigger-word", "trigger-value")
ON_CLASSES = [
    name
    for name, attack in ATTACKS.items()
    if not attack.needs_boxes and attack.tasks != ("regression",) and name not in NEED_OTHER_DATA
]
QUICK = {"sdea": {"epochs": 6}, "sdea-paper": {"epochs": 6}, "fldetector": {"start": 3}, "random-init": {"epochs": 1}}
QUICK |= {"backdoor-indicator": {"samples": 20, "epochs": 2}, "fedgame": {"steps": 2}, "repair": {"effort": 0.01}}


def quick(defense):
    return DEFENSE.build({"name": defense, **QUICK.get(defense, {})} if isinstance(defense, str) else defense)


def simulate(
    attack="none", defense="fedavg", *, rounds=2, malicious=0.3, schedule=None, stop=None, resume=None, **more
):
    """A small run on digits, without the command line. `stop` ends it early, as a kill would."""
    round = FederatedRound(
        attack=ATTACK.build(attack) if isinstance(attack, str | dict) else attack,
        defense=quick(defense) if isinstance(defense, str | dict) else defense,
        malicious=malicious,
        schedule=Schedule(**schedule or {}),
        optimizer=ServerOptimizer(**more.get("server", {})),
        seed=SEED,
    )
    training = {"network": "batchnorm-cnn", "steps": 2, "batch_size": 8, "seed": SEED}
    module = FederatedModule(**training | more.get("model", {}))
    data = more.get("datamodule") or FederatedData(**{"clients": 7, "seed": SEED, **more.get("data", {})})
    records = RunRecords(round, Path.cwd())
    callbacks = [round, records, *more.get("callbacks", [])]
    if stop:
        callbacks += [LastCheckpoint(Path.cwd()), _Stop(stop)]
    trainer = Trainer(
        max_epochs=rounds,
        callbacks=callbacks,
        logger=False,
        enable_checkpointing=bool(stop),
        enable_progress_bar=False,
        enable_model_summary=False,
        num_sanity_val_steps=0,
        **{"accelerator": "cpu", **more.get("trainer", {})},
    )
    trainer.fit(module, data, ckpt_path=resume, weights_only=True)
    found = records.records
    state = module.network.state_dict()
    return SimpleNamespace(
        module=module, round=round, records=found, state=state, summary=found.summary(*data.task.scores)
    )


class _Stop(Callback):
    def __init__(self, after):
        self.after = after

    def on_train_epoch_end(self, trainer, pl_module):
        trainer.should_stop = trainer.current_epoch + 1 == self.after


def loaded(root, **options):
    data = FederatedData(root=str(root), **options)
    data.setup("fit")
    return data


def same_state(first, second, atol=0.0):
    torch.testing.assert_close(dict(first), dict(second), atol=atol, rtol=0)


def same_belief(found, expected):
    """Rounding may move a few cells to the next of their 256 levels."""
    assert found.shape == expected.shape and (found - expected).norm() <= 0.005 * expected.norm()


def federate(*args, root="runs"):
    """Run the command in this process, and return its folder."""
    run("federate", [*TINY, "--trainer.default_root_dir", root, *map(str, args)])
    return max(Path(root).glob("version_*"), key=lambda path: int(path.name[8:]))


def python(*args, **options):
    return subprocess.run([sys.executable, *map(str, args)], capture_output=True, text=True, timeout=400, **options)


def table(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def summary(folder):
    return json.loads((folder / "summary.json").read_text())


def exported(folder):
    return load_file(folder / "model.safetensors")


def code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (REPOSITORY / page).read_text("utf-8"), re.DOTALL)


def cohort_of(honest, attackers=2, **more):
    honest = torch.as_tensor(honest, dtype=torch.float32)
    defaults = {
        "round": 1,
        "broadcast": Weights(more.pop("parameters", torch.zeros(honest.shape[1])), torch.empty(0), torch.empty(0)),
        "server": None,
        "own_clients": list(range(-attackers, 0)),
        "named": None,
        "own": torch.ones(attackers, honest.shape[1]),
        "honest_clients": list(range(len(honest))),
        "own_beliefs": torch.randn(attackers, 256, 4),
        "honest_beliefs": torch.randn(len(honest), 256, 4),
        "generator": torch.Generator().manual_seed(1),
        "seed": 0,
        "trial": None,
        "admits": None,
    }
    return Cohort(honest=honest, **defaults | more)


def view_of(updates, *, f=0, round=1, parameters=None, samples=None, clients=None, reports=None, server=None):
    """What a defense sees of these updates, on a server that has no model unless one is given."""
    updates = torch.as_tensor(updates, dtype=torch.float32)
    count, size = updates.shape
    uploads = Uploads(
        clients=torch.arange(count) if clients is None else torch.as_tensor(clients),
        updates=updates,
        buffers=torch.empty(count, 0),
        counters=torch.empty(count, 0, dtype=torch.int64),
        samples=torch.ones(count) if samples is None else torch.as_tensor(samples),
        reports=torch.zeros(count) if reports is None else torch.as_tensor(reports),
    )
    parameters = torch.zeros(size) if parameters is None else torch.as_tensor(parameters, dtype=torch.float32)
    broadcast = Replica(nn.Linear(1, 1)).read()._replace(parameters=parameters)
    return View(round, broadcast, uploads, f, server or SimpleNamespace(seed=0, rounds=100))


def linear_server(inputs, targets, classes=2, lr=1.0):
    """A server whose model is one linear layer without bias, on images of one row."""
    inputs = torch.as_tensor(inputs, dtype=torch.float32)[:, None, None]
    data = Samples(inputs, torch.as_tensor(targets), torch.arange(len(inputs)))
    model = nn.Sequential(nn.Flatten(), nn.Linear(inputs.shape[-1], classes, bias=False))
    training = LocalTraining(optimizer="sgd", lr=lr, momentum=0, steps=1, batch_size=len(data), augment=False)
    return Server(Classification(tuple(inputs.shape[1:]), classes), Replica(model), training, inputs, data, 100, 0)


def decide(defense, view):
    """The step as a list, and who was admitted."""
    decision = Chain(stages=[quick(defense) if isinstance(defense, str | dict) else defense]).decide(view)
    return decision.update.tolist(), [verdict.admitted for verdict in decision.verdicts]


def local_step(model, inputs, targets, steps=5, lr=0.05):
    """A trained copy of the model."""
    model = copy_of(model).train()
    optimizer = torch.optim.SGD(model.parameters(), lr, momentum=0.9)
    for _ in range(steps):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(inputs), targets).backward()
        optimizer.step()
    return model


def blamed(verdicts):
    return {client for client, verdict in verdicts.items() if verdict.flagged}


def rejected(verdicts):
    return {client for client, verdict in verdicts.items() if not verdict.admitted}


def scaled(world, upload, factor):
    """The upload, with its update times the factor."""
    return upload | {
        name: parameter.detach().lerp(upload[name], factor) for name, parameter in world.model.named_parameters()
    }


def logged(path):
    """An audit log's lines, without their times."""
    return [json.loads(line) | {"time": None} for line in Path(path).read_text().splitlines()]


def isolated():
    """The start of a command that gives it a network with nothing but loopback."""
    start = ["unshare", "--user", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    if not shutil.which("unshare") or subprocess.run([*start, "true"], capture_output=True).returncode:
        pytest.skip("there is no network namespace here to keep a federation on loopback")
    return start
