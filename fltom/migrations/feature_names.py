"""The names of the features that 7186f06 stored by position, in its groups. 7aee0fa had the first two groups."""

import torch
from torch import Tensor

from fltom.core.columns import Columns


def _parts(feature: str, parts: str) -> list[str]:
    return [f"{feature}.{part}" for part in parts.split()]


def _with_running(feature: str, parts: str) -> list[str]:
    return _parts(feature, parts) + [f"{feature}.running_{part}" for part in parts.split()]


_MATCH = "own margin mean_margin"
_HARM = "accuracy answers divergence entropy"
_PAIR = """now over peculiar others_peculiar reverse answers model peers taken peculiar_taken gap
    new_model new_peers new_prior new_others_prior new_frequency
    old_model old_peers old_prior old_others_prior old_frequency"""
_LAYER = """energy_excess energy_faint energy_strongest energy_gap energy_input energy_unit
    sharing_updates sharing_updates_group sharing_inputs sharing_inputs_group sharing_beyond_classes sharing_classes"""


def _layer(feature: str) -> list[str]:
    return _with_running(feature, _LAYER) + _parts(feature, "spread_of_updates spread_of_inputs")


GROUPS = {
    "weights": [
        *_parts("updates", "length towards_model agreement.cosine agreement.signs"),
        *_parts("updates", "likeness.nearest likeness.oddness sparsity.evenness"),
    ],
    "labelling": [
        *_parts("labelling.plain", _MATCH),
        *_parts("labelling.coarse", f"{_MATCH} peers_margin"),
        *_parts("labelling.fine", f"{_MATCH} peers_margin"),
    ],
    "distances": _parts("updates", "likeness.unexplained from_middle sparsity.zeros buffers.variances buffers.others"),
    "outputs": [
        *_parts("outputs.size", "particular prior"),
        *_parts("setting", "model.spread task.classes task.quantities"),
        *_parts("outputs.along_model", "cosine gain"),
        *_parts("outputs.agreement", "particular whole"),
        *_parts("outputs.likeness", "unexplained nearest"),
        *_parts("outputs.harm", _HARM),
        *_parts("outputs.particular_harm", _HARM),
        *_parts("outputs.focus", "narrowness confidence agreement gain gain_where_sure gain_where_unsure"),
        *_parts("shares.favoured", "highest lowest in_model in_any_other in_others"),
        *_parts("shares.agreement", "cosine distance"),
    ],
    "camps": [
        *_parts("labelling.with_model", f"{_MATCH} mean_own"),
        *_parts("labelling.with_peers", f"{_MATCH} mean_own"),
        *_parts("camps.with_larger", f"{_MATCH} mean_own"),
        *_parts("camps.with_smaller", f"{_MATCH} mean_own"),
        *_parts("camps.with_larger_now", _MATCH),
        *_parts("camps.membership", "weight side"),
        *_parts("camps.between", "mean_own mean_margin"),
        *_parts("camps.shared_confusion", "larger model"),
    ],
    "pairs": _parts("pairs.most_peculiar", _PAIR) + _parts("pairs.most_renamed", _PAIR),
    "trail": [
        *_with_running("update_trail.conduct", "response recoil lead support"),
        *_parts("update_trail.along_step", "standard plain length"),
        *_parts("update_trail.growth", "cohort own"),
        *_parts("update_trail.steadiness", "last length agreement plain_agreement nearest lead"),
        *_parts("setting.past", "rounds absence age"),
    ],
    "admission": _parts("admission.kept_out", "last running cohort"),
    "sizes": _parts("sizes.claimed", "samples steps"),
    "trusted": [
        "trusted.itself",
        *_parts("trusted.now", _MATCH),
        *_parts("trusted.running", "near wider beside_theirs"),
        *_parts("updates.to_trusted", "now running"),
        *_parts("trusted.camp", "theirs same"),
    ],
    "labels": [
        *_parts("labels.running_fit", f"{_MATCH} mean_own"),
        *_parts("labels.fit", "own cosine mending model"),
        *_parts("labels.right_camp", "larger same"),
    ],
    "triggers": [
        *_layer("triggers.first_layer"),
        *_layer("triggers.second_layer"),
        *_layer("triggers.late_layer"),
        *_parts("shares.company", "nearest group"),
        *_with_running("shares.drift", "size rise nearest group"),
    ],
}
NAMES = [name for names in GROUPS.values() for name in names]


def in_groups(features: Columns) -> dict[str, Tensor]:
    """As that release had them: a group was unknown as a whole wherever its first feature was."""
    groups = {group: features.pick(names) for group, names in GROUPS.items()}
    return {group: torch.where(values[..., :1].isnan(), torch.nan, values) for group, values in groups.items()}
