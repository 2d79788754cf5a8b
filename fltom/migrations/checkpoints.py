"""The checkpoints of `federate` and `fit`. Version 1 is what 7aee0fa and 7186f06 wrote.

A checkpoint's settings are flat, as in `{"defense.stages.0.clip": 2.0}`. The filter migrates its own state.
"""

import re
from collections.abc import Mapping
from typing import Any

from fltom.core.storage import check_version
from fltom.migrations.configs import FIRST_ALGORITHMS, idle_training_reset

VERSION = 2


def upgrade(checkpoint: dict[str, Any], source: object) -> None:
    """Give a checkpoint that has an `fltom` entry today's form, in place."""
    about = checkpoint["fltom"]
    check_version(source, about["format_version"], VERSION)
    if about["format_version"] == 1:
        if about["command"] == "federate":
            _federation_to_version_2(checkpoint)
        else:
            raise ValueError(
                f"{source} trained a reasoner of belief version 1, and cannot be resumed.\n"
                "Start a new run from the reasoner.safetensors beside it, with --model.weights."
            )
    about["format_version"] = VERSION


def _federation_to_version_2(checkpoint: dict[str, Any]) -> None:
    checkpoint.setdefault("moments", {})
    checkpoint.setdefault("delivered", {})
    checkpoint["starts"] = None
    checkpoint["callbacks"]["FederatedRound"].setdefault("optimizer", {})

    settings = checkpoint["fltom"]["settings"]
    settings.setdefault("quirks.count", 0)
    settings["attackers.count"] = 0
    stages = {key.removesuffix("class_path"): value for key, value in settings.items() if key.endswith(".class_path")}
    for prefix, class_path in stages.items():
        for option, value in FIRST_ALGORITHMS.get(class_path, {}).items():
            settings.setdefault(prefix + option, value)

    model = {key.removeprefix("model."): value for key, value in settings.items() if key.startswith("model.")}
    optimizers = [value for key, value in settings.items() if re.fullmatch(r"quirks\.\d+\.optimizer", key)]
    for option, value in idle_training_reset(model, optimizers).items():
        settings[f"model.{option}"] = value


def comparable_settings(
    stored: Mapping[str, Any], given: Mapping[str, Any], defaults: Mapping[str, Any], successors: Mapping[str, str]
) -> dict[str, Any]:
    """A checkpoint's settings, as today's code would have stored them for the same run.

    An option that came later gets its default. So a new option needs no migration, if its default changes nothing.

    Args:
        stored: The checkpoint's settings.
        given: Those of the run that is to resume it.
        defaults: The default of each option.
        successors: For the checksum of each reasoner that a release shipped, that of the one which now has its name.
    """
    settings = dict(stored)
    for key, default in defaults.items():
        if _sets(given, key) and not _sets(stored, key):
            settings[key] = default
    for key, value in stored.items():
        if value in successors and given.get(key) == successors[value]:
            settings[key] = successors[value]
    # A migrated config names the task that its checkpoint left to be found. The data's checksum shows it is the same.
    if given.get("data.task") == "classification" and settings.get("data.task") is None:
        settings["data.task"] = "classification"
    return settings


def _sets(settings: Mapping[str, Any], option: str) -> bool:
    """Whether the option has a value there. A list or a mapping is stored under longer keys."""
    return any(key == option or key.startswith(f"{option}.") for key in settings)
