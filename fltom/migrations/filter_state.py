"""The filter's state, from a file, a state dict or a run's checkpoint."""

import re
from collections.abc import Mapping
from typing import Any

import torch

from fltom.core.seeds import derive, secret_seed

_OF_WEIGHTS = re.compile(r"^(means/\d/\w+/)(weights|anchor|length|update|log length|direction|signs|alike|layer \d)$")


def _from_version_1(state: dict[str, Any]) -> dict[str, Any]:
    """It has no controls and no options to compare. The running means and the recent steps start anew."""
    controls: dict[str, Any] = {"overrides": {}, "forgotten": {}, "max_dropped": None}
    running = {"means": [[0, 0, []], [0, 0, []]], "steps": [], "held_back": []}
    return state | controls | running | {"options": {}, "broadcast": None, "format_version": 2}


def _from_version_2(state: dict[str, Any]) -> dict[str, Any]:
    """Nobody has earned a longer bound yet, and the running means of the weights get their prefix.

    The default seed was 0, which clients know, so a secret one takes its place. The challenges of the last round and
    the next may have been sent out already, and stay.
    """
    del state["held_back"]
    state = {_OF_WEIGHTS.sub(r"\1weights: \2", key): value for key, value in state.items()}
    state |= {"lengths": torch.ones_like(state["scores"]), "announced": [], "format_version": 3}
    state["groups"] = {"round": 0, "dealt": [], "results": []}
    state |= {"camps": {"served": False, "choice": None}, "camps/before": None, "camps/after": None}
    state |= {"repair": {"repaired": 0, "tried": 0}, "trace": []}
    if state["options"].get("on_split") == "majority":  # it was the default, so today's is no change to warn of
        state["options"] = {name: value for name, value in state["options"].items() if name != "on_split"}
    if state["seed"] == 0:
        rounds = (state["round"], state["round"] + 1)
        state["announced"] = [[round, derive(0, "challenge", round)] for round in rounds]
        state["seed"] = secret_seed()
    return state


_STEPS = {1: _from_version_1, 2: _from_version_2}


def migrated_filter_state(stored: Mapping[str, Any]) -> dict[str, Any]:
    state = dict(stored)
    while step := _STEPS.get(state["format_version"]):
        state = step(state)
    return state
