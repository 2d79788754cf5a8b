"""Writes a run's folder, and its curves for TensorBoard."""

import math
from itertools import chain
from pathlib import Path
from typing import Any

import torch
from lightning import Callback, Trainer
from lightning.pytorch.loggers import TensorBoardLogger

from fltom.callbacks.federated_round import FederatedRound
from fltom.core.intention import Intention
from fltom.core.storage import save_tensors, write_csv, write_json
from fltom.report.plots import score_map
from fltom.report.records import FORMAT_VERSION, PHASES, VERDICT_COLUMNS, Records

PLOT_EVERY = 25  # rounds
SHOWN = 12  # test samples

_TAGS = {
    "filtered_share": "filter/share_filtered",
    "true_positive_rate": "filter/true_positive_rate",
    "false_positive_rate": "filter/false_positive_rate",
    "attacker_share_after": "filter/attacker_share_after",
    **{f"verdicts_{intention}": f"verdicts/{intention}" for intention in Intention},
    **{f"seconds_{phase}": f"seconds/{phase}" for phase in PHASES},
    **{name: f"model/{name}" for name in ("loss", "attack_success_rate")},
}


class RunRecords(Callback):
    """The records travel in the checkpoint, so the folder of a resumed run holds every round."""

    def __init__(self, round: FederatedRound, folder: Path) -> None:
        self._round, self.folder = round, folder
        self.records = Records()

    def on_fit_start(self, trainer: Trainer, pl_module: Any) -> None:
        for row in [{"round": 0, **self.records.start}, *self.records.rounds]:
            _log(trainer, row)

    def on_sanity_check_end(self, trainer: Trainer, pl_module: Any) -> None:
        if trainer.num_sanity_val_steps == math.inf:  # the whole test set
            self.records.start = pl_module.scores
            _log(trainer, {"round": 0, **pl_module.scores})

    def on_train_epoch_end(self, trainer: Trainer, pl_module: Any) -> None:
        result = self._round.result
        row = self.records.add(result, pl_module.scores, pl_module.seconds | result.seconds)
        _log(trainer, row)
        rates = {"caught": row["true_positive_rate"], "dropped": row["false_positive_rate"]}
        trainer.progress_bar_metrics.update({name: rate for name, rate in rates.items() if rate is not None})
        if trainer.is_global_zero:
            self._write_rounds()
            if result.round % PLOT_EVERY == 0 and result.round < self._round.server.rounds:
                self._write_verdicts(trainer)
                self._draw_predictions(trainer, pl_module)

    def on_fit_end(self, trainer: Trainer, pl_module: Any) -> None:
        if not trainer.is_global_zero or not self.records.rounds:
            return
        self._write_rounds()
        self._write_verdicts(trainer)
        self._draw_predictions(trainer, pl_module)
        pl_module.task.export(pl_module.network, self.folder)
        about: dict[str, Any] = {"version": FORMAT_VERSION, "network": pl_module.network_name}
        save_tensors(self.folder / "model.safetensors", pl_module.network.state_dict(), kind="model", **about)
        if pl_module.delivered:
            models = {id: pl_module.layout.views(weights) for id, weights in pl_module.delivered.items()}
            tensors = {f"{id}/{name}": tensor for id, state in models.items() for name, tensor in state.items()}
            save_tensors(self.folder / "clients.safetensors", tensors, kind="client models", **about)
        if description := trainer.datamodule.description():  # type: ignore[attr-defined]
            write_json(self.folder / "data.json", description)
        summary = self.records.summary(*pl_module.task.scores) | self.records.lasting(self._round.schedule.stop)
        write_json(self.folder / "summary.json", summary)  # last: it means done

    def on_exception(self, trainer: Trainer, pl_module: Any, exception: BaseException) -> None:
        if trainer.is_global_zero and self.records.rounds and not isinstance(exception, OSError):
            self._write_verdicts(trainer)

    def _write_rounds(self) -> None:
        rows = self.records.rounds
        fullest = max(rows, key=len)
        write_csv(self.folder / "rounds.csv", list(dict.fromkeys(chain(fullest, *rows))), rows)

    def _write_verdicts(self, trainer: Trainer) -> None:
        write_csv(self.folder / "verdicts.csv", VERDICT_COLUMNS, self.records.verdict_rows())
        for logger in trainer.loggers:
            if isinstance(logger, TensorBoardLogger):
                logger.experiment.add_figure(
                    "scores", score_map(self.records.verdicts), len(self.records.rounds), False
                )
                logger.experiment.flush()

    def _draw_predictions(self, trainer: Any, module: Any) -> None:
        test = trainer.datamodule.test
        if not len(test) or not isinstance(trainer.logger, TensorBoardLogger):
            return
        # By the end of a fit, Lightning has moved the module to the CPU; its replica stays.
        shown = test[:: max(1, len(test) // SHOWN)][:SHOWN].to(module.replica.device).decoded()
        with torch.no_grad():
            plot = module.task.plot(module.replica.load(module.weights()).eval(), shown)
        if plot is not None:
            trainer.logger.experiment.add_image("predictions", plot, len(self.records.rounds))
            trainer.logger.experiment.flush()

    def state_dict(self) -> dict[str, Any]:
        return {"start": self.records.start, "rounds": self.records.rounds, "verdicts": self.records.verdicts}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.records.start = state_dict["start"]
        self.records.rounds, self.records.verdicts = state_dict["rounds"], state_dict["verdicts"].cpu()


def _log(trainer: Trainer, row: dict[str, Any]) -> None:
    task = trainer.lightning_module.task
    tags = _TAGS | {name: f"model/{name}" for name in task.scores}  # type: ignore[union-attr]
    for logger in trainer.loggers:
        logger.log_metrics({tag: row[name] for name, tag in tags.items() if row.get(name) is not None}, row["round"])
