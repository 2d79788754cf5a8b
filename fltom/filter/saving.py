"""The filter's state on disk, and whether a state fits the filter that loads it."""

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from fltom.core.storage import check_version, load_tensors, save_tensors
from fltom.reasoner.network import Reasoner
from fltom.reasoner.store import released_reasoner

VERSION = 2
_HASHED = {"model": "another model", "proxy": "another proxy", "labels": "other labels"}


def write(path: Path, state: Mapping[str, Any]) -> None:
    tensors = {name: it for name, it in state.items() if isinstance(it, Tensor)}
    about = {name: it for name, it in state.items() if name not in tensors}
    save_tensors(path, tensors, kind="filter", version=about.pop("format_version"), **about)


def read(path: Path) -> dict[str, Any]:
    tensors, about = load_tensors(path, kind="filter", version=VERSION)
    return about | tensors


def checked(
    state: Mapping[str, Any], reasoner: Reasoner, fingerprint: str, options: Mapping[str, Any]
) -> Mapping[str, Any]:
    """The state for a filter with this reasoner and these options. Version 1 holds no options to compare."""
    check_version("the filter's state", state.get("format_version"), VERSION)
    if state["reasoner"] != fingerprint:
        if not released_reasoner(state["reasoner"]):
            raise ValueError("this state was saved by a filter with another reasoner: pass that one as `reasoner`")
        # The histories keep their rounds and scores. The states mean nothing to another network.
        state = {**state, "states": torch.full((len(state["states"]), reasoner.width), torch.nan)}
    differences = [
        _HASHED.get(name, f"{name}={then!r} (now {options.get(name)!r})")
        for name, then in state.get("options", {}).items()
        if then != options.get(name)
    ]
    if differences:
        message = f"this state was saved with {', '.join(differences)}; the filter goes on with what it has now"
        warnings.warn(message, RuntimeWarning, stacklevel=3)
    return state
