"""A run's `config.yaml`.

Version 1 is what 7aee0fa and 7186f06 wrote, and it does not say its version. Neither does a config that a user wrote,
which means what today's manual says and is never migrated. They differ in that a stored config has every setting.
"""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from fltom.core.storage import check_version, read_json

VERSION = 2

# A stored config of version 1 has all of the Trainer's settings, and so these. Nobody writes them all by hand.
_RARE_TRAINER_FLAGS = {
    "barebones",
    "detect_anomaly",
    "limit_predict_batches",
    "min_steps",
    "overfit_batches",
    "plugins",
}

# Where a stored attack or defense lacks one of these options, it did what the value says.
FIRST_ALGORITHMS: dict[str, dict[str, Any]] = {
    "fltom.defenses.reputation.FoolsGold": {"layers": "all", "divide": "weights"},
    "fltom.defenses.outliers.AlignIns": {"weighted": False},
    "fltom.defenses.fldetector.FLDetector": {"rule": "fedavg"},
    "fltom.defenses.fltom.FLToM": {"on_split": "majority"},
    "fltom.attacks.shaped.Neurotoxin": {"longer": 1.0},
    "fltom.attacks.shaped.ThreeDFed": {"longer": 1.0},
}

# Both releases ran a federation with any value of these, to no effect. Now they are refused.
_IDLE_TRAINER_FLAGS = {
    "gradient_clip_algorithm": None,
    "limit_train_batches": None,
    "log_every_n_steps": None,
    "overfit_batches": 0.0,
    "reload_dataloaders_every_n_epochs": 0,
    "sync_batchnorm": False,
}

# With `dataset: digits`, a root with one of these suffixes meant the user's own data, and any other was passed over.
_OWN_SUFFIXES = (".csv", ".tsv", ".tab", ".data", ".npz", ".txt")


def upgrade(config: dict[str, Any], source: Path) -> None:
    """Give a config today's form, in place, and take its version out of it."""
    version = config.pop("format_version", 1 if _has_every_setting(config) else VERSION)
    check_version(source, version, VERSION)
    if version == 1:
        if not _has_every_setting(config):
            raise ValueError(f"{source} is not a run's whole config of version 1: remove its `format_version`")
        if "defense" in config:
            _federation_to_version_2(config)
            _data_to_version_2(config["data"], source.with_name("data.json"))
        elif "attacker_weight" in config["model"]:
            config["model"].setdefault("loss", "smooth-l1")  # the only loss of `fit` in 7aee0fa


def _has_every_setting(config: Mapping[str, Any]) -> bool:
    has_groups = all(isinstance(config.get(group), dict) for group in ("trainer", "model", "data"))
    return has_groups and config["trainer"].keys() >= _RARE_TRAINER_FLAGS


def _federation_to_version_2(config: dict[str, Any]) -> None:
    for member in (*_members(config["defense"], "stages"), *_members(config.get("attack"), "attacks")):
        if options := FIRST_ALGORITHMS.get(member["class_path"]):
            member["init_args"] = options | (member.get("init_args") or {})

    trainer = config["trainer"]
    if trainer["overfit_batches"]:  # its one effect was to score fewer batches
        trainer["limit_val_batches"] = trainer["overfit_batches"]
    if isinstance(trainer.get("val_check_interval"), float):
        trainer["val_check_interval"] = None
    trainer.update(_IDLE_TRAINER_FLAGS)

    quirks = config.setdefault("quirks", [])
    config["model"] |= idle_training_reset(config["model"], [quirk.get("optimizer") for quirk in quirks])


def _data_to_version_2(data: dict[str, Any], description: Path) -> None:
    """Say what both releases took for granted, and is now refused unless it is said."""
    data.setdefault("task", None)
    suffix = Path(data["root"]).suffix.lower()
    if data["task"] is not None:
        return
    if data.get("label_column") is not None or (suffix == ".npz" and _has_scattered_classes(description)):
        data["task"] = "classification"
    elif data["dataset"] == "digits" and suffix not in _OWN_SUFFIXES and not data["proxy_dataset"]:
        data["root"] = "data"  # digits read nothing there


def _has_scattered_classes(description: Path) -> bool:
    """Whether a run's classes were whole numbers with gaps between them, as the values of a quantity are."""
    classes = read_json(description)["classes"] if description.is_file() else []
    return any(isinstance(name, int) and name > len(classes) for name in classes)


def _members(stored: Any, key: str) -> Iterator[dict[str, Any]]:
    """An attack or a defense, and all that it lists under `key`. A name that a user has put in since is passed over."""
    if isinstance(stored, dict) and "class_path" in stored:
        yield stored
        for member in (stored.get("init_args") or {}).get(key, []):
            yield from _members(member, key)


def idle_training_reset(model: Mapping[str, Any], quirk_optimizers: Iterable[str | None]) -> dict[str, Any]:
    """The defaults for those of a version 1 run's `model` settings that had no effect, and would now be refused."""
    reset: dict[str, Any] = {}
    if model.get("epochs"):
        reset["steps"] = 5
    if "sgd" not in (model.get("optimizer", "sgd"), *quirk_optimizers) and model.get("momentum"):
        reset["momentum"] = 0.9
    return reset
