"""What the server knows beyond a belief, because it holds the weights: scale-free features of each upload.

They are measurements, and none decides anything. Any change to their meaning raises the format versions of the corpus,
of a round's record and of the reasoner's weights.
"""

import torch
from torch import Tensor

from fltom.reasoner.features.labelling import Patterns, anchor_features, camp_features, label_features, pair_features
from fltom.reasoner.features.observation import Observation
from fltom.reasoner.features.outputs import output_features
from fltom.reasoner.features.running import Means
from fltom.reasoner.features.trail import admission_features, trail_features
from fltom.reasoner.features.triggers import trigger_features
from fltom.reasoner.features.updates import distance_features, weight_features

GROUPS = {  # and how many features each has, in their order
    "weights": 7,
    "labelling": 11,
    "distances": 5,
    "outputs": 32,
    "camps": 25,
    "pairs": 42,
    "trail": 22,
    "admission": 3,
    "sizes": 2,
    "trusted": 11,
    "labels": 10,
    "triggers": 88,
}
FEATURES = sum(GROUPS.values())
FIRST_FEATURES = GROUPS["weights"] + GROUPS["labelling"]  # these enter the inputs in ways of their own


def place(group: str) -> slice:
    """
    >>> place("labelling")
    slice(7, 18, None)
    """
    start = sum(list(GROUPS.values())[: list(GROUPS).index(group)])
    return slice(start, start + GROUPS[group])


def features_of(seen: Observation, means: Means) -> Tensor:
    """`(clients, FEATURES)`. What is not known is NaN. This round goes into `means`."""
    patterns = Patterns(seen.changes, seen.logits)
    groups = [
        weight_features(seen),
        patterns.features,
        distance_features(seen),
        output_features(seen),
        camp_features(patterns, means),
        pair_features(patterns, seen, means),
        trail_features(seen, means),
        admission_features(means),
        list(seen.sizes.log().T / 2 - torch.tensor([[2.5], [1.0]])),
        anchor_features(patterns, seen, means),
        label_features(seen, means),
        trigger_features(seen, means),
    ]
    unknown = torch.full((len(seen.changes),), torch.nan)
    columns = (it for group, size in zip(groups, GROUPS.values(), strict=True) for it in group or [unknown] * size)
    return torch.stack([it.float().expand_as(unknown) for it in columns], 1).clamp(-1e4, 1e4)
