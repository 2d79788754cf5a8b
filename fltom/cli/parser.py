"""The argument parser of every command, and how config files are found."""

import sys
from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path
from typing import Any, NoReturn

import yaml
from jsonargparse import get_loader, set_loader
from lightning.pytorch.cli import LightningArgumentParser

from fltom.core.yaml_text import check_limits, parse_yaml, read_yaml_file
from fltom.migrations import configs

CONFIG_FLAGS = ("--config", "-c")
_load_unchecked = get_loader("yaml")


def _load_within_limits(text: str) -> Any:
    check_limits(text, "a setting")
    return _load_unchecked(text)


# The parser also reads YAML that we never see as such: a string in a config, or a file as in `--model model.yaml`.
set_loader("yaml", _load_within_limits, exceptions=(yaml.YAMLError,))


class Parser(LightningArgumentParser):
    """Raises the cause of a parse error, where the usual parser prints its whole usage first."""

    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, **options)

    def parse_args(self, args: Any = None, *more: Any, **options: Any) -> Any:
        for flag, value in flags(args or []):
            check_limits(value or "", flag)
        return super().parse_args(args, *more, **options)

    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        raise ValueError(message) from ex


def import_from_working_folder() -> None:
    """Users keep their own classes there, and an installed script does not look there."""
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))


def find_config(name: str, beside: Path = Path()) -> Path:
    """A file in the working folder, or else beside the file that names it, or else the bundled one of that name."""
    bundled = Path(str(files("fltom.configs")))
    for path in (Path(name).expanduser(), beside.parent / name, bundled / name):
        if path.is_file():
            return path
    names = ", ".join(sorted(path.relative_to(bundled).as_posix() for path in bundled.rglob("*.yaml")))
    raise FileNotFoundError(f"there is no config file {name}; the bundled ones are {names}")


def read_yaml(path: Path) -> dict[str, Any]:
    content = read_yaml_file(path)
    if not isinstance(content, dict):
        raise ValueError(f"{path} is empty, or is not a mapping of settings")
    return content


def read_config(path: Path) -> dict[str, Any]:
    """A command's settings in today's form, whether a user wrote them or a run stored them."""
    config = read_yaml(path)
    configs.upgrade(config, path)
    return config


def flags(args: list[str]) -> Iterator[tuple[str, str | None]]:
    """Each flag with its value, whether it is written `--flag value` or `--flag=value`."""
    rest = list(args)
    while rest:
        flag, equals, value = rest.pop(0).partition("=")
        if equals:
            yield flag, value
        else:
            yield flag, rest.pop(0) if rest and not rest[0].startswith("--") and rest[0] not in ("-c", "-h") else None


def flat_settings(args: list[str]) -> dict[str, Any]:
    """The last value of each dotted key, in arguments whose configs are YAML text."""
    found: dict[str, Any] = {}

    def take(key: str, value: Any) -> None:
        found[key] = value
        for name, inner in value.items() if isinstance(value, dict) else ():
            take(f"{key}.{name}".lstrip("."), inner)

    for flag, value in flags(args):
        structured = value and (flag in CONFIG_FLAGS or value.startswith("{"))
        take("" if flag in CONFIG_FLAGS else flag[2:], parse_yaml(value or "", flag) if structured else value)
    return found


def as_argument(flag: str, value: str | None) -> list[str]:
    return [flag] if value is None else [f"{flag}={value}"] if flag.startswith("--") else [flag, value]


def without_data_prefix(args: list[str]) -> list[str]:
    """The data flags have the same names in every command, also in one that has no `data` section."""
    return [arg.replace("--data.", "--", 1) if arg.startswith("--data.") else arg for arg in args]


def with_config_paths(args: list[str]) -> list[str]:
    """The arguments, with each config file found and read."""
    return [
        argument
        for flag, value in flags(args)
        for argument in as_argument(
            flag, yaml.safe_dump(read_config(find_config(value))) if flag in CONFIG_FLAGS and value else value
        )
    ]
