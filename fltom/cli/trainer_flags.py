"""The flags of Lightning's Trainer that mean nothing in a federation, where an epoch is one round in one batch."""

from typing import Any

_ONE_BATCH = "a round is one batch. See --data.clients_per_round and --model.steps"
_LOCAL = "clients train with optimizers of their own. See --model.clip_norm and --model.batch_size"
_SHARDING = ("fsdp", "deepspeed", "modelparallel", "xla")


def _checks_within_a_round(options: Any) -> bool:
    interval = options.val_check_interval
    if isinstance(interval, int):  # a number of batches, which are rounds where no epochs are counted
        return interval > 1 and options.check_val_every_n_epoch is not None
    return isinstance(interval, float) and interval != 1


def check_trainer_flags(options: Any) -> None:
    """Refuse those that cannot work, or would do nothing. A value that says what happens anyway is let through."""
    strategy = options.strategy if isinstance(options.strategy, str) else type(options.strategy).__name__
    rules = [
        ("accumulate_grad_batches", options.accumulate_grad_batches != 1, _LOCAL),
        ("gradient_clip_val", options.gradient_clip_val, _LOCAL),
        ("gradient_clip_algorithm", options.gradient_clip_algorithm, _LOCAL),
        ("limit_train_batches", options.limit_train_batches not in (None, 1), _ONE_BATCH),
        ("overfit_batches", options.overfit_batches, _ONE_BATCH),
        ("val_check_interval", _checks_within_a_round(options), "see --trainer.check_val_every_n_epoch"),
        (
            "reload_dataloaders_every_n_epochs",
            options.reload_dataloaders_every_n_epochs > 1,
            "each round is drawn anew",
        ),
        ("log_every_n_steps", options.log_every_n_steps not in (None, 1), "every round is logged"),
        ("strategy", strategy.lower().startswith(_SHARDING), "every process needs the whole model. Use ddp"),
        ("sync_batchnorm", options.sync_batchnorm, "clients share no batch"),
        ("barebones", options.barebones, "a run's folder is written by callbacks"),
    ]
    for flag, is_refused, reason in rules:
        if is_refused:
            raise ValueError(f"trainer.{flag} cannot be {getattr(options, flag)} here: {reason}")
