"""Taking in other people's state dicts and claims."""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from fltom.belief.definition import BELIEF_VERSION, CHANNELS, PROBES, Belief
from fltom.belief.responses import Responses, RoundProbes
from fltom.core.layout import Layout, State, Weights, is_plain
from fltom.core.limits import check_cohort


class Unreadable(NamedTuple):
    """Stands for an upload that a transport could not turn into a state dict."""

    reason: str


class Batch(NamedTuple):
    """Well-formed uploads as flat rows, of those tensors alone that somebody changed.

    Attributes:
        sent: Three matrices with a row for each upload: its update, its buffers and its counters.
    """

    layout: Layout
    broadcast: Weights
    sent: Weights

    def weights(self, row: int) -> Weights:
        return Weights(*(matrix[row] for matrix in self.sent)).moved(self.broadcast.parameters)

    def restore(self, weights: Weights, like: State) -> dict[str, Tensor]:
        """A new state dict with the keys, dtypes and devices of `like`, and its values where nobody changed them."""
        views = self.layout.views(weights)
        return {name: views.get(name, tensor).detach().to(tensor, copy=True) for name, tensor in like.items()}


class FlatUploads(Mapping[Any, State]):
    """Uploads that are rows of matrices already, as a simulator holds them, so that the intake need not copy them.

    Attributes:
        answered: The round's probes and these uploads' responses, which such a caller has computed too.
    """

    def __init__(self, clients: Iterable[Hashable], batch: Batch, answered: tuple[RoundProbes, Responses]) -> None:
        self.batch, self.answered = batch, answered
        self._rows = {client: row for row, client in enumerate(clients)}

    def __getitem__(self, client: Hashable) -> State:
        return self.batch.layout.views(self.batch.weights(self._rows[client]))

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self._rows)

    def __len__(self) -> int:
        return len(self._rows)


class Received(NamedTuple):
    """A round after the intake.

    Attributes:
        names: Each client's, as the history knows it.
        clients: Whose the rows of `batch` are.
        claims: By row.
        faults: Why each other client is rejected.
        formed: The uploads that can be averaged, whatever their claims.
    """

    names: dict[Any, str]
    clients: list[Any]
    batch: Batch
    claims: dict[int, Tensor]
    faults: dict[Any, str]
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
        malformed = {client: fault for client, upload in uploads.items() if (fault := intake.fault(upload))}
        if not malformed:
            check_separate(uploads)
        formed = {client: upload for client, upload in uploads.items() if client not in malformed}
        faults |= malformed | intake.trespassers(formed)
        clients = [client for client in formed if client not in faults]
        batch = intake.flatten(formed[client] for client in clients)
    by_row = {row: it for row, client in enumerate(clients) if isinstance(it := claims.get(client), Tensor)}
    return Received(names, clients, batch, by_row, faults, formed, answered)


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

    def fault(self, upload: object) -> str | None:
        if isinstance(upload, Unreadable):
            return upload.reason
        fault = self.layout.fault(self.whole(upload))
        return fault and f"its upload {fault}"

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
        changed = {name for name in self.layout.names if any(self._changes(state, name) for state in states)}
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
        return Batch(layout, broadcast, sent)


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
    if isinstance(claim, bytes | bytearray | memoryview):
        try:
            claim = Belief.from_bytes(bytes(claim))
        except ValueError as error:
            return f"its claim cannot be read: {error}"
    if not isinstance(claim, Belief):
        return f"its claim is a {type(claim).__name__}, not a Belief or bytes"
    if not isinstance(claim.version, int) or claim.version != BELIEF_VERSION:
        return f"its claim has belief version {claim.version}, not {BELIEF_VERSION}"
    if not isinstance(claim.seed, int | np.integer) or claim.seed != seed:
        return "its claim answers another round's challenge"
    if not is_plain(claim.values) or claim.values.shape != (PROBES, CHANNELS):
        return f"its claim is not a tensor of shape ({PROBES}, {CHANNELS})"
    return claim.values.detach()
