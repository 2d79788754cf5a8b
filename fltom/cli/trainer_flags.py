"""The flags of Lightning's Trainer that mean nothing in a federation, where an epoch is one round in one batch."""

import warnings
from typing import Any

_ONE_BATCH = "a round is one batch. See --data.clients_per_round and --model.steps"
_LOCAL = "clients train with optimizers of their own. See --model.clip_norm and --model.batch_size"
_SHARDING = ("fsdp", "deepspeed", "modelparallel", "xla")


def check_trainer_flags(options: Any) -> None:
    """Refuse those that cannot work, and warn of those that do nothing."""
    batches, interval = options.limit_train_batches, options.val_check_interval
    strategy = options.strategy if isinstance(options.strategy, str) else type(options.strategy).__name__
    refused = {
        "accumulate_grad_batches": options.accumulate_grad_batches != 1 and _LOCAL,
        "gradient_clip_val": options.gradient_clip_val and _LOCAL,
        "limit_train_batches": batches is not None and 0 < batches < 1 and _ONE_BATCH,
        "val_check_interval": isinstance(interval, int)
        and interval > 1
        and options.check_val_every_n_epoch
        and _ONE_BATCH,
        "strategy": strategy.lower().startswith(_SHARDING) and "every process needs the whole model. Use ddp",
        "sync_batchnorm": options.sync_batchnorm and options.devices not in (1, "1") and "clients share no batch",
        "barebones": options.barebones and "a run's folder is written by callbacks",
    }
    idle = {
        "gradient_clip_algorithm": options.gradient_clip_algorithm and _LOCAL,
        "limit_train_batches": batches is not None and batches >= 1 and _ONE_BATCH,
        "overfit_batches": options.overfit_batches and _ONE_BATCH,
        "val_check_interval": isinstance(interval, float) and "see --trainer.check_val_every_n_epoch",
        "sync_batchnorm": options.sync_batchnorm and "clients share no batch",
        "reload_dataloaders_every_n_epochs": options.reload_dataloaders_every_n_epochs and "each round is drawn anew",
        "log_every_n_steps": options.log_every_n_steps is not None and "every round is logged",
    }
    for flag, reason in refused.items():
        if reason:
            raise ValueError(f"trainer.{flag} cannot be {getattr(options, flag)} here: {reason}")
    if batches == 0:
        warnings.warn("no round is played, as trainer.limit_train_batches is 0", stacklevel=1)
    for flag, reason in idle.items():
        if reason:
            warnings.warn(f"trainer.{flag} has no effect here: {reason}", stacklevel=1)
