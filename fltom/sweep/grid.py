"""From a sweep file's `grid` and `exclude` to its cells."""

import itertools
import json
import math
from collections.abc import Mapping
from typing import Any

Cell = dict[str, Any]  # flag names to values
KEYS = ("config", "grid", "exclude")
MOST_CELLS = 100_000  # before any is excluded
MOST_DEVICES = 1024


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _mappings(key: str, value: Any) -> list[dict[str, list[Any]]]:
    if not all(isinstance(part, Mapping) and part for part in _as_list(value)):
        raise ValueError(f"`{key}` must map flag names to values, or be a list of such mappings")
    found = [
        {str(flag).removeprefix("--"): _as_list(values) for flag, values in part.items()} for part in _as_list(value)
    ]
    if empty := [flag for part in found for flag, values in part.items() if not values]:
        raise ValueError(f"`{key}` has no values for {empty[0]}")
    return found


def _name(value: Any) -> Any:
    name = value.get("name", value.get("class_path")) if isinstance(value, Mapping) else value
    return name.lower() if isinstance(name, str) else name


def _matches(cell: Cell, rule: dict[str, list[Any]]) -> bool:
    """A bare name in a rule also matches that name with options."""
    return all(
        flag in cell
        and any(
            cell[flag] == wanted if isinstance(wanted, Mapping) else _name(cell[flag]) == _name(wanted)
            for wanted in values
        )
        for flag, values in rule.items()
    )


def cells(sweep: Mapping[str, Any]) -> list[Cell]:
    """Every combination of each grid's values, less the excluded ones.

    >>> cells({"grid": {"attack": ["ls", "lie"], "malicious": [0.1, 0.2]}, "exclude": [{"attack": "ls"}]})
    [{'attack': 'lie', 'malicious': 0.1}, {'attack': 'lie', 'malicious': 0.2}]
    """
    if unknown := [key for key in sweep if key not in KEYS]:
        raise ValueError(f"a sweep file has the keys {', '.join(KEYS)}, and not {unknown[0]!r}")
    grids, rules = _mappings("grid", sweep.get("grid")), _mappings("exclude", sweep.get("exclude") or [])
    if strange := [flag for rule in rules for flag in rule if not any(flag in grid for grid in grids)]:
        raise ValueError(f"`exclude` names {strange[0]}, which is not in the grid")
    count = sum(math.prod(map(len, grid.values())) for grid in grids)
    if count > MOST_CELLS:
        raise ValueError(f"a sweep can have at most {MOST_CELLS:,} cells, and this grid has {count:,}")
    every = [dict(zip(grid, values, strict=True)) for grid in grids for values in itertools.product(*grid.values())]
    return [cell for cell in every if not any(_matches(cell, rule) for rule in rules)]


def label(value: Any) -> Any:
    """A grid value as it stands in the table.

    >>> label({"name": "lie", "z": 2, "noise": 0.5})
    'lie(z=2, noise=0.5)'
    """
    if not isinstance(value, Mapping):
        return json.dumps(value) if isinstance(value, list) else value
    options = {key: option for key, option in value.items() if key not in ("name", "class_path", "init_args")}
    listed = ", ".join(f"{key}={label(option)}" for key, option in (options | (value.get("init_args") or {})).items())
    name = value.get("name", value.get("class_path", ""))
    return f"{name}({listed})" if listed else name


def shard(text: str, count: int) -> range:
    """The cells of shard `i/n`. Shard n is shard 0, so a job array may count from 0 or from 1.

    >>> list(shard("1/3", 8))
    [1, 4, 7]
    """
    index, _, total = text.partition("/")
    if not (index.isdecimal() and total.isdecimal() and int(index) <= int(total) > 0):
        raise ValueError(f"--shard must be i/n with i from 0 to n - 1 or from 1 to n, not {text}")
    return range(int(index) % int(total), count, int(total))


def device_numbers(text: str) -> list[int]:
    """
    >>> device_numbers("0-2,5")
    [0, 1, 2, 5]
    """
    spans = [part.strip().split("-") for part in text.split(",")]
    if not all(len(ends) <= 2 and all(map(str.isdecimal, ends)) and int(ends[0]) <= int(ends[-1]) for ends in spans):
        raise ValueError(f"--devices must be like 0-7 or 0,2, not {text}")
    if any(int(ends[-1]) >= MOST_DEVICES for ends in spans):
        raise ValueError(f"--devices takes numbers below {MOST_DEVICES:,}, not {text}")
    return [number for ends in spans for number in range(int(ends[0]), int(ends[-1]) + 1)]
