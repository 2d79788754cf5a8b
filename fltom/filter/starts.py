"""Uploads that were trained from another state than the global one, as late ones are."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from fltom.core.layout import State
from fltom.filter.uploads import UploadReader, loaded


def moved_as(origin: Tensor, start: Tensor, end: Tensor, *, is_variance: bool = False) -> Tensor:
    """`origin`, after the step that led from `start` to `end`. A variance takes it as a factor, and stays positive.

    >>> moved_as(torch.tensor([1.0, -torch.inf]), torch.tensor([4.0, -torch.inf]), torch.tensor([2.0, -torch.inf]))
    tensor([-1., -inf])
    >>> moved_as(torch.tensor(1.0), torch.tensor(4.0), torch.tensor(2.0), is_variance=True)
    tensor(0.5000)
    """
    if origin.dtype == torch.bool:
        return end
    wide = torch.promote_types(origin.dtype, torch.float32) if origin.is_floating_point() else origin.dtype
    origin, start, end = (tensor.detach().to(origin.device, wide) for tensor in (origin, start, end))
    moved = torch.where(start > 0, origin * (end / start), end) if is_variance else origin + (end - start)
    return torch.where(end == start, origin, moved)


def rebased(
    model: nn.Module, global_state: State, uploads: Mapping[Any, Any], starts: Mapping[Any, State]
) -> Mapping[Any, Any]:
    """Each upload as if its client had taken the same step from the global state. A malformed one stays as it is."""
    late = {client: starts[client] for client in uploads if starts.get(client, global_state) is not global_state}
    if not late:
        return uploads
    reader, found = UploadReader(model, global_state), dict(uploads)
    for client, start in late.items():
        if fault := reader.layout.fault(start := reader.whole(start), start):
            raise ValueError(f"the start of client {client!r} {fault}")
        if not isinstance(upload := reader.read(uploads[client]), str):
            found[client] = {
                name: moved_as(global_state[name], start[name], end, is_variance=name.endswith("running_var"))
                for name, end in loaded(upload).items()
            }
    return found
