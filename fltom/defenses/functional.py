"""Aggregation rules as pure functions of a `(clients, parameters)` tensor.

None changes its input. Each keeps the dtype, and returns finite values when a row holds NaN, Inf or 1e30.
"""

from fltom.core.rules.centres import centered_clipping, geometric_median
from fltom.core.rules.coordinatewise import median, robust_learning_rate, trimmed_mean
from fltom.core.rules.krum import bulyan, multi_krum
from fltom.core.rules.mixing import adaptive_clip, bucketing, nearest_neighbor_mixing
from fltom.core.rules.trust import fltrust

__all__ = [
    "adaptive_clip",
    "bucketing",
    "bulyan",
    "centered_clipping",
    "fltrust",
    "geometric_median",
    "median",
    "multi_krum",
    "nearest_neighbor_mixing",
    "robust_learning_rate",
    "trimmed_mean",
]
