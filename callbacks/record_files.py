"""Keeps what `fltom explain` needs in a run's folder."""

import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

from lightning import Callback, Trainer

from fltom.callbacks.federated_round import FederatedRound
from fltom.defenses.fltom import FLToM
from fltom.filter.record import proxy_digest, record_path

MOST_BYTES = 50_000_000  # earlier rounds make way, but the latest always stays


def kept_rounds(folder: Path) -> list[int]:
    return sorted(int(path.stem) for path in folder.glob("cases/*.safetensors") if path.stem.isdecimal())


class RecordFiles(Callback):
    """A file for each round that a `fltom` stage screened."""

    def __init__(self, round: FederatedRound, folder: Path) -> None:
        self._stage = next((stage for stage in round.defense.stages if isinstance(stage, FLToM)), None)
        self._folder, self._sizes = folder, dict[int, int]()

    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        if not (self._stage and trainer.is_global_zero):
            return
        self._proxy = proxy_digest(trainer.datamodule.proxy_inputs)  # type: ignore[attr-defined]
        record_path(self._folder, 1).parent.mkdir(exist_ok=True)
        if trainer.ckpt_path:
            earlier = Path(trainer.ckpt_path).parent
            for round in (kept for kept in kept_rounds(earlier) if kept <= trainer.current_epoch):
                shutil.copyfile(record_path(earlier, round), record_path(self._folder, round))
                self._count(round)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: Any) -> None:
        guard = self._stage.guard if self._stage and trainer.is_global_zero else None
        if guard and (record := guard.record) and record.round == trainer.current_epoch + 1:
            replace(record, proxy=self._proxy).save(record_path(self._folder, record.round), guard.fingerprint)
            self._count(record.round)

    def _count(self, round: int) -> None:
        self._sizes[round] = record_path(self._folder, round).stat().st_size
        while sum(self._sizes.values()) > MOST_BYTES and (oldest := min(self._sizes)) != round:
            record_path(self._folder, oldest).unlink(missing_ok=True)
            del self._sizes[oldest]
