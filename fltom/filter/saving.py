"""The filter's state on disk, and whether a state fits the filter that loads it."""

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from fltom.core.storage import check_version, load_tensors, packed_tensors, write_whole
from fltom.filter import state_file
from fltom.migrations.filter_state import migrated_filter_state
from fltom.reasoner.network import Reasoner
from fltom.reasoner.store import released_reasoner

VERSION = 3
_HASHED = {"model": "another model", "proxy": "another proxy", "labels": "other labels"}


def write(path: Path, state: Mapping[str, Any]) -> None:
    """As a safetensors file. It holds the secret seed, so it is private."""
    tensors = {name: value for name, value in state.items() if isinstance(value, Tensor)}
    about = {name: value for name, value in state.items() if name not in tensors}
    write_whole(
        path, packed_tensors(tensors, kind="filter", version=about.pop("format_version"), **about), private=True
    )


def read(path: Path) -> dict[str, Any]:
    """A file that `write` wrote, or a state file."""
    if state_file.is_database(path):
        return state_file.read(path, VERSION)
    tensors, about = load_tensors(path, kind="filter", version=VERSION)
    return about | tensors


def checked(
    stored: Mapping[str, Any], reasoner: Reasoner, fingerprint: str, options: Mapping[str, Any]
) -> dict[str, Any]:
    """The state in today's form, for a filter with this reasoner and these options."""
    check_version("the filter's state", stored.get("format_version"), VERSION)
    state = migrated_filter_state(stored)
    if state["reasoner"] != fingerprint:
        if not released_reasoner(state["reasoner"]):
            raise ValueError("this state was saved by a filter with another reasoner: pass that one as `reasoner`")
        # The histories keep their rounds and scores. The states mean nothing to another network.
        state["states"] = torch.full((len(state["states"]), reasoner.width), torch.nan)
    differences = [
        _HASHED.get(name, f"{name}={then!r} (now {options.get(name)!r})")
        for name, then in state["options"].items()
        if then != options.get(name)
    ]
    if differences:
        message = f"this state was saved with {', '.join(differences)}; the filter goes on with what it has now"
        warnings.warn(message, RuntimeWarning, stacklevel=3)
    return state
