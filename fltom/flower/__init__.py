"""FLToM for Flower: a strategy that wraps any other, a workflow for secure aggregation, and a client mod for each."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

if find_spec("flwr") is None:
    raise ModuleNotFoundError("fltom.flower needs the flower extra: pip install 'fltom[flower]'", name="flwr")

if TYPE_CHECKING:
    from fltom.flower.mod import claims_mod
    from fltom.flower.secure_client import secure_mod
    from fltom.flower.secure_workflow import SecureGroupsWorkflow
    from fltom.flower.strategy import FLToMStrategy

__all__ = ["FLToMStrategy", "SecureGroupsWorkflow", "claims_mod", "secure_mod"]
_MODULES = {
    "FLToMStrategy": "strategy",
    "SecureGroupsWorkflow": "secure_workflow",
    "claims_mod": "mod",
    "secure_mod": "secure_client",
}


def __getattr__(name: str) -> Any:
    # A client starts a process for each message, and should not wait for the reasoner's libraries.
    if name not in __all__:
        raise AttributeError(f"module 'fltom.flower' has no attribute {name!r}")
    return getattr(import_module(f"fltom.flower.{_MODULES[name]}"), name)
