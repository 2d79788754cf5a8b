"""FLToM: work out each federated client's intention, and drop the malicious ones before aggregation."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fltom.repair import repair  # at once, or the package of that name would take the function's place

if TYPE_CHECKING:
    from fltom.belief.claims import extract_belief
    from fltom.belief.definition import Belief
    from fltom.core.intention import Evidence, Intention, Verdict
    from fltom.filter.explanation import Explanation
    from fltom.filter.guard import FLToMFilter
    from fltom.rehearsal.rehearsing import rehearse

__all__ = [
    "Belief",
    "Evidence",
    "Explanation",
    "FLToMFilter",
    "Intention",
    "Verdict",
    "extract_belief",
    "rehearse",
    "repair",
]

_HOMES = {
    "Belief": "belief.definition",
    "Evidence": "core.intention",
    "Explanation": "filter.explanation",
    "extract_belief": "belief.claims",
    "FLToMFilter": "filter.guard",
    "Intention": "core.intention",
    "rehearse": "rehearsal.rehearsing",
    "Verdict": "core.intention",
}


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that `fltom --help` does not wait for torch.
    if name not in _HOMES:
        raise AttributeError(f"module 'fltom' has no attribute {name!r}")
    return getattr(import_module(f"fltom.{_HOMES[name]}"), name)
