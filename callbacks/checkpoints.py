"""The checkpoints of a run's folder."""

import copy
import io
from pathlib import Path
from typing import Any

import torch
from lightning import Callback, Trainer
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.plugins import TorchCheckpointIO

from fltom.core.storage import write_whole
from fltom.reasoner.store import save_reasoner


class WholeCheckpoints(TorchCheckpointIO):
    """Lightning stages a checkpoint in the system's temporary folder. A copy from there can stop half way."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: str | Path, storage_options: Any = None) -> None:
        content = io.BytesIO()
        torch.save(checkpoint, content)
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        write_whole(Path(path), content.getvalue())


class LastCheckpoint(ModelCheckpoint):
    """`last.ckpt`, replaced after every epoch. It keeps no state, so it never touches an earlier run's file."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder, "last", save_on_train_epoch_end=True, enable_version_counter=False)

    def state_dict(self) -> dict[str, Any]:
        return {}


class BestReasoner(Callback):
    """Keeps `reasoner.safetensors` at the epoch whose `monitor` was highest. A resume carries that epoch along."""

    def __init__(self, folder: Path, monitor: str, settings: dict[str, Any]) -> None:
        self.path, self._monitor, self._settings = folder / "reasoner.safetensors", monitor, settings
        self.best: dict[str, Any] = {}

    def on_validation_end(self, trainer: Trainer, pl_module: Any) -> None:
        score = float(trainer.callback_metrics[self._monitor])
        if not trainer.sanity_checking and score >= self.best.get("score", 0):
            weights = {name: tensor.detach().cpu().clone() for name, tensor in pl_module.reasoner.state_dict().items()}
            self.best = {"score": score, "epoch": trainer.current_epoch + 1, "weights": weights}
            self._write(trainer, pl_module)

    def on_fit_end(self, trainer: Trainer, pl_module: Any) -> None:
        self._write(trainer, pl_module)

    def _write(self, trainer: Any, module: Any) -> None:
        if trainer.is_global_zero:
            reasoner = copy.deepcopy(module.reasoner)
            reasoner.load_state_dict(self.best.get("weights", reasoner.state_dict()))
            chosen = {"epoch": self.best.get("epoch"), self._monitor: self.best.get("score")}
            save_reasoner(reasoner, self.path, {**trainer.datamodule.recipe(), **chosen, "settings": self._settings})

    def state_dict(self) -> dict[str, Any]:
        return self.best

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.best = state_dict
