"""The files that change when the reasoner's features do: corpora, rounds' records, and its weights.

Version 1 of each is what 7aee0fa wrote. It had the first 18 features of version 2, which is that of 7186f06.
Each function changes what was read from a file, in place.
"""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

_FEATURES_OF_VERSION_2 = 258


def upgrade_corpus(tensors: dict[str, Tensor], about: dict[str, Any]) -> None:
    """Version 1 has tables of `(rounds, clients, ...)`, where later ones have a row for each entry."""
    if about["format_version"] > 1:
        return
    for scenario in range(len(about["scenes"])):
        rounds, clients = torch.ones_like(tensors[f"{scenario}/truth"]).nonzero(as_tuple=True)
        for table in ("verified", "claimed", "truth", "figures"):
            tensors[f"{scenario}/{table}"] = tensors[f"{scenario}/{table}"].flatten(0, 1)
        tensors[f"{scenario}/figures"] = _with_unknown_features(tensors[f"{scenario}/figures"])
        tensors[f"{scenario}/rounds"] = rounds
        tensors[f"{scenario}/clients"] = clients
        tensors[f"{scenario}/costs"] = torch.ones(len(rounds))
    recipe = about["recipe"]
    recipe["task"] = "detection" if recipe["data"]["dataset"] == "detection" else "classification"


def upgrade_case(tensors: dict[str, Tensor], about: dict[str, Any]) -> None:
    """Version 1 has no evidence, and did not store its threshold, so it gets that release's default."""
    if about["format_version"] > 1:
        return
    about["threshold"] = 0.5
    for verdict in about["verdicts"].values():
        verdict["evidence"] = []
    if tensors:  # a round in which the reasoner read nobody has none
        tensors["figures"] = _with_unknown_features(tensors["figures"])


def _with_unknown_features(features: Tensor) -> Tensor:
    return pad(features, (0, _FEATURES_OF_VERSION_2 - features.shape[-1]), value=torch.nan)


def upgrade_weights(tensors: dict[str, Tensor], untrained: Mapping[str, Tensor]) -> None:
    """Version 1 reads fewer inputs, and does not compare the clients' histories.

    It becomes today's network with zero weights on the later inputs, and a comparison that adds zero. So it gives the
    same scores, and can be trained on. `untrained` holds the weights of a new network of its size.
    """
    first_layer = "belief.embed.0.weight"
    later_inputs = untrained[first_layer].shape[1] - tensors[first_layer].shape[1]
    tensors[first_layer] = pad(tensors[first_layer], (0, later_inputs))
    for name, weights in untrained.items():
        if name.startswith("comparison.merge.2."):
            tensors[name] = torch.zeros_like(weights)
        elif name.startswith("comparison."):
            tensors[name] = weights
