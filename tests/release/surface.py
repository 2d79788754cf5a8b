"""What is public, one line for each name, argument, flag, config key and class path."""

import contextlib
import dataclasses
import inspect
import io
import re
import typing
from importlib.resources import files
from pathlib import Path
from pkgutil import resolve_name

import yaml

import fltom
from fltom.attacks import ATTACKS, Attack, Attacker, Cohort
from fltom.cli import COMMANDS, run
from fltom.defenses import Defense, View, functional
from fltom.defenses.catalogue import DEFENSES

FILTER = "pretrained screen aggregate sanitize explain challenge calibrate save load state_dict load_state_dict"
METHODS = {
    "fltom.FLToMFilter": f"{FILTER} threshold monitor trusted max_dropped override overrides forget next_round split",
    "fltom.Belief": "to_bytes from_bytes",
    "fltom.Verdict": "flagged",
    "fltom.attacks.Attack": "poison craft claim intention state",
    "fltom.attacks.Attacker": "draw",
    "fltom.attacks.Backdoor": "stamp",
    "fltom.attacks.Cohort": "mean spread parameters",
    "fltom.defenses.Defense": "decide setup challenge prepare deliver needs_clients state",
    "fltom.defenses.Filter": "screen",
    "fltom.defenses.Mixer": "mix",
    "fltom.defenses.View": "updates generator",
}
CALLED = [
    *(f"fltom.{name}" for name in ("Belief", "Evidence", "Explanation", "Verdict", "extract_belief")),
    *(f"fltom.attacks.{name}" for name in ("Backdoor", "Schedule", "mixed.Mixed")),
    *(f"fltom.defenses.{name}" for name in ("Decision", "keeping", "chain.Chain")),
    *(f"fltom.defenses.functional.{name}" for name in functional.__all__),
    "fltom.flower.FLToMStrategy",
    "fltom.flower.claims_mod",
    "fltom.nvflare.FLToMAggregator",
]


def arguments(name, found):
    """With its position, if it can be given by position, and its default."""
    yield name
    given = inspect.signature(found).parameters.values() if callable(found) else ()
    for position, it in enumerate(it for it in given if it.name != "self"):
        place = f"{position}: " if it.kind is it.POSITIONAL_OR_KEYWORD else "**" * (it.kind is it.VAR_KEYWORD)
        yield f"{name}({place}{it.name}{'' if it.default is it.empty else f'={it.default!r}'})"


def handed_over():
    """The fields of what the simulator hands to a user's attack or defense. Their classes have no public path."""
    seen = typing.get_type_hints(View)
    kinds = {"view": View, "cohort": Cohort, "attacker": Attacker}
    kinds |= {f"view.{name}": seen[name] for name in ("uploads", "server", "broadcast")}
    kinds["batch"] = typing.get_type_hints(Attack.poison)["batch"]
    kinds["client"] = typing.get_type_hints(Defense.prepare)["client"]
    (kinds["explanation.probes"],) = typing.get_args(typing.get_type_hints(fltom.Explanation)["probes"])
    for name, kind in kinds.items():
        fields = [it.name for it in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else kind._fields
        yield from (f"{name}.{field}" for field in fields)
    yield from arguments("attacker.task.relabel", typing.get_type_hints(Attacker)["task"].relabel)


def printed(command, flag):
    with contextlib.redirect_stdout(io.StringIO()) as text, contextlib.suppress(SystemExit):
        run(command, [flag])
    return text.getvalue()


def keys(value, key):
    if isinstance(value, dict) and "class_path" not in value:
        for name, inner in value.items():
            yield from keys(inner, f"{key}.{name}".lstrip("."))
    elif not key.startswith("trainer."):  # those are Lightning's
        yield f"{key}: {value['class_path'] if isinstance(value, dict) else value}"


def commands():
    for command in COMMANDS:
        options = re.findall(
            r"^  (?:ARG: +)?(-.*?)(?:  |$)", printed(command, "--help-all" if command == "federate" else "--help"), re.M
        )
        flags = {flag for line in options for flag in re.findall(r"(?:^|, )(--?[\w.+-]+)", line)}
        yield from (f"fltom {command} {flag}" for flag in flags if not flag.startswith("--trainer."))
        if "--print_config" in flags:
            config = yaml.safe_load(printed(command, "--print_config"))
            yield from (f"fltom {command} {line}" for line in keys(config, ""))
    bundled = Path(str(files("fltom.configs")))
    yield from (f"config {path.relative_to(bundled).as_posix()}" for path in bundled.rglob("*.yaml"))


def surface():
    lines = {*commands(), *handed_over(), *(f"fltom.{name}" for name in fltom.__all__)}
    lines |= {f"fltom.Intention.{it.name} = {it.value}" for it in fltom.Intention}
    paths = [*CALLED, *(f"{owner}.{name}" for owner, names in METHODS.items() for name in names.split())]
    for noun, catalogue in (("attack", ATTACKS), ("defense", DEFENSES)):
        for name, cls in catalogue.items():
            paths.append(f"{cls.__module__}.{cls.__qualname__}")
            lines.add(f"{noun} {name} = {paths[-1]}")
    return lines | {line for path in paths for line in arguments(path, resolve_name(path))}
