"""Other people's inputs: a proxy in any usual form, and how a model is called with it."""

import inspect
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, IterableDataset

from fltom.core.seeds import seeded

Inputs = Tensor | dict[str, Tensor]
Proxy = Tensor | np.ndarray | Mapping[str, Any] | DataLoader[Any]

MOST_LOADED = 4096  # inputs that are taken from a DataLoader
_LABELS = ("label", "labels", "label_ids")
_TARGETS = ("y", "target", "targets", "mask", "masks", "seg", "segmentation")  # unless `forward` asks for them
_GRAPH_LIBRARIES = ("torch_geometric", "dgl")


def mapped(inputs: Inputs, change: Callable[[Tensor], Tensor]) -> Inputs:
    return change(inputs) if isinstance(inputs, Tensor) else {name: change(tensor) for name, tensor in inputs.items()}


def _tensors(inputs: Inputs) -> list[Tensor]:
    return [inputs] if isinstance(inputs, Tensor) else list(inputs.values())


def first_tensor(inputs: Inputs) -> Tensor:
    return _tensors(inputs)[0]


def count(inputs: Inputs) -> int:
    return len(first_tensor(inputs))


def _holds_graphs(batch: Any) -> bool:
    if isinstance(batch, tuple | list):
        return bool(batch) and _holds_graphs(batch[0])
    if isinstance(batch, Mapping) and "edge_index" in batch:
        return True
    return any(base.__module__.partition(".")[0] in _GRAPH_LIBRARIES for base in type(batch).__mro__)


def _inputs_of(batch: Any) -> Inputs:
    if _holds_graphs(batch):
        raise ValueError(
            "the proxy holds graphs, and graphs are not read: each input must be one row of the proxy's tensors, "
            "as it is for graphs that are padded to dense ones"
        )
    if isinstance(batch, Mapping):
        arrays = {name: value for name, value in batch.items() if isinstance(value, Tensor | np.ndarray)}
        return {name: torch.as_tensor(array) for name, array in arrays.items() if name not in _LABELS}
    if isinstance(batch, Tensor | np.ndarray):
        return torch.as_tensor(batch)
    raise ValueError(
        f"the proxy must be a tensor or a dict of tensors, or give those as a DataLoader, not {type(batch).__name__}"
    )


def _rows(loader: DataLoader[Any]) -> list[int] | None:
    """Those of its data set that it gives, if it says so."""
    if isinstance(loader.dataset, IterableDataset) or not hasattr(loader.batch_sampler, "sampler"):
        return None
    return sorted(set(loader.batch_sampler.sampler))  # type: ignore[union-attr]


def stride_of(proxy: Proxy) -> int:
    """Of a large DataLoader, one input in this many is taken."""
    with seeded("proxy"):
        rows = _rows(proxy) if isinstance(proxy, DataLoader) else None
    return max(1, math.ceil(len(rows or ()) / MOST_LOADED))


def _loaded(loader: DataLoader[Any]) -> Inputs:
    """In the data set's order, so that a client who shuffles gets the server's probes; as one batch, for padding."""
    batches: Any = loader
    if (rows := _rows(loader)) is not None:
        rows = rows[:: stride_of(loader)]
        batches = [loader.collate_fn([loader.dataset[row] for row in rows])] if rows else []
    parts: list[Inputs] = []
    for batch in batches:
        parts.append(_checked(_inputs_of(batch[0] if isinstance(batch, tuple | list) else batch)))
        if sum(map(count, parts)) >= MOST_LOADED:
            break
    if not parts or isinstance(parts[0], dict):
        return {name: torch.cat([part[name] for part in parts]) for name in (parts[0] if parts else ())}  # type: ignore[index]
    return torch.cat(parts)  # type: ignore[arg-type]


def _checked(inputs: Inputs) -> Inputs:
    sizes = {len(tensor) if tensor.ndim else 0 for tensor in _tensors(inputs)}
    if len(sizes) != 1 or 0 in sizes:
        raise ValueError("the proxy must hold at least one input, and as many in each of its tensors")
    if not all(tensor.isfinite().all() for tensor in _tensors(inputs)):
        raise ValueError("the proxy holds values that are not finite")
    return inputs


def read_proxy(proxy: Proxy) -> Inputs:
    with seeded("proxy"):  # for a loader's random transforms, and to leave the caller's generator alone
        return _checked(_loaded(proxy) if isinstance(proxy, DataLoader) else _inputs_of(proxy))


def placed(proxy: Inputs, rows: Tensor, model: nn.Module) -> Inputs:
    """These rows, on the model's device and in its precision."""
    like = max(
        (parameter for parameter in model.parameters() if parameter.is_floating_point()), key=Tensor.element_size
    )
    return mapped(
        proxy, lambda tensor: tensor[rows].to(like.device, like.dtype if tensor.is_floating_point() else None)
    )


def outputs_of(model: nn.Module, inputs: Inputs) -> Any:
    inputs = mapped(inputs, torch.clone)  # a model may work in place
    if isinstance(inputs, Tensor):
        return model(inputs)
    taken = inspect.signature(model.forward).parameters
    if any(argument.kind is argument.VAR_KEYWORD for argument in taken.values()):
        return model(**inputs)
    named = {name: tensor for name, tensor in inputs.items() if name in taken}
    return model(**named) if named else model(inputs)


def only_input(model: nn.Module, proxy: Inputs) -> Tensor | None:
    """Of a dict whose keys `forward` does not name, the one tensor that is not a target or an id, if there is one."""
    if isinstance(proxy, Tensor) or not proxy.keys().isdisjoint(inspect.signature(model.forward).parameters):
        return None
    tensors = [tensor for name, tensor in proxy.items() if name not in _TARGETS]
    if len(tensors) > 1:
        tensors = [tensor for tensor in tensors if tensor.ndim > 1]
    return tensors[0] if len(tensors) == 1 else None
