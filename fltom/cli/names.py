"""From what users write for an attack or a defense to a class path with its arguments.

They write a short name, a chain or list of names, or a class path: alone, or as `name` or `class_path` in a mapping
whose other keys, or whose `init_args`, are the options.
"""

import difflib
import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any

from jsonargparse import ArgumentError, ArgumentParser

from fltom.attacks import ATTACKS, Attack, Mixed
from fltom.cli.parser import import_from_working_folder
from fltom.defenses import Chain, Defense
from fltom.defenses.catalogue import DEFENSES


def name_and_options(value: Any) -> tuple[str | None, dict[str, Any]]:
    if isinstance(value, str):
        return value, {}
    if not isinstance(value, Mapping):
        raise ValueError(f"an attack or a defense is a name, or a mapping with `name` or `class_path`, not {value!r}")
    options = dict(value)
    name = options.pop("name", options.pop("class_path", None))
    nested = options.pop("init_args", None) or {}
    return (None if name is None else str(name)), options | nested


def options_of(cls: type) -> dict[str, inspect.Parameter]:
    return dict(inspect.signature(cls).parameters)


@dataclass(frozen=True)
class Kind:
    """Attacks or defenses: their names, and how several are joined into one."""

    noun: str
    base: type
    names: Mapping[str, type]
    joiner: str
    group: type
    members: str

    def find(self, name: str) -> type:
        name = name.strip()
        if name.lower() in self.names:
            return self.names[name.lower()]
        if "." not in name:
            close = difflib.get_close_matches(name.lower(), self.names, n=1)
            hint = f" (did you mean {close[0]}?)" if close else ""
            raise ValueError(f"unknown {self.noun} {name!r}{hint}; choose from {', '.join(self.names)}")
        import_from_working_folder()
        try:
            found = resolve_name(name.replace(".py:", ":").replace("/", "."))
        except (ImportError, AttributeError, ValueError) as error:
            raise ValueError(f"cannot load the {self.noun} {name}: {error}") from error
        if not (isinstance(found, type) and issubclass(found, self.base)):
            raise ValueError(f"{name} is not a subclass of {self.base.__name__} from fltom.{self.noun}s")
        return found

    def same(self, name: str, other: str) -> bool:
        """Whether two names mean the same classes."""
        return list(map(self.find, name.split(self.joiner))) == list(map(self.find, other.split(self.joiner)))

    def resolve(self, value: Any) -> dict[str, Any]:
        """The class path and arguments. In a chain or list, an option goes to every member that has it."""
        name, options = name_and_options(value)
        if name is None:
            raise ValueError(f"the {self.noun} has options but no name: {value!r}")
        classes = [self.find(part) for part in name.split(self.joiner)]
        if classes == [self.group]:
            members = [self.resolve(member) for member in options.pop(self.members, [])]
            classes = [self.find(member["class_path"]) for member in members]
        else:
            members = [{"class_path": f"{cls.__module__}.{cls.__qualname__}", "init_args": {}} for cls in classes]
        known = {option: None for cls in classes for option in options_of(cls)}
        if unknown := [option for option in options if option not in known]:
            raise ValueError(
                f"the {self.noun} {name} has no option {unknown[0]!r}; it has {', '.join(known) or 'none'}"
            )
        for cls, member in zip(classes, members, strict=True):
            member["init_args"] |= {option: value for option, value in options.items() if option in options_of(cls)}
        if len(members) == 1:
            return members[0]
        return {"class_path": f"{self.group.__module__}.{self.group.__name__}", "init_args": {self.members: members}}

    def defaults(self, resolved: Mapping[str, Any]) -> dict[str, Any]:
        """What `resolve` gave, with every option of its classes at its default."""
        cls = self.find(resolved["class_path"])
        options = {
            name: option.default for name, option in options_of(cls).items() if option.default is not option.empty
        }
        if cls is self.group:
            options[self.members] = [self.defaults(member) for member in resolved["init_args"][self.members]]
        return {"class_path": resolved["class_path"], "init_args": options}

    def build(self, value: Any) -> Any:
        parser = ArgumentParser(exit_on_error=False)
        parser.add_argument(f"--{self.noun}", type=self.base)
        try:
            return parser.instantiate(parser.parse_object({self.noun: self.resolve(value)}))[self.noun]
        except ArgumentError as error:
            raise ValueError(str(error)) from error


ATTACK = Kind("attack", Attack, ATTACKS, ",", Mixed, "attacks")
DEFENSE = Kind("defense", Defense, DEFENSES, "+", Chain, "stages")
