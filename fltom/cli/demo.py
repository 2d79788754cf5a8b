"""`make demo`: FedAvg and FLToM under the same attack, offline on digits."""

import os
import sys
from pathlib import Path

from fltom.cli.errors import plain_errors

ROOT = "runs/demo"
METRICS = {"accuracy": "accuracy", "attackers caught": "true_positive_rate", "honest dropped": "false_positive_rate"}


def main() -> None:
    from fltom.cli.federate import Federate, percent  # only once the libraries' import warnings are silenced

    print("15 clients learn digits for 30 rounds. Three of them upload random parameters.")
    summaries = {}
    for defense in ("fedavg", "fltom"):
        run = Federate(
            ["--config=quickstart.yaml", f"--defense={defense}", f"--trainer.default_root_dir={ROOT}/{defense}"]
        )
        run.start()
        summaries[defense] = run.summary()
    print(f"\n{'':18}" + "".join(f"{defense:>9}" for defense in summaries))
    for label, key in METRICS.items():
        print(f"{label:18}" + "".join(f"{percent(summary[key]):>9}" for summary in summaries.values()))
    tensorboard = os.path.relpath(Path(sys.executable).with_name("tensorboard"))
    print(f"\nTo see each round:  {tensorboard} --logdir {ROOT}")


if __name__ == "__main__":
    with plain_errors():
        main()
