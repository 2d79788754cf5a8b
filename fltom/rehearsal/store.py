"""A rehearsal's finished runs on disk, so that it goes on where it stopped."""

import hashlib
import json
from dataclasses import asdict
from importlib.metadata import version
from inspect import getsource
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from fltom.core.seeds import stream
from fltom.core.storage import check_version, digest, read_json, write_json
from fltom.rehearsal.federation import Cell, Federation, Outcome

FORMAT_VERSION = 1


def _tensors(inputs: Any) -> list[Tensor]:
    return list(inputs.values()) if isinstance(inputs, dict) else [inputs]


def _source(cls: type) -> str:
    try:
        return getsource(cls)
    except (OSError, TypeError):  # as of a class that was typed at a prompt
        return cls.__qualname__


def _behaviour(federation: Federation) -> list[float]:
    """A few numbers that tell one `train` and `score` from another, whichever variables those read."""
    site, first = next(iter(federation.sites)), federation.first
    trained = federation.trained(first, federation.sites[site], "behaviour")
    steps = [
        (trained[name] - start).flatten().cpu().float() for name, start in first.items() if start.is_floating_point()
    ]
    update = torch.cat(steps).nan_to_num(0, 0, 0)
    if not update.any():
        raise ValueError("`train` left the model as it was: it must train the one that it is given, or return another")
    if (score := federation.scored(trained, federation.tests[site])) is None:
        raise ValueError(f"after one call of `train` at site {site!r}, the weights or the `score` are not finite")
    along = (update @ torch.randn(len(update), generator=stream("behaviour", number)) for number in range(3))
    return [float(update.norm()), *map(float, along), score]


class Store:
    """A run is used again only if the data, the first weights, the settings, `train` and `score` are the same."""

    def __init__(self, folder: Path, federation: Federation) -> None:
        self._folder, self._federation, self._behaviour = folder, federation, _behaviour(federation)
        splits = (*federation.sites.values(), *federation.tests.values())
        tensors = [tensor for data in splits for tensor in (*_tensors(data.inputs), data.targets)]
        tensors += [*federation.first.values()]
        words = [version("fltom"), repr(list(federation.sites)), str(federation.rounds), str(federation.seed)]
        self._shared = digest(tensors, *words, most=None)
        state = federation.guard(0).state_dict()  # which also refuses a bad option, before anything is played
        self._filter = [state[key] for key in ("reasoner", "options", "threshold", "max_dropped", "seed")]
        self._filter.append({name: str(value) for name, value in federation.options.items()})
        folder.mkdir(parents=True, exist_ok=True)

    def _path(self, cell: Cell) -> Path:
        attacks = self._federation.attacks.items()
        played = {name: [_source(type(own)), repr(vars(own))] for name, own in attacks if cell.attack in ("", name)}
        key = [self._shared, repr(cell), cell.attackers and played, cell.defense == "fltom" and self._filter]
        return self._folder / f"{hashlib.sha256(json.dumps(key).encode()).hexdigest()[:20]}.json"

    def get(self, cell: Cell) -> Outcome | None:
        if not (path := self._path(cell)).exists():
            return None
        stored = read_json(path)
        check_version(path, stored.get("format_version"), FORMAT_VERSION)
        then, now = torch.tensor(stored["behaviour"]), torch.tensor(self._behaviour)
        same = torch.allclose(then[:-1], now[:-1], atol=1e-3 * float(now[0])) and torch.allclose(
            then[-1], now[-1], 1e-3
        )
        return Outcome(**stored["outcome"]) if same else None

    def put(self, cell: Cell, outcome: Outcome) -> None:
        content = {"format_version": FORMAT_VERSION, "cell": repr(cell), "behaviour": self._behaviour}
        write_json(self._path(cell), content | {"outcome": asdict(outcome)})
