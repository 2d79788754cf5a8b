"""Checking other people's state dicts, and flattening them."""

import traceback
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from fltom.core.layout import Layout, State, frozen_parameters, is_plain
from fltom.core.limits import check_cohort
from fltom.core.rules.geometry import finite_rows
from fltom.filter.batch import Batch, Streamed

Upload = State | PathLike[str]

MOST_HELD = 2**27  # bytes of updates; more are streamed
SPARE_TENSORS = 1000  # an upload with a few too many is read, so that the reason can name one
HEADER_ENTRY = 1000  # bytes for each tensor in a file's header, which leaves room for metadata
MOST_BATCHES = 2**32  # that BatchNorm can count in a round; a counter near its limit would overflow in the next


class Unreadable(NamedTuple):
    """Stands for an upload that a transport could not turn into a state dict, by the client's fault or not."""

    reason: str
    blamed: bool = True


def loaded(upload: Upload) -> State:
    """A file's tensors take memory only while the result is held."""
    return load_file(upload) if isinstance(upload, PathLike) else upload


class UploadReader:
    """Checks one round's uploads against the global state, which may be only a part of the model's."""

    def __init__(self, model: nn.Module, global_state: State) -> None:
        self._model, self._global = model, global_state
        self.layout = Layout.of_part(model, global_state)
        self._most_tensors = 2 * len(global_state) + SPARE_TENSORS
        self._longest_header = self._most_tensors * HEADER_ENTRY
        frozen = frozen_parameters(model).keys()
        trained = {name for name, _ in model.named_parameters(remove_duplicate=False)} - frozen
        self._frozen = frozen & global_state.keys()
        # An upload of adapters or a head leaves out the frozen layers, and their buffers with them.
        self._implied = {name: tensor for name, tensor in global_state.items() if self._frozen and name not in trained}

    def whole(self, upload: Any) -> Any:
        """The upload, with the frozen tensors and the tied copies that it leaves out."""
        upload = loaded(upload)
        if not isinstance(upload, Mapping):
            return upload
        homes = self.layout.homes
        given = {homes[name]: upload[name] for name in upload if name in homes}
        return self._implied | {name: given[home] for name, home in homes.items() if home in given} | dict(upload)

    def read(self, upload: Any) -> Upload | str:
        """The upload as a file, or as a dict of ordinary tensors, which nothing later can fail on; or its fault."""
        if isinstance(upload, Unreadable):
            return upload.reason
        try:
            if excess := self._excess(upload):
                return f"its upload {excess}"
            if isinstance(upload, Mapping):
                upload = {name: ordinary(tensor, self.layout.shapes.get(name)) for name, tensor in upload.items()}
            fault = self.layout.fault(state := self.whole(upload), self._global) or self._miscounts(state)
        except Exception as error:
            return f"its upload cannot be read: {described(error)}"
        return f"its upload {fault}" if fault else upload

    def _excess(self, upload: Any) -> str | None:
        """What makes it too large to be this model's, found without reading it."""
        if isinstance(upload, Mapping) and len(upload) > self._most_tensors:
            return f"has {len(upload):,} tensors, and the model {len(self._global):,}"
        if isinstance(upload, PathLike):
            with Path(upload).open("rb") as file:
                header = int.from_bytes(file.read(8), "little")  # as the safetensors format begins
            # A header that is longer than its file is none, which the library says better.
            if self._longest_header < header <= Path(upload).stat().st_size:
                return f"has a header of {header:,} bytes, far more than this model's tensors need"
        return None

    def _miscounts(self, state: State) -> str | None:
        for name in (name for name in self.layout.names if name.endswith("num_batches_tracked")):
            sent, broadcast = state[name].item(), self._global[name].item()
            if not min(0, broadcast) <= sent <= broadcast + MOST_BATCHES:
                return f"has an impossible counter at {name!r}: {sent}"
        return None

    def _changed(self, upload: Upload, names: Iterable[str]) -> list[str]:
        state, start = self.whole(upload), self._global
        return [
            name
            for name in names
            if state[name] is not start[name] and not torch.equal(start[name].to(state[name]), state[name])
        ]

    def trespassers(self, uploads: Mapping[Any, Upload]) -> dict[Any, str]:
        """Who changes a frozen tensor, and which. If most do, it is no longer frozen."""
        changed = {client: self._changed(upload, self._frozen) for client, upload in uploads.items() if self._frozen}
        changers = Counter(name for names in changed.values() for name in names)
        odd = {
            client: [name for name in names if 2 * changers[name] <= len(uploads)] for client, names in changed.items()
        }
        return {
            client: f"its upload changes the frozen tensor {min(names)!r}" for client, names in odd.items() if names
        }

    def flatten(self, uploads: Sequence[Upload]) -> Batch:
        several, changers = max(2, len(uploads) // 4), Counter[str]()
        for upload in uploads:
            if open_names := [name for name in self.layout.names if changers[name] < several]:
                changers.update(self._changed(upload, open_names))
        moved = changers.keys() & set(self.layout.parameter_names)
        still = set(self.layout.names) - changers.keys() if moved else self._frozen
        layout, device = self.layout.without(self._model, still), next(self._model.parameters()).device
        broadcast = layout.flatten(self._global, device)
        if not finite_rows(broadcast.parameters[None]):
            raise ValueError("the global state has parameters that are not finite")
        held = len(uploads) * broadcast.parameters.nbytes <= MOST_HELD or not uploads
        size = sum(vector.nbytes for vector in broadcast)
        check_cohort(len(uploads), len(uploads) if held else 2, size, device, advice="screen fewer at once")

        def update(row: int) -> Tensor:
            return layout.vector(self.whole(uploads[row]), 0, device).sub_(broadcast.parameters)

        updates = broadcast.parameters.new_empty(len(uploads) * held, len(broadcast.parameters))
        buffers, counters = (vector.new_empty(len(uploads), len(vector)) for vector in broadcast[1:])
        for row, state in enumerate(map(self.whole, uploads)):
            buffers[row], counters[row] = layout.vector(state, 1, device), layout.vector(state, 2, device)
            if held:
                torch.sub(layout.vector(state, 0, device), broadcast.parameters, out=updates[row])
        # What a few clients alone change, or leave alone, must not move the others' features.
        common = {name for name in layout.parameter_names if changers[name] == several}
        trained = [name for name in self.layout.parameter_names if name not in self._frozen or name in layout.homes]
        rows = updates if held else Streamed(len(uploads), update)
        return Batch(layout, broadcast, rows, buffers, counters, common or None, trained)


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


def check_separate(uploads: Mapping[Any, Upload]) -> None:
    """Refuse well-formed uploads that are all one live model: the caller's mistake, and no client's."""
    places = [
        tuple(tensor.data_ptr() for tensor in own.values()) for own in uploads.values() if isinstance(own, Mapping)
    ]
    if len(places) == len(uploads) > 1 and len(set(places)) == 1:
        raise ValueError(
            "the uploads share their tensors, as `state_dict()` of one live model does: "
            "pass `copy.deepcopy(model.state_dict())` for each client"
        )
