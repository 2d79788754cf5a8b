"""The files that change with the belief and the reasoner's features: corpora, rounds' records, and its weights.

Version 1 of each is what 7aee0fa wrote, and version 2 what 7186f06 did. Both hold beliefs of version 1, which stay as
they are, and features by position, which get their names. Each function changes what was read from a file, in place.
"""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from fltom.migrations.feature_names import NAMES

_FORM = {"additive": False, "has_probabilities": True, "version": 1}


def _as_rounded(name: str, beliefs: Tensor, steps: Tensor) -> dict[str, Tensor]:
    """They were not rounded to 8 bits, so their levels are no whole numbers."""
    steps = steps.float().view(-1, 1, 1)
    return {f"{name}/levels": beliefs, f"{name}/lows": torch.zeros_like(steps), f"{name}/steps": steps}


def upgrade_corpus(tensors: dict[str, Tensor], about: dict[str, Any]) -> None:
    if about["format_version"] > 2:
        return
    if about["format_version"] == 1:
        _corpus_to_version_2(tensors, about)
    tensors |= _as_rounded("beliefs", tensors.pop("beliefs"), tensors.pop("sizes"))
    recipe = about["recipe"]
    recipe["setting"] = "detector" if "source" in recipe else recipe.get("series", "ordinary")
    tensors["classes"] = torch.empty(len(tensors["global_beliefs"]), 0, dtype=torch.int64)
    about |= {"form": _FORM, "computed": [], "scenarios": []}
    for number, attack in enumerate(about["scenes"]):
        features = tensors[f"{number}/features"] = tensors.pop(f"{number}/figures")
        tensors[f"{number}/trusted"] = torch.zeros(len(features), dtype=torch.bool)
        about["scenarios"].append({"attack": attack, "features": NAMES[: features.shape[1]]})


def _corpus_to_version_2(tensors: dict[str, Tensor], about: dict[str, Any]) -> None:
    """Version 1 has tables of `(rounds, clients, ...)`, where later ones have a row for each entry."""
    for scenario in range(len(about["scenes"])):
        rounds, clients = torch.ones_like(tensors[f"{scenario}/truth"]).nonzero(as_tuple=True)
        for table in ("verified", "claimed", "truth", "figures"):
            tensors[f"{scenario}/{table}"] = tensors[f"{scenario}/{table}"].flatten(0, 1)
        tensors[f"{scenario}/rounds"] = rounds
        tensors[f"{scenario}/clients"] = clients
        tensors[f"{scenario}/costs"] = torch.ones(len(rounds))
    recipe = about["recipe"]
    recipe["task"] = "detection" if recipe["data"]["dataset"] == "detection" else "classification"


def upgrade_case(tensors: dict[str, Tensor], about: dict[str, Any]) -> None:
    """Version 1 has no evidence, and did not store its threshold, so it gets that release's default."""
    if about["format_version"] > 2:
        return
    if about["format_version"] == 1:
        about["threshold"] = 0.5
        for verdict in about["verdicts"].values():
            verdict["evidence"] = []
    if not tensors:  # a round in which the reasoner read nobody has none
        return
    renamed = {"seats": "members", "figures": "features", "pasts": "past_states", "inputs": "proxy_rows"}
    for old, new in (renamed | {"chances": "probabilities"}).items():
        tensors[new] = tensors.pop(old)
    ones = torch.ones(len(tensors["verified"]))
    tensors |= _as_rounded("beliefs", tensors.pop("verified"), ones) | _as_rounded(
        "claims", tensors.pop("claims"), ones
    )
    tensors |= {"trusted": torch.zeros_like(ones).bool(), "classes": torch.empty(0, dtype=torch.int64)}
    about |= {"form": _FORM, "features": NAMES[: tensors["features"].shape[1]], "means": [0, 0, []]}


def upgrade_weights(tensors: dict[str, Tensor], untrained: Mapping[str, Tensor]) -> None:
    """Version 1 reads fewer inputs, and does not compare the clients' histories.

    It becomes version 2 with zero weights on the later inputs, and a comparison that adds zero, so it gives the same
    scores. `untrained` holds the weights of a new network of its size.
    """
    first_layer = "belief.embed.0.weight"
    later_inputs = untrained[first_layer].shape[1] - tensors[first_layer].shape[1]
    tensors[first_layer] = pad(tensors[first_layer], (0, later_inputs))
    for name, weights in untrained.items():
        if name.startswith("comparison.merge.2."):
            tensors.setdefault(name, torch.zeros_like(weights))
        elif name.startswith("comparison."):
            tensors.setdefault(name, weights)
