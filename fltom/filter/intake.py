"""The intake: a round's uploads and claims, as rows for the filter or as reasons to refuse them."""

import math
from collections.abc import Hashable, Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from fltom.belief.definition import BELIEF_VERSION, CHANNELS, PROBES, Belief
from fltom.belief.responses import Responses, RoundProbes
from fltom.core.intention import Verdict
from fltom.core.layout import State, is_plain
from fltom.filter.batch import Batch, FlatUploads
from fltom.filter.uploads import Unreadable, Upload, UploadReader, check_separate, described, ordinary

LONGEST_REASON = 400  # characters


class Received(NamedTuple):
    """A round after the reader.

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
    formed: Mapping[Any, Upload]
    answered: tuple[RoundProbes, Responses] | None = None


def receive(
    model: nn.Module, global_state: State, uploads: Mapping[Any, Any], beliefs: Mapping[Any, object], seed: int
) -> Received:
    """Check and flatten a round's uploads, and read its claims, which answer the challenge `seed`."""
    names = {client: name_of(client) for client in uploads}
    if len(set(names.values())) < len(names):
        raise ValueError("two clients have ids that print alike, and their histories are kept by `repr`")
    claims = {client: read_claim(it, seed) for client, it in beliefs.items() if it is not None and client in names}
    faults = {client: fault for client, fault in claims.items() if isinstance(fault, str)}
    formed: Mapping[Any, Upload]
    if isinstance(uploads, FlatUploads) and not faults:
        formed, clients, batch, answered = uploads, list(uploads), uploads.batch, uploads.answered
    else:
        reader, answered = UploadReader(model, global_state), None
        read = {client: reader.read(upload) for client, upload in uploads.items()}
        formed = {client: state for client, state in read.items() if not isinstance(state, str)}
        if len(formed) == len(read):
            check_separate(formed)
        faults |= {client: it for client, it in read.items() if isinstance(it, str)} | reader.trespassers(formed)
        clients = [client for client in formed if client not in faults]
        batch = reader.flatten([formed[client] for client in clients])
    by_row = {row: own for row, client in enumerate(clients) if isinstance(own := claims.get(client), Tensor)}
    excused = {client for client in faults if isinstance(sent := uploads[client], Unreadable) and not sent.blamed}
    refused = {
        client: (Verdict.left_out if client in excused else Verdict.rejection)(shortened(fault))
        for client, fault in faults.items()
    }
    return Received(names, clients, batch, by_row, refused, formed, answered)


def shortened(reason: str) -> str:
    """A reason may quote a key or an error, whose length is the client's choice."""
    return reason if len(reason) <= LONGEST_REASON else f"{reason[: LONGEST_REASON - 3]}..."


def name_of(client: Hashable) -> str:
    """How the history knows a client, in memory and on disk."""
    return repr(client.item() if isinstance(client, np.generic) else client)


def read_claim(claim: object, seed: int) -> Tensor | str:
    """The values of a claim for the round with this challenge, or why it is none."""
    try:
        return _claimed(claim, seed)
    except Exception as error:
        return f"its claim cannot be read: {described(error)}"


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
    return ordinary(claim.values, (PROBES, CHANNELS)).detach()


def read_sizes(clients: Sequence[Any], *claims: Mapping[Any, object] | None) -> Tensor:
    """A column for each kind of count. One that is missing, or is no positive and finite number, is NaN."""

    def read(value: Any) -> float:
        value = value.item() if isinstance(value, Tensor) and value.numel() == 1 else value
        is_number = isinstance(value, Real)
        return float(min(value, 1e12)) if is_number and 0 < value < math.inf else math.nan

    rows = [[read((given or {}).get(client)) for given in claims] for client in clients]
    return torch.tensor(rows, dtype=torch.float64).view(len(clients), len(claims))
