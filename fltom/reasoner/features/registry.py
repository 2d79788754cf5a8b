"""The features by name, and what each group of them is computed from."""

from collections.abc import Callable, Iterable, Mapping
from enum import Enum, auto
from typing import Any, TypeVar

from torch import Tensor

from fltom.belief.definition import Form
from fltom.core.columns import Columns
from fltom.reasoner.features.observation import Observation

Parts = dict[str, Tensor]
Function = TypeVar("Function", bound=Callable[[Any], Tensor | Parts | None])

LARGEST = 1e4  # of a feature's values, which a corpus holds in half precision


class Source(Enum):
    BELIEFS = auto()  # the clients' and the global one, now and in earlier rounds
    CLAIMS = auto()  # beside the verified beliefs
    WEIGHTS = auto()  # which a server may lack
    SERVER = auto()  # what it is told, and whom it admitted


GROUPS = {
    "setting": Source.BELIEFS,
    "outputs": Source.BELIEFS,
    "shares": Source.BELIEFS,
    "labelling": Source.BELIEFS,
    "camps": Source.BELIEFS,
    "pairs": Source.BELIEFS,
    "belief_trail": Source.BELIEFS,
    "trusted": Source.BELIEFS,
    "claims": Source.CLAIMS,
    "updates": Source.WEIGHTS,
    "update_trail": Source.WEIGHTS,
    "triggers": Source.WEIGHTS,
    "labels": Source.SERVER,
    "sizes": Source.SERVER,
    "admission": Source.SERVER,
}

FEATURES: dict[str, Callable[[Observation], Tensor | Parts | None]] = {}


def feature(group: str, *, of: Callable[[Observation], Any] = lambda seen: seen) -> Callable[[Function], Function]:
    """Register a function as the feature `group.function`.

    It returns a value for each client or one for all; or a dict of such parts; or None, if it cannot be known.

    Args:
        group: One of `GROUPS`.
        of: The function is given this of the observation. Where that is None, the feature is unknown.
    """
    if group not in GROUPS:
        raise ValueError(f"a feature's group is one of {', '.join(GROUPS)}, not {group!r}")

    def register(function: Function) -> Function:
        name = f"{group}.{function.__name__}"
        if name in FEATURES:
            raise ValueError(f"there is a feature {name} already")
        FEATURES[name] = lambda seen: None if (given := of(seen)) is None else function(given)
        return function

    return register


def group_of(name: str) -> str:
    return name.partition(".")[0]


def feature_of(column: str) -> str:
    """
    >>> feature_of("outputs.harm.entropy"), feature_of("outputs.size")
    ('outputs.harm', 'outputs.size')
    """
    return ".".join(column.split(".")[:2])


def computable_again(form: Form) -> list[str]:
    """The features that stored beliefs of this form give."""
    sources = {Source.CLAIMS, Source.BELIEFS} if form.version == Form().version else {Source.CLAIMS}
    return [name for name in FEATURES if GROUPS[group_of(name)] in sources]


def features_of(seen: Observation, names: Iterable[str] | None = None) -> Columns:
    """The columns of these features, by default of all. An unknown one has none. This round goes into `seen.means`."""
    columns: Parts = {}
    for name in FEATURES if names is None else names:
        found = FEATURES[name](seen)
        if isinstance(found, Mapping):
            columns |= {f"{name}.{part}": values for part, values in found.items()}
        elif found is not None:
            columns[name] = found
    features = Columns.of(columns, len(seen.beliefs))
    return features._replace(values=features.values.clamp(-LARGEST, LARGEST))
