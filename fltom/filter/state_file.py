"""The filter's state as an SQLite database, in which a round rewrites only what its cohort changed.

`histories` has a row for each client. `blocks` holds the long rows of the running means under their hashes, so those
of a client who is away are not written again. `head` has one row with all the rest.
"""

import hashlib
import json
import sqlite3
from collections.abc import Collection, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from fltom.core.storage import check_version, replacing

_MAGIC = b"SQLite format 3\0"
_COLUMNS = {"rounds": "<i8", "scores": "<f8", "lengths": "<f8", "states": "<f4"}  # of `histories`, as NumPy names types
_TABLES = """
    CREATE TABLE head (about TEXT, tensors BLOB);
    CREATE TABLE histories (client TEXT PRIMARY KEY, rounds BLOB, scores BLOB, lengths BLOB, states BLOB);
    CREATE TABLE blocks (hash BLOB PRIMARY KEY, content BLOB);
"""
_LONG = 64  # values in a row, from which it is a block
_HASH = 16  # bytes
_PATIENCE = 60  # seconds for which a writer and a reader wait for each other


def is_database(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(_MAGIC)) == _MAGIC


@contextmanager
def _transaction(path: Path) -> Iterator[sqlite3.Connection]:
    try:
        with closing(sqlite3.connect(path, timeout=_PATIENCE)) as database, database:
            database.execute("BEGIN")
            yield database
    except sqlite3.Error as error:
        raise OSError(f"the state file {path} cannot be used: {error}") from error


def create(path: Path, state: Mapping[str, Any]) -> None:
    """Put a database with this whole state in the place of any file that is there."""
    if is_database(path):
        with _transaction(path) as database:
            database.execute("DELETE FROM histories")
            _put(database, state)
        return
    path.with_name(f"{path.name}-journal").unlink(missing_ok=True)  # SQLite would undo a deleted database's last write
    with replacing(path, private=True) as partial, _transaction(partial) as database:
        database.executescript(_TABLES)
        _put(database, state)


def update(path: Path, state: Mapping[str, Any], changed: Collection[str]) -> None:
    """`state` has the histories of the `changed` clients alone, and lacks those that are to be deleted."""
    with _transaction(path) as database:
        database.executemany("DELETE FROM histories WHERE client = ?", [(client,) for client in changed])
        _put(database, state)


def _put(database: sqlite3.Connection, state: Mapping[str, Any]) -> None:
    ends = np.cumsum(list(state["clients"].values()), dtype=np.int64)
    columns = [np.split(state[name].numpy().astype(dtype), ends[:-1]) for name, dtype in _COLUMNS.items()]
    rows = zip(state["clients"], *(map(np.ndarray.tobytes, column) for column in columns), strict=False)
    database.executemany("INSERT INTO histories VALUES (?, ?, ?, ?, ?)", rows)

    rest = {name: value for name, value in state.items() if name != "clients" and name not in _COLUMNS}
    tensors = {name: value.contiguous().clone() for name, value in rest.items() if isinstance(value, Tensor)}
    about = {name: value for name, value in rest.items() if name not in tensors}
    long = {name: tensor for name, tensor in tensors.items() if _has_long_rows(tensor)}
    about["blocks"] = {name: list(tensor.shape) for name, tensor in long.items()}
    tensors |= _put_blocks(database, long)
    database.execute("DELETE FROM head")
    database.execute("INSERT INTO head VALUES (?, ?)", (json.dumps(about), safetensors.torch.save(tensors)))


def _has_long_rows(tensor: Tensor) -> bool:
    return tensor.dtype == torch.float32 and len(tensor.shape) > 1 and tensor[:1].numel() >= _LONG


def _put_blocks(database: sqlite3.Connection, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Make `blocks` hold just these tensors' rows, and return each tensor's hashes."""
    blocks: dict[bytes, bytes] = {}
    hashes = {}
    for name, tensor in tensors.items():
        contents = [row.tobytes() for row in tensor.numpy().astype("<f4")]
        own = [hashlib.sha256(content).digest()[:_HASH] for content in contents]
        blocks.update(zip(own, contents, strict=True))
        hashes[name] = torch.frombuffer(bytearray(b"".join(own)), dtype=torch.uint8).view(-1, _HASH)
    held = {key for (key,) in database.execute("SELECT hash FROM blocks")}
    database.executemany("DELETE FROM blocks WHERE hash = ?", [(key,) for key in held - blocks.keys()])
    database.executemany("INSERT INTO blocks VALUES (?, ?)", [(key, blocks[key]) for key in blocks.keys() - held])
    return hashes


def read(path: Path, version: int) -> dict[str, Any]:
    """The whole state, if its format is no later than `version`."""
    with _transaction(path) as database:
        about, packed = database.execute("SELECT about, tensors FROM head").fetchone()
        state = json.loads(about)
        check_version(path, state["format_version"], version)
        blocks = dict(database.execute("SELECT hash, content FROM blocks"))
        histories = database.execute("SELECT * FROM histories ORDER BY rowid").fetchall()
    state |= safetensors.torch.load(packed)
    for name, shape in state.pop("blocks").items():
        state[name] = _joined([blocks[key.tobytes()] for key in state[name].numpy()], "<f4").view(shape)
    state["clients"] = {client: len(rounds) // 8 for client, rounds, *_ in histories}
    for column, (name, dtype) in enumerate(_COLUMNS.items(), 1):
        state[name] = _joined([row[column] for row in histories], dtype)
    if entries := len(state["rounds"]):
        state["states"] = state["states"].view(entries, -1)
    return state


def _joined(contents: list[bytes], dtype: str) -> Tensor:
    return torch.from_numpy(np.frombuffer(bytearray().join(contents), dtype))
