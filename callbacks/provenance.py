"""What a checkpoint was made by, so that a resume with other settings is refused and never half applied."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from pickle import UnpicklingError
from typing import Any
from zipfile import BadZipFile, ZipFile

import torch
from lightning import Callback, Trainer

from fltom.migrations.checkpoints import VERSION, comparable_settings, upgrade


def _leaves(value: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(value, list | tuple):
        yield f"{key}.count", len(value)
    if isinstance(value, dict | list | tuple):
        for name, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(inner, key if name == "init_args" else f"{key}.{name}".lstrip("."))
    else:
        yield key, value


class Provenance(Callback):
    """Stores a command's settings in each of its checkpoints."""

    def __init__(self, command: str, settings: dict[str, Any]) -> None:
        self._own = {"format_version": VERSION, "command": command, "settings": dict(_leaves(settings))}

    def on_save_checkpoint(self, trainer: Trainer, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        checkpoint["fltom"] = self._own

    def check(self, path: Path, defaults: dict[str, Any], successors: Mapping[str, str]) -> int:
        """Raise unless the checkpoint can be resumed with these settings. Returns how many epochs it has done.

        `defaults` are those of its options, and `successors` the checksums that may take the place of others.
        """
        if not path.is_file():
            raise FileNotFoundError(f"there is no checkpoint at {path}")
        try:
            with ZipFile(path) as archive:  # torch writes each part's checksum, and reads none
                if archive.testzip():
                    raise ValueError(f"{path} is damaged: a part of it does not have its checksum")
            checkpoint = torch.load(path, map_location="cpu", weights_only=True)
        except (BadZipFile, RuntimeError, UnpicklingError, EOFError, OSError) as error:
            raise ValueError(f"{path} is cut off, or is not a checkpoint of plain tensors") from error
        theirs = checkpoint.get("fltom", {}) if isinstance(checkpoint, dict) else {}
        if theirs.get("command") != self._own["command"]:
            raise ValueError(f"{path} is not a checkpoint of `fltom {self._own['command']}`")
        upgrade(checkpoint, path)
        now: Any = self._own["settings"]
        for key, before in comparable_settings(theirs["settings"], now, dict(_leaves(defaults)), successors).items():
            value = "a list" if f"{key}.count" in now else now.get(key)
            if value != before:
                raise ValueError(
                    f"{path} was made with {key} = {before}, and cannot go on with {value}.\n"
                    "Resume with the same settings, or start a new run without --ckpt_path."
                )
        return int(checkpoint["epoch"]) + 1
