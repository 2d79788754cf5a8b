"""The memory of one large run under FLToM, with a fifth of the clients attacking by noisy LIE."""

import os
import sys

from common import hand_back, memory
from lightning.pytorch.callbacks import LambdaCallback

from fltom.cli.errors import quiet_libraries
from fltom.cli.federate import Federate

RUNS = {
    "crowd": {"data.clients": 1000, "data.clients_per_round": 100, "trainer.max_epochs": 100},
    # Two rounds show whether the first is let go. Further steps would take time and no memory.
    "resnet34": {"model.network": "resnet34", "model.steps": 2, "trainer.max_epochs": 2},
}

quiet_libraries()
name, resident = sys.argv[2], []
flags = {"config": "cifar10-small.yaml", "attack": "{name: lie, noise: 0.5}", "trainer.limit_val_batches": 0}
flags |= {"data.root": os.environ["BENCH_DATA"], "trainer.default_root_dir": os.environ["BENCH_FOLDER"]}
command = Federate([f"--{flag}={value}" for flag, value in (flags | RUNS[name]).items()])
command.trainer.callbacks.append(LambdaCallback(on_train_epoch_end=lambda *_: resident.append(memory("VmRSS"))))
command.start()
found = {"peak": [memory("VmHWM")], "resident": resident}
hand_back({f"{name}/{key}": values for key, values in found.items()})
