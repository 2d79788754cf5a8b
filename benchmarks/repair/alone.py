"""`fltom.repair` by itself: on a good model with a backdoor, and its time on the reference model.

The good model is `batchnorm-cnn`, trained centrally on Fashion-MNIST with a tenth of each batch poisoned.
"""

import copy
import time
from dataclasses import replace

import torch
from tables import markdown
from torch import nn

import fltom
from fltom.attacks import ATTACKS, Attacker
from fltom.core.replica import Replica
from fltom.datamodules.federated import FederatedData
from fltom.lightning_modules.start import RECIPE
from fltom.tasks.samples import Samples

TRIGGERS = {701: "badnets", 702: "blended", 703: "sig"}  # by seed


def loaded(dataset: str, seed: int) -> FederatedData:
    data = FederatedData(dataset=dataset, proxy=1200, seed=seed)
    data.setup("fit")
    torch.manual_seed(seed)
    return data


@torch.no_grad()
def percent_right(model: nn.Module, samples: Samples) -> str:
    return f"{100 * (model.eval()(samples.inputs).argmax(1) == samples.targets).float().mean():.1f}"


def row(seed: int, name: str) -> list[str]:
    data, attack = loaded("fashion-mnist", seed), ATTACKS[name](fraction=0.1)
    replica, test = Replica(data.task.build("batchnorm-cnn")), data.test.decoded()

    def poison(batch: Samples) -> Samples:
        return attack.poison(batch, Attacker(0, data.task, seed))

    training = replace(RECIPE, steps=2000, batch_size=64, augment=False)
    model = replica.load(training.run(data.task, replica, replica.read(), Samples.join(data.shards), seed, poison))
    result, repaired = fltom.repair(model, data.proxy_inputs, max_loss=1, progress=False), copy.deepcopy(model)
    repaired.load_state_dict(result.state)
    cells = [
        percent_right(own, scored) for scored in (test, attack.triggered(test, data.task)) for own in (model, repaired)
    ]
    return [str(seed), f"`{name}`", *cells, f"{100 * result.loss:.1f}"]


if __name__ == "__main__":
    titles = ["Seed", "Trigger", "Accuracy", "After", "Success", "After", "Estimated loss"]
    print(markdown(titles, [row(*case) for case in TRIGGERS.items()]))
    cifar = loaded("cifar10", 701)
    began = time.perf_counter()
    fltom.repair(cifar.task.build("small-cnn"), cifar.proxy_inputs, progress=False)
    print(f"\nThe reference model takes {time.perf_counter() - began:.0f} s on {torch.get_num_threads()} threads.")
