"""The sweep of `real-table.yaml`, and what a model that learns nothing would score. Usage: real_table.py RESULTS.CSV"""

import sys
from collections import defaultdict
from collections.abc import Callable
from statistics import fmean, stdev

import torch
from tables import finished, header, line, percent, spread
from torch import Tensor
from torch.nn import functional as F

from fltom.cli.parser import find_config, read_yaml
from fltom.datamodules.federated import FederatedData
from fltom.tasks.samples import Samples

SHOWN = {"classification": "accuracy", "regression": "rmse", "tokens": "perplexity", "multi-label": "f1"}
SHOWN["segmentation"] = "miou"


def naive(data: FederatedData) -> tuple[str, Callable[[Tensor], Tensor]]:
    """The best answer that reads no input; or for text, only the last character."""
    task, train = data.task, Samples.join(data.shards)
    if task.name == "tokens":
        pairs = (train.inputs * task.classes + train.targets).flatten().bincount(minlength=task.classes**2)
        return "a bigram model", lambda ids: (pairs.view(task.classes, -1) + 0.1).log()[ids]
    if task.name == "regression":
        name, answer = "the mean", train.targets.mean(0)
    elif task.name == "multi-label":
        name, answer = "every label", torch.ones(task.classes)  # no label at all has an F1 of 0
    else:
        name, answer = "the commonest class", F.one_hot(train.targets).sum(0).movedim(-1, 0).float()
    return name, lambda inputs: answer.expand(len(inputs), *answer.shape)


def shown(values: list[float], metric: str) -> str:
    """In percent, or in the metric's own unit."""
    if not values or metric not in ("rmse", "perplexity"):
        return spread([100 * value for value in values]) if len(values) != 1 else f"{100 * values[0]:.1f}"
    if not max(values) < 1e4:
        return "diverges"
    return f"{fmean(values):.2f}" + (f" ± {stdev(values):.2f}" if len(values) > 1 else "")


def main(path: str) -> None:
    runs = defaultdict(list)
    for row in finished(path):
        runs[row["config"], row["attack"], row["defense"]].append(row)
    header("Federation", "Attack", "`fedavg`", "`oracle`", "`fltom`", "Caught", "Honest dropped")
    for config in dict.fromkeys(federation for federation, _, _ in runs):
        data = FederatedData(**read_yaml(find_config(config))["data"], seed=201)
        data.setup("fit")
        (name, model), metric = naive(data), SHOWN[data.task.name]
        metrics = data.task.metrics(torch.device("cpu"), across_ranks=False)
        data.task.measure(model, data.test, metrics)
        title = f"`{config}`: `{metric}`; {name} has {shown([data.task.results(metrics)[metric]], metric)}"
        for attack in dict.fromkeys(attack for own, attack, _ in runs if own == config):
            # `oracle` is one run whatever the attackers do, and with none it is `fedavg`.
            oracle = runs[config, "none", "fedavg"] if attack == "none" else runs[config, "rnp", "oracle"]
            columns = runs[config, attack, "fedavg"], oracle, runs[config, attack, "fltom"]
            scores = (shown([float(run[metric] or "inf") for run in own], metric) for own in columns)
            rates = (spread(percent(columns[-1], rate)) for rate in ("true_positive_rate", "false_positive_rate"))
            line(title, f"`{attack}`", *scores, *rates)
            title = ""


if __name__ == "__main__":
    main(sys.argv[1])
