"""Checking other people's state dicts, and flattening them."""

import traceback
from collections.abc import Iterable, Mapping
from itertools import islice
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from fltom.core.layout import Layout, State, Weights, is_plain
from fltom.core.limits import check_cohort
from fltom.filter.batch import Batch

MOST_BATCHES = 2**32  # that BatchNorm can count in a round; a counter near its limit would overflow in the next


class Unreadable(NamedTuple):
    """Stands for an upload that a transport could not turn into a state dict, by the client's fault or not."""

    reason: str
    blamed: bool = True


class UploadReader:
    """Checks one round's uploads against the global state, which may be only a part of the model's."""

    def __init__(self, model: nn.Module, global_state: State) -> None:
        self._model, self._global = model, global_state
        self.layout = Layout.of_part(model, global_state)
        frozen = {name for name, it in model.named_parameters(remove_duplicate=False) if not it.requires_grad}
        trained = {name for name, _ in model.named_parameters(remove_duplicate=False)} - frozen
        self._frozen = frozen & global_state.keys() if trained else set()
        # An upload of adapters or a head leaves out the frozen layers, and their buffers with them.
        self._implied = {name: it for name, it in global_state.items() if self._frozen and name not in trained}

    def whole(self, upload: Any) -> Any:
        """The upload, with the frozen tensors and the tied copies that it leaves out."""
        if not isinstance(upload, Mapping):
            return upload
        homes = self.layout.homes
        given = {homes[name]: upload[name] for name in upload if name in homes}
        return self._implied | {name: given[home] for name, home in homes.items() if home in given} | dict(upload)

    def read(self, upload: Any) -> dict[str, Tensor] | str:
        """The upload as a dict of ordinary tensors, which nothing later can fail on; or what is wrong with it."""
        if isinstance(upload, Unreadable):
            return upload.reason
        try:
            if isinstance(upload, Mapping):
                upload = {name: ordinary(it, self.layout.shapes.get(name)) for name, it in upload.items()}
            fault = self.layout.fault(state := self.whole(upload)) or self._miscounts(state)
        except Exception as error:
            return f"its upload cannot be read: {described(error)}"
        return f"its upload {fault}" if fault else upload

    def _miscounts(self, state: State) -> str | None:
        for name in (name for name in self.layout.names if name.endswith("num_batches_tracked")):
            sent, broadcast = state[name].item(), self._global[name].item()
            if not min(0, broadcast) <= sent <= broadcast + MOST_BATCHES:
                return f"has an impossible counter at {name!r}: {sent}"
        return None

    def _changes(self, state: State, name: str) -> bool:
        tensor = state[name]
        return tensor is not self._global[name] and not torch.equal(self._global[name].to(tensor), tensor)

    def trespassers(self, uploads: Mapping[Any, State]) -> dict[Any, str]:
        """Who changes a frozen tensor, and which. If most do, it is no longer frozen."""
        states = {client: self.whole(upload) for client, upload in uploads.items()}
        found: dict[Any, str] = {}
        for name in sorted(self._frozen, reverse=True):
            changers = [client for client, state in states.items() if self._changes(state, name)]
            if 2 * len(changers) <= len(states):
                found |= dict.fromkeys(changers, f"its upload changes the frozen tensor {name!r}")
        return found

    def flatten(self, uploads: Iterable[State]) -> Batch:
        states, homes = list(map(self.whole, uploads)), self.layout.homes
        several = max(2, len(states) // 4)
        changers = {
            name: len(list(islice((it for it in states if self._changes(it, name)), several)))
            for name in self.layout.names
        }
        changed = {name for name, count in changers.items() if count}
        moved = changed.intersection(self.layout.parameter_names)
        layout = Layout(self._model, [name for name in homes if homes[name] in changed]) if moved else self.layout
        device = next(self._model.parameters()).device
        broadcast = layout.flatten(self._global, device)
        if not broadcast.parameters.isfinite().all():
            raise ValueError("the global state has parameters that are not finite")
        check_cohort(
            len(states), len(states), sum(it.nbytes for it in broadcast), device, advice="screen fewer at once"
        )
        sent = Weights(*(vector.new_empty(len(states), len(vector)) for vector in broadcast))
        for row, state in enumerate(states):
            for matrix, vector in zip(sent, layout.flatten(state, device), strict=True):
                matrix[row] = vector
        sent.parameters.sub_(broadcast.parameters)
        # What a few clients alone change, or leave alone, must not move the others' features.
        marks = torch.tensor([changers[name] == several for name in layout.parameter_names])
        sizes = torch.tensor([layout.shapes[name].numel() for name in layout.parameter_names])
        common = marks.repeat_interleave(sizes).to(device) if marks.any() and not marks.all() else None
        trained = {it: self._global[it] for it in self.layout.parameter_names if it not in self._frozen or it in moved}
        return Batch(layout, broadcast, sent, common, None if list(trained) == layout.parameter_names else trained)


def ordinary(tensor: Any, shape: tuple[int, ...] | None) -> Any:
    """A subclass of Tensor runs code of its own in every operator, so one of the expected shape is copied, once."""
    if not is_plain(tensor) or tensor.shape != shape:
        return tensor
    if type(tensor) not in (Tensor, nn.Parameter):
        copied = torch.empty(tuple(tensor.shape), dtype=tensor.dtype, device=tensor.device)
        copied.copy_(tensor.detach())
        return copied
    tensor = Tensor.detach(tensor) if vars(tensor) else tensor  # its attributes could stand in for its methods
    if tensor.numel() and not tensor.untyped_storage().nbytes():
        raise ValueError("a tensor's memory has been freed")
    return tensor


def described(error: Exception) -> str:
    return traceback.format_exception_only(error)[0].strip()


def check_separate(uploads: Mapping[Any, State]) -> None:
    """Refuse well-formed uploads that are all one live model: the caller's mistake, and no client's."""
    if len(uploads) > 1 and len({tuple(it.data_ptr() for it in state.values()) for state in uploads.values()}) == 1:
        raise ValueError(
            "the uploads share their tensors, as `state_dict()` of one live model does: "
            "pass `copy.deepcopy(model.state_dict())` for each client"
        )
