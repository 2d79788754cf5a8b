"""Reasoner weights on disk."""

import hashlib
from collections.abc import Iterable
from importlib.resources import files
from pathlib import Path
from typing import Any

from torch import Tensor

from fltom.belief.definition import BELIEF_VERSION, check_belief_version
from fltom.core.seeds import seeded
from fltom.core.storage import load_tensors, save_tensors
from fltom.migrations.channel_inputs import ChannelInputs
from fltom.migrations.reasoning import upgrade_weights
from fltom.reasoner.inputs import FeatureInputs
from fltom.reasoner.network import Reasoner

FORMAT_VERSION = 3
_PROBE_LAYER = ("belief.probe.weight", "belief.probe.bias")
SHIPPED = ("zero-shot", "zero-shot-binary")
# Their shipped reasoners are kept, for the rounds' records and filter states that name them.
RELEASES = ("7aee0fa", "7186f06")


def reasoner_path(name: str | Path | None) -> Path:
    """The file of a shipped reasoner, or the user's own; by default the five-class one."""
    name = name or SHIPPED[0]
    return (
        Path(str(files("fltom.reasoner.weights") / f"{name}.safetensors"))
        if name in SHIPPED
        else Path(name).expanduser()
    )


def _digest(tensors: Iterable[Tensor]) -> str:
    return hashlib.sha256(b"".join(tensor.numpy().tobytes() for tensor in tensors)).hexdigest()


def fingerprint(reasoner: Reasoner) -> str:
    """By which records and filter states name a reasoner. A migration of its weights does not change it."""
    return reasoner.stored_fingerprint or _digest(reasoner.state_dict().values())


def save_reasoner(reasoner: Reasoner, path: Path, recipe: dict[str, Any]) -> None:
    about = {"belief_version": BELIEF_VERSION, "classes": reasoner.classes, "width": reasoner.width, "recipe": recipe}
    tensors, version = reasoner.state_dict(), FORMAT_VERSION
    if isinstance(reasoner.inputs, ChannelInputs):  # it was trained on from one of version 2, and stays one
        tensors, version = tensors | dict(zip(_PROBE_LAYER, reasoner.inputs.probe_layer, strict=True)), 2
    else:
        about["features"] = list(reasoner.inputs.features)
    save_tensors(path, tensors, kind="reasoner", version=version, **about)


def load_reasoner(name: str | Path | None) -> tuple[Reasoner, dict[str, Any]]:
    """The frozen reasoner, and the recipe that it was trained by."""
    path = reasoner_path(name)
    tensors, about = load_tensors(path, kind="reasoner", version=FORMAT_VERSION)
    check_belief_version(path, about["belief_version"])
    is_earlier = about["format_version"] < FORMAT_VERSION
    probe_layer = [tensors.pop(name) for name in _PROBE_LAYER] if is_earlier else []
    inputs = ChannelInputs(*probe_layer) if is_earlier else FeatureInputs.checked(about["features"], path)
    with seeded(0):  # making a network would draw from the caller's generator
        reasoner = Reasoner(inputs, about["classes"], about["width"])
    if is_earlier:
        untrained = reasoner.state_dict()
        reasoner.stored_fingerprint = _digest([*probe_layer, *(tensors[name] for name in untrained if name in tensors)])
        upgrade_weights(tensors, untrained)
    reasoner.load_state_dict(tensors)
    return reasoner.eval().requires_grad_(False), about["recipe"]


def successors() -> dict[Path, Path]:
    """For the file of each reasoner that an earlier release shipped, the one that now has its name."""
    return {
        reasoner_path(name).with_stem(f"{name}-{release}"): reasoner_path(name)
        for release in RELEASES
        for name in SHIPPED
    }


def released_reasoner(wanted: str) -> Reasoner | None:
    """The reasoner with this fingerprint that an earlier release shipped, if any."""
    return next((reasoner for reasoner, _ in map(load_reasoner, successors()) if fingerprint(reasoner) == wanted), None)
