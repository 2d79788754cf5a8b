"""A callback for long runs of which only the end is read."""

from typing import Any

from lightning import Callback, Trainer


class LateScores(Callback):
    """Scores nothing before a round, which saves time and changes no weight."""

    def __init__(self, first: int) -> None:
        self.first = first

    def on_train_epoch_start(self, trainer: Trainer, pl_module: Any) -> None:
        trainer.limit_val_batches = float(trainer.current_epoch + 1 >= self.first)
