"""Reasoner weights on disk."""

import hashlib
from importlib.resources import files
from pathlib import Path
from typing import Any

import torch

from fltom.belief.definition import BELIEF_VERSION, check_belief_version
from fltom.core.storage import load_tensors, save_tensors
from fltom.reasoner.network import Reasoner

FORMAT_VERSION = 1
SHIPPED = ("zero-shot", "zero-shot-binary")


def reasoner_path(name: str | Path | None) -> Path:
    """The file of a shipped reasoner, or the user's own; by default the five-class one."""
    name = name or SHIPPED[0]
    return (
        Path(str(files("fltom.reasoner.weights") / f"{name}.safetensors"))
        if name in SHIPPED
        else Path(name).expanduser()
    )


def fingerprint(reasoner: Reasoner) -> str:
    return hashlib.sha256(b"".join(it.numpy().tobytes() for it in reasoner.state_dict().values())).hexdigest()


def save_reasoner(reasoner: Reasoner, path: Path, recipe: dict[str, Any]) -> None:
    about = {"belief_version": BELIEF_VERSION, "classes": reasoner.classes, "width": reasoner.width, "recipe": recipe}
    save_tensors(path, reasoner.state_dict(), kind="reasoner", version=FORMAT_VERSION, **about)


def load_reasoner(name: str | Path | None) -> tuple[Reasoner, dict[str, Any]]:
    """The frozen reasoner, and the recipe that it was trained by."""
    path = reasoner_path(name)
    tensors, about = load_tensors(path, kind="reasoner", version=FORMAT_VERSION)
    check_belief_version(path, about["belief_version"])
    with torch.random.fork_rng(devices=[]):  # making a network draws from the caller's generator
        reasoner = Reasoner(about["classes"], about["width"])
    reasoner.load_state_dict(tensors)
    return reasoner.eval().requires_grad_(False), about["recipe"]
