"""Taking in other people's state dicts and claims."""

import traceback
from collections.abc import Hashable, Iterable, Mapping
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from fltom.belief.definition import BELIEF_VERSION, CHANNELS, PROBES, Belief
from fltom.belief.responses import Responses, RoundProbes
from fltom.core.intention import Verdict
from fltom.core.layout import Layout, State, Weights, is_plain
from fltom.core.limits import check_cohort
from fltom.filter.batch import Batch, FlatUploads

MOST_BATCHES = 2**32  # that BatchNorm can count in a round; a counter near its limit would overflow in the next


class Unreadable(NamedTuple):
    """Stands for an upload that a transport could not turn into a state dict, by the client's fault or not."""

    reason: str
    blamed: bool = True


class Received(NamedTuple):
    """A round after the intake.

    Attributes:
        names: Each client's, as the history knows it.
        clients: Whose the rows of `batch` are.
        claims: By row.
        refused: The verdicts on all the others.
        formed: The uploads that can be averaged, whatever their claims.
    """

    names: dict[Any, str]
    clients: list[Any]
    batch: Batch
    claims: dict[int, Tensor]
    refused: dict[Any, Verdict]
    formed: Mapping[Any, State]
    answered: tuple[RoundProbes, Responses] | None = None


def receive(
    model: nn.Module, global_state: State, uploads: Mapping[Any, State], beliefs: Mapping[Any, object], seed: int
) -> Received:
    """Check and flatten a round's uploads, and read its claims, which answer the challenge `seed`."""
    names = {client: name_of(client) for client in uploads}
    if len(set(names.values())) < len(names):
        raise ValueError("two clients have ids that print alike, and their histories are kept by `repr`")
    claims = {client: read_claim(it, seed) for client, it in beliefs.items() if it is not None and client in names}
    faults = {client: fault for client, fault in claims.items() if isinstance(fault, str)}
    formed: Mapping[Any, State]
    if isinstance(uploads, FlatUploads) and not faults:
        formed, clients, batch, answered = uploads, list(uploads), uploads.batch, uploads.answered
    else:
        intake, answered = Intake(model, global_state), None
        read = {client: intake.read(upload) for client, upload in uploads.items()}
        formed = {client: state for client, state in read.items() if not isinstance(state, str)}
        if len(formed) == len(read):
            check_separate(formed)
        faults |= {client: it for client, it in read.items() if isinstance(it, str)} | intake.trespassers(formed)
        clients = [client for client in formed if client not in faults]
        batch = intake.flatten(formed[client] for client in clients)
    by_row = {row: own for row, client in enumerate(clients) if isinstance(own := claims.get(client), Tensor)}
    excused = {client for client in faults if isinstance(sent := uploads[client], Unreadable) and not sent.blamed}
    refused = {
        client: (Verdict.left_out if client in excused else Verdict.rejection)(it) for client, it in faults.items()
    }
    return Received(names, clients, batch, by_row, refused, formed, answered)


class Intake:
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
                upload = {name: _ordinary(it, self.layout.shapes.get(name)) for name, it in upload.items()}
            fault = self.layout.fault(state := self.whole(upload)) or self._miscounts(state)
        except Exception as error:
            return f"its upload cannot be read: {_described(error)}"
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


def _ordinary(tensor: Any, shape: tuple[int, ...] | None) -> Any:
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


def _described(error: Exception) -> str:
    return traceback.format_exception_only(error)[0].strip()


def check_separate(uploads: Mapping[Any, State]) -> None:
    """Refuse well-formed uploads that are all one live model: the caller's mistake, and no client's."""
    if len(uploads) > 1 and len({tuple(it.data_ptr() for it in state.values()) for state in uploads.values()}) == 1:
        raise ValueError(
            "the uploads share their tensors, as `state_dict()` of one live model does: "
            "pass `copy.deepcopy(model.state_dict())` for each client"
        )


def name_of(client: Hashable) -> str:
    """How the history knows a client, in memory and on disk."""
    return repr(client.item() if isinstance(client, np.generic) else client)


def read_claim(claim: object, seed: int) -> Tensor | str:
    """The values of a claim for the round with this challenge, or why it is none."""
    try:
        return _claimed(claim, seed)
    except Exception as error:
        return f"its claim cannot be read: {_described(error)}"


def _claimed(claim: object, seed: int) -> Tensor | str:
    if isinstance(claim, bytes | bytearray | memoryview):
        claim = Belief.from_bytes(bytes(claim))
    if not isinstance(claim, Belief):
        return f"its claim is a {type(claim).__name__}, not a Belief or bytes"
    if not isinstance(claim.version, int) or claim.version != BELIEF_VERSION:
        return f"its claim has belief version {claim.version}, not {BELIEF_VERSION}"
    if not isinstance(claim.seed, int | np.integer) or claim.seed != seed:
        return "its claim answers another round's challenge"
    if not is_plain(claim.values) or claim.values.shape != (PROBES, CHANNELS):
        return f"its claim is not a tensor of shape ({PROBES}, {CHANNELS})"
    return _ordinary(claim.values, (PROBES, CHANNELS)).detach()
