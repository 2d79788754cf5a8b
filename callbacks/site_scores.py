"""Scores the final model at each site, where the user's files say whose each test sample is."""

import math
from pathlib import Path
from typing import Any

import torch
from lightning import Callback, Trainer

from fltom.core.storage import write_csv

BATCH = 64


class SiteScores(Callback):
    """Writes `sites.csv`. A site that has a model of its own is scored with that."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    @torch.no_grad()
    def on_train_end(self, trainer: Trainer, pl_module: Any) -> None:
        data, task, replica = trainer.datamodule, pl_module.task, pl_module.replica  # type: ignore[attr-defined]
        if not (trainer.is_global_zero and data.client_names and trainer.limit_val_batches):
            return
        rows, owners = [], data.own.owners[data.test.ids]
        for client, name in enumerate(data.client_names):
            if len(own := data.test[owners == client].to(replica.device)):
                model = replica.load(pl_module.delivered.get(client) or pl_module.weights()).eval()
                metrics = task.metrics(replica.device, across_ranks=False)
                for batch in own.split(BATCH):
                    task.measure(model, batch.decoded(), metrics)
                scores = {metric: value for metric, value in task.results(metrics).items() if math.isfinite(value)}
                rows.append({"client": client, "name": name, "test_samples": len(own), **scores})
        if rows:
            write_csv(self._folder / "sites.csv", ["client", "name", "test_samples", *task.scores, "loss"], rows)
