"""The intake: a round's uploads and claims, as rows for the filter or as reasons to refuse them."""

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from fltom.belief.definition import BELIEF_VERSION, Belief
from fltom.belief.responses import RoundProbes
from fltom.core.intention import Verdict
from fltom.core.layout import State
from fltom.filter.batch import AnsweredClaims, Batch, FlatUploads
from fltom.filter.claims import Outdated, read_claim
from fltom.filter.uploads import Unreadable, Upload, UploadReader, check_separate

LONGEST_REASON = 400  # characters
_FORMS = ("whole-step", "additive")


class Received(NamedTuple):
    """A round after the reader.

    Attributes:
        names: Each client's, as the history knows it.
        clients: Those who are to be screened, one in each row.
        batch: Their uploads. It has no rows if they sent beliefs alone.
        claims: By row.
        refused: The verdicts on all the others.
        outdated: The clients whose claims were of no use for their version.
        formed: The uploads that can be averaged, whatever their claims; None for beliefs alone.
        probes: The round's, if the caller has made them already.
        verified: Likewise, the uploads' beliefs.
    """

    names: dict[Any, str]
    clients: list[Any]
    batch: Batch
    claims: dict[int, Belief]
    refused: dict[Any, Verdict]
    outdated: list[Any]
    formed: Mapping[Any, Upload] | None
    probes: RoundProbes | None = None
    verified: Tensor | None = None


def _names(clients: Iterable[Hashable]) -> dict[Any, str]:
    names = {client: name_of(client) for client in clients}
    if len(set(names.values())) < len(names):
        raise ValueError("two clients have ids that print alike, and their histories are kept by `repr`")
    return names


def receive(
    model: nn.Module, global_state: State, uploads: Mapping[Any, Any], beliefs: Mapping[Any, object], seed: int
) -> Received:
    """Check and flatten a round's uploads, and read its claims, which answer the challenge `seed`."""
    names = _names(uploads)
    claims = {
        client: read_claim(claim, seed) for client, claim in beliefs.items() if claim is not None and client in names
    }
    faults = {client: fault for client, fault in claims.items() if isinstance(fault, str)}
    outdated = [client for client, claim in claims.items() if isinstance(claim, Outdated)]

    def by_row(clients: list[Any]) -> dict[int, Belief]:
        return {row: claim for row, client in enumerate(clients) if isinstance(claim := claims.get(client), Belief)}

    if isinstance(uploads, FlatUploads) and not faults:
        clients, answered = list(uploads), (uploads.probes, uploads.beliefs)
        return Received(names, clients, uploads.batch, by_row(clients), {}, outdated, uploads, *answered)
    reader = UploadReader(model, global_state)
    read = {client: reader.read(upload) for client, upload in uploads.items()}
    formed = {client: state for client, state in read.items() if not isinstance(state, str)}
    if len(formed) == len(read):
        check_separate(formed)
    faults |= {client: fault for client, fault in read.items() if isinstance(fault, str)} | reader.trespassers(formed)
    clients = [client for client in formed if client not in faults]
    batch = reader.flatten([formed[client] for client in clients])
    refused = {client: _refusal(uploads[client], fault) for client, fault in faults.items()}
    return Received(names, clients, batch, by_row(clients), refused, outdated, formed)


def receive_beliefs(model: nn.Module, global_state: State, beliefs: Mapping[Any, object], seed: int) -> Received:
    """Read a round's beliefs, which answer the challenge `seed`. Those of its rarer form are left out."""
    claims, refused, outdated = dict[Any, Belief](), dict[Any, Verdict](), []
    for client, sent in beliefs.items():
        sent = Unreadable("it sent no belief", blamed=False) if sent is None else sent
        claim = sent.reason if isinstance(sent, Unreadable) else read_claim(sent, seed)
        if isinstance(claim, Outdated):
            refused[client] = Verdict.left_out(f"its belief has version {claim.version}, not {BELIEF_VERSION}")
            outdated.append(client)
        elif isinstance(claim, str):
            refused[client] = _refusal(sent, claim)
        else:
            claims[client] = claim
    additive = 2 * sum(claim.additive for claim in claims.values()) > len(claims)
    for client in [client for client, claim in claims.items() if claim.additive != additive]:
        del claims[client]
        refused[client] = Verdict.left_out(f"its belief is {_FORMS[not additive]}, and the round's {_FORMS[additive]}")
    batch = UploadReader(model, global_state).flatten([])
    probes = beliefs.probes if isinstance(beliefs, AnsweredClaims) else None
    by_row = dict(enumerate(claims.values()))
    return Received(_names(beliefs), list(claims), batch, by_row, refused, outdated, None, probes)


def _refusal(sent: object, fault: str) -> Verdict:
    excused = isinstance(sent, Unreadable) and not sent.blamed
    return Verdict.left_out(shortened(fault)) if excused else Verdict.rejection(shortened(fault))


def shortened(reason: str) -> str:
    """A reason may quote a key or an error, whose length is the client's choice."""
    return reason if len(reason) <= LONGEST_REASON else f"{reason[: LONGEST_REASON - 3]}..."


def name_of(client: Hashable) -> str:
    """How the history knows a client, in memory and on disk."""
    return repr(client.item() if isinstance(client, np.generic) else client)


def read_sizes(clients: Sequence[Any], *claims: Mapping[Any, object] | None) -> Tensor:
    """A column for each kind of count. One that is missing, or is no positive and finite number, is NaN."""

    def read(value: Any) -> float:
        value = value.item() if isinstance(value, Tensor) and value.numel() == 1 else value
        is_number = isinstance(value, Real)
        return float(min(value, 1e12)) if is_number and 0 < value < math.inf else math.nan

    rows = [[read((given or {}).get(client)) for given in claims] for client in clients]
    return torch.tensor(rows, dtype=torch.float64).view(len(clients), len(claims))
