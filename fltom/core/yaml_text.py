"""Reads YAML that users wrote, within limits that keep a small text from exhausting the stack or the memory."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

MOST_LEVELS = 32  # of lists and mappings inside one another; a run's config has about 8
MOST_BYTES = 5_000_000  # of a file; enough for an override of each client that the filter can remember
MOST_REPEATED = 100_000  # characters that all aliases together stand for


@dataclass
class _Extent:
    """How large a value is, once its aliases are written out."""

    levels: int = 0
    characters: int = 1


def check_limits(text: str | bytes, source: object) -> None:
    """Refuse text that is past a limit. It is read event by event, so nothing is built and nothing recurses.

    Text that is not YAML passes: it may be a plain string, and otherwise its reader says what is wrong.

    >>> check_limits("&loop [*loop]", "grid.yaml")
    Traceback (most recent call last):
    ValueError: grid.yaml has the alias *loop inside the value that it stands for
    """
    unclosed: list[tuple[str | None, _Extent]] = []  # each list or mapping that is being read, with its anchor
    anchored: dict[str | None, _Extent] = {}
    repeated = 0
    with suppress(yaml.YAMLError):
        for event in yaml.parse(text, yaml.BaseLoader):
            if isinstance(event, yaml.CollectionStartEvent):
                unclosed.append((event.anchor, _Extent(levels=1)))
                _check_levels(len(unclosed), source)
                continue
            if isinstance(event, yaml.CollectionEndEvent):
                anchor, extent = unclosed.pop()
                anchored[anchor] = extent
            elif isinstance(event, yaml.ScalarEvent):
                anchored[event.anchor] = extent = _Extent(characters=1 + len(event.value))
            elif isinstance(event, yaml.AliasEvent):
                if any(anchor == event.anchor for anchor, _ in unclosed):
                    raise ValueError(f"{source} has the alias *{event.anchor} inside the value that it stands for")
                extent = anchored.get(event.anchor, _Extent())
                _check_levels(len(unclosed) + extent.levels, source)
                repeated += extent.characters
                if repeated > MOST_REPEATED:
                    raise ValueError(f"{source} has aliases that repeat over {MOST_REPEATED:,} characters, the limit")
            else:
                continue
            if unclosed:
                _, parent = unclosed[-1]
                parent.levels = max(parent.levels, 1 + extent.levels)
                parent.characters += extent.characters


def _check_levels(levels: int, source: object) -> None:
    if levels > MOST_LEVELS:
        raise ValueError(f"{source} is nested over {MOST_LEVELS} levels deep, the limit")


class _UniqueKeys(yaml.composer.Composer):
    """Refuses a key that is given twice, of which YAML's usual reader drops the first."""

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        lines: dict[str, int] = {}
        for key, _ in node.value:
            if not isinstance(key, yaml.ScalarNode) or key.value == "<<":
                continue
            line = key.start_mark.line + 1
            if key.value in lines:
                raise yaml.YAMLError(f"`{key.value}:` is in line {lines[key.value]}, and again in line {line}")
            lines[key.value] = line
        return node


class _TypedLoader(_UniqueKeys, yaml.SafeLoader):
    pass


class _TextLoader(_UniqueKeys, yaml.BaseLoader):
    pass


def parse_yaml(text: str | bytes, source: object, *, as_text: bool = False) -> Any:
    """The value that the text holds. Any fault in it is a `ValueError` that names the source.

    With `as_text`, every scalar stays a string, as an id such as `007` or `no` must.

    >>> parse_yaml("{007: no}", "ids.yaml", as_text=True)
    {'007': 'no'}
    """
    check_limits(text, source)
    try:
        return yaml.load(text, _TextLoader if as_text else _TypedLoader)
    except (yaml.YAMLError, ValueError) as error:  # the second is for a date such as 2026-13-01
        raise ValueError(f"{source} is not valid YAML: {' '.join(str(error).split())}") from error


def read_yaml_file(path: Path, *, as_text: bool = False) -> Any:
    """As `parse_yaml`, for a file. An empty one holds None."""
    if path.stat().st_size > MOST_BYTES:
        raise ValueError(f"{path} has over {MOST_BYTES:,} bytes, the limit for a YAML file")
    return parse_yaml(path.read_bytes(), path, as_text=as_text)
