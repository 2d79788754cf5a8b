"""Scale-free measurements of each client, by name. None decides anything.

A feature is a function of a round's `Observation` under `@feature(group)`. Weights, corpora and rounds' records refer
to it by its name, so one whose meaning changes must get a new name.
"""

from fltom.reasoner.features import (  # noqa: F401 (importing a module registers its features)
    anchors,
    camps,
    claims,
    labelling,
    outputs,
    pairs,
    setting,
    shares,
    trails,
    triggers,
    updates,
)
from fltom.reasoner.features.observation import Observation
from fltom.reasoner.features.registry import FEATURES, GROUPS, Source, feature, features_of

__all__ = ["FEATURES", "GROUPS", "Observation", "Source", "feature", "features_of"]
