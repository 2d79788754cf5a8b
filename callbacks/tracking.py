"""Gives each experiment tracker a run's settings, and its final metrics."""

from collections.abc import Callable, Mapping
from typing import Any

from lightning import Callback, Trainer
from lightning.pytorch.loggers import MLFlowLogger, TensorBoardLogger

MLFLOW_LENGTH = 250  # Lightning cuts each parameter that it gives MLflow to so many characters


def flat(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """By the names of the flags, so that runs can be sorted by any.

    >>> flat({"attack": {"class_path": "a.B", "init_args": {"z": 2}}, "quirks": [{"bits": 8, "lr": None}]})
    {'attack': 'a.B', 'attack.z': 2, 'quirks.0.bits': 8}
    """
    found: dict[str, Any] = {}
    for key, value in settings.items():
        name = prefix if key in ("class_path", "init_args") else f"{prefix}.{key}".lstrip(".")
        if isinstance(value, list) and any(isinstance(item, dict) for item in value):
            value = {str(at): item for at, item in enumerate(value)}
        if isinstance(value, dict):
            found |= flat(value, name)
        elif value not in (None, []):
            found[name] = value
    return found


def _resume_mlflow(logger: MLFlowLogger, settings: Mapping[str, Any]) -> None:
    """MLflow lets no parameter of a run change. So a setting that a resume changes, such as the rounds, is a tag."""
    client, run_id = logger.experiment, str(logger.run_id)
    stored = client.get_run(run_id).data
    logger.log_hyperparams({name: value for name, value in settings.items() if name not in stored.params})
    for name in settings.keys() & stored.params.keys():
        value = str(settings[name])[:MLFLOW_LENGTH]
        if value != stored.tags.get(name, stored.params[name]):
            client.set_tag(run_id, name, value)


class Tracking(Callback):
    """The final metrics are named `final/NAME`, so that none shares a name with a curve."""

    def __init__(self, settings: dict[str, Any], summary: Callable[[], Mapping[str, Any]]) -> None:
        self._settings, self._summary = settings, summary

    def setup(self, trainer: Trainer, pl_module: Any, stage: str) -> None:
        # Lightning would log empty ones first, and TensorBoard shows only the first that it gets.
        pl_module._log_hyperparams = trainer.datamodule._log_hyperparams = False  # type: ignore[attr-defined]

    def on_fit_start(self, trainer: Trainer, pl_module: Any) -> None:
        for logger in trainer.loggers:
            if isinstance(logger, TensorBoardLogger):  # for its hparams.yaml, which is written once
                logger.hparams = dict(self._settings)
            elif isinstance(logger, MLFlowLogger) and trainer.ckpt_path and trainer.is_global_zero:
                _resume_mlflow(logger, self._settings)
            else:
                logger.log_hyperparams(self._settings)

    def on_fit_end(self, trainer: Trainer, pl_module: Any) -> None:
        found = self._summary().items()
        final = {f"final/{name}": value for name, value in found if value is not None and name != "format_version"}
        for logger in trainer.loggers:
            if isinstance(logger, TensorBoardLogger):  # its table of runs takes both at once
                logger.log_hyperparams(self._settings, final, trainer.current_epoch)
            else:
                logger.log_metrics(final, trainer.current_epoch)
            logger.save()
