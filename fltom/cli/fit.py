"""`fltom fit`: pre-train the reasoner."""

from pathlib import Path
from typing import Any

import torch
from lightning import Callback
from lightning.pytorch.utilities import rank_zero_only

from fltom.callbacks.checkpoints import BestReasoner
from fltom.cli.base import Command, with_resumed_config
from fltom.cli.collect import collect
from fltom.cli.parser import with_config_paths
from fltom.lightning_modules.pretraining import MONITOR, PretrainingModule
from fltom.pretraining.datamodule import CorpusData

SMALL_CORPUS: dict[str, Any] = {"runs": 8, "rounds": 10}


class Fit(Command):
    """Pre-train the reasoner on a corpus of beliefs."""

    name = "fit"

    def __init__(self, args: list[str]) -> None:
        super().__init__(PretrainingModule, CorpusData, with_config_paths(with_resumed_config(args)), max_epochs=10)

    def prepare(self) -> None:
        wanted = self.datamodule.corpus
        # Only a first try, with nothing named, gets a corpus made for it.
        if wanted == Path("corpus") and not wanted.exists() and not self.config.model.weights:
            # In a folder of its own, so that it never stands in the way of a real corpus, or passes for one.
            self.datamodule.corpus = small = Path(f"{wanted}-small")
            if getattr(rank_zero_only, "rank", 0) == 0:
                print(f"There is no corpus in {wanted}, so a small one is collected first, offline on digits.")
                print("For a useful reasoner, run `fltom collect --config corpus.yaml --data.download true`.")
                with torch.random.fork_rng(devices=[]):
                    collect(out=str(small), **SMALL_CORPUS)
        super().prepare()

    def own_callbacks(self) -> list[Callback]:
        settings = self.settings()
        if start := settings["model"]["weights"]:  # a reasoner is handed on, so it names no folder
            settings["model"]["weights"] = Path(start).name
        self.best = BestReasoner(self.folder, MONITOR, settings)
        return [self.best]

    def summary(self) -> dict[str, Any]:
        return {"epoch": self.best.best.get("epoch"), MONITOR: self.best.best.get("score")}


def main(args: list[str]) -> None:
    command = Fit(args)
    command.start()
    if command.trainer.is_global_zero:
        if best := command.best.best:
            print(f"Epoch {best['epoch']} was best: {best['score']:.1%} balanced accuracy on its worst validation set.")
        print(f"The reasoner is in {command.best.path}")
