"""FLamby's Fed-Heart-Disease, pooled and under FedAvg. Usage: run.py FOLDER, which holds UCI's four files.

The columns, split, scaling, model and number of rounds are those of its source (owkin/FLamby, `fed_heart_disease`).
"""

import sys
from pathlib import Path

import pandas as pd
import torch
from lightning import Trainer
from sklearn.model_selection import train_test_split
from tables import markdown, spread

from fltom.attacks.base import NoAttack
from fltom.callbacks.federated_round import FederatedRound
from fltom.cli.errors import quiet_libraries
from fltom.datamodules.federated import FederatedData
from fltom.defenses.averaging import FedAvg
from fltom.lightning_modules.federated import FederatedModule
from fltom.tasks.classification import Classification
from fltom.tasks.samples import Samples

SEEDS = (201, 202, 203)
SHARED = {"network": {"class_path": "torch.nn.Linear", "init_args": {"out_features": 1}}, "batch_size": 4, "lr": 0.001}
METHODS = {  # the published accuracy, the rounds, and the training
    "Pooled, by Adam": (79.5, 50, {"optimizer": "adam", "epochs": 1, "lasting_momentum": True}),
    "FedAvg, 100 steps of SGD": (74.8, 15, {"steps": 100, "momentum": 0}),
}


def hospitals(folder: Path) -> list[tuple[Samples, Samples]]:
    """Each one's training and test patients."""
    files = sorted(folder.glob("processed.*.data"))
    if len(files) != 4:
        raise SystemExit(f"{folder} must hold UCI's four processed.*.data files")
    tables = [pd.read_csv(file, header=None, na_values="?").drop(columns=[10, 11, 12]).dropna() for file in files]
    table = pd.get_dummies(pd.concat(tables), columns=[2, 6], drop_first=True)
    sick = torch.tensor(table.pop(13).to_numpy() > 0).long()
    everyone, found = Samples(torch.tensor(table.to_numpy("float32")), sick, torch.arange(len(sick))), []
    for rows in everyone.ids.split(list(map(len, tables))):
        strata = sick[rows].numpy() if sick[rows].bincount().min() > 2 else None
        parts = train_test_split(rows.numpy(), train_size=0.66, test_size=1 - 0.66, random_state=43, stratify=strata)
        found.append(tuple(everyone[torch.tensor(part)] for part in parts))
    return found


def standardised(samples: Samples, by: Samples) -> Samples:
    return Samples((samples.inputs - by.inputs.mean(0)) / (by.inputs.std(0) + 1e-9), samples.targets, samples.ids)


class Hospitals(FederatedData):
    """Each client standardises by its own training patients, and the pooled test set is standardised by all of them."""

    def __init__(self, folder: Path, *, pooled: bool) -> None:
        super().__init__(clients=1 if pooled else 4)
        train, test = zip(*hospitals(folder), strict=True)
        together = Samples.join(train)
        self.shards = [standardised(inputs, inputs) for inputs in ([together] if pooled else train)]
        self.task, self.test = Classification((13,), 2), standardised(Samples.join(test), together)
        self.proxy_inputs, self.trusted_samples = together.inputs[:0], together[:0]


def accuracy(data: Hospitals, rounds: int, training: dict, seed: int) -> float:
    module = FederatedModule(**SHARED, **training, seed=seed)
    round = FederatedRound(attack=NoAttack(), defense=FedAvg(), malicious=0, seed=seed)
    quiet = {
        "logger": False,
        "enable_checkpointing": False,
        "enable_progress_bar": False,
        "enable_model_summary": False,
    }
    Trainer(accelerator="cpu", max_epochs=rounds, callbacks=[round], num_sanity_val_steps=0, **quiet).fit(module, data)
    return 100 * module.scores["accuracy"]


if __name__ == "__main__":
    quiet_libraries()
    table = []
    for name, (published, rounds, training) in METHODS.items():
        data = Hospitals(Path(sys.argv[1]), pooled=name.startswith("Pooled"))
        ours = [accuracy(data, rounds, training, seed) for seed in SEEDS]
        patients = f"{sum(map(len, data.shards))} + {len(data.test)}"
        table.append([name, patients, published, spread(ours)])
    print(markdown(["Method", "Patients", "Published", "Ours"], table))
