"""FLToM for NVFlare: an aggregator for `FedAvgRecipe(aggregator=...)` and the recipes like it."""

from importlib.util import find_spec

if find_spec("nvflare") is None:
    raise ModuleNotFoundError("fltom.nvflare needs the nvflare extra: pip install 'fltom[nvflare]'", name="nvflare")

from fltom.nvflare.aggregator import FLToMAggregator

__all__ = ["FLToMAggregator"]
