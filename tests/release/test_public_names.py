"""All in `public.yaml` is there, and the manual shows it."""

import inspect
import pkgutil
import re
from pathlib import Path

import pytest
import yaml
from helpers import REPOSITORY

import fltom
from fltom.cli import run

PUBLIC = yaml.safe_load(Path(__file__).with_name("public.yaml").read_text("utf-8"))


def resolve_name(path):
    """`fltom.repair` is a function, and also a package."""
    return fltom.repair if path == "fltom.repair" else pkgutil.resolve_name(path)


def words_of(text):
    """Its names, and its flags."""
    return {*re.findall(r"\w+", text), *re.findall(r"--[\w.]*\w", text)}


@pytest.mark.parametrize(("path", "arguments"), PUBLIC["functions"].items(), ids=PUBLIC["functions"])
def test_a_function_takes_its_arguments(path, arguments):
    by_position, _, by_name = (part.split() for part in arguments.partition("*"))
    taken = inspect.signature(resolve_name(path)).parameters
    positional = [name for name in taken if taken[name].kind is taken[name].POSITIONAL_OR_KEYWORD and name != "self"]
    assert positional[: len(by_position)] == by_position
    assert set(by_name) <= taken.keys()


@pytest.mark.parametrize(("path", "names"), PUBLIC["attributes"].items(), ids=PUBLIC["attributes"])
def test_a_class_has_its_attributes(path, names):
    cls = resolve_name(path)
    fields = [field for base in cls.__mro__ for field in inspect.get_annotations(base)]
    assert set(names.split()) <= {*dir(cls), *fields}


@pytest.mark.parametrize(("command", "flags"), PUBLIC["flags"].items(), ids=PUBLIC["flags"])
def test_a_command_has_its_flags(command, flags, capsys):
    with pytest.raises(SystemExit):
        run(command, ["--help"])
    assert set(flags.split()) <= words_of(capsys.readouterr().out)


def test_the_list_holds_nothing_that_the_manual_lacks():
    pages = [REPOSITORY / "README.md", *(REPOSITORY / "docs").glob("*.md")]
    shown = words_of("\n".join(page.read_text("utf-8") for page in pages))
    listed = {path.rpartition(".")[2] for path in PUBLIC["functions"]}
    listed |= {word for section in PUBLIC.values() for words in section.values() for word in words.split()}
    assert listed - shown == {"*"}


def test_the_list_holds_all_that_the_package_exports():
    assert {f"fltom.{name}" for name in fltom.__all__} <= {*PUBLIC["functions"], *PUBLIC["attributes"]}
