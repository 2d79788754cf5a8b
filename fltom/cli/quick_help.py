"""`fltom federate --help`, and a mistyped flag, without importing Lightning, which takes many seconds.

They go by `options.json`, which `make options` writes from the real parser. A test holds the two together.
"""

import difflib
import json
import re
import shutil
import textwrap
from importlib.resources import files
from typing import Any

HELP_ALL = "--help-all"
_PARSERS_OWN = re.compile(r"help-all|print_\w+|.*\.help")


def _listed() -> dict[str, Any]:
    """Under `own`, each flag's default and help; and under `trainer`, the flags of Lightning's Trainer."""
    return json.loads(files("fltom.cli").joinpath("options.json").read_bytes())


def _help() -> str:
    lines = ["usage: fltom federate [options]", "", "Run federated learning under an attack and a defense.", ""]
    indents = dict.fromkeys(("initial_indent", "subsequent_indent"), 6 * " ")
    for flag, (default, text) in _listed()["own"].items():
        lines.append(f"  --{flag}" + (default and f" (default: {default})"))
        lines += textwrap.wrap(text, shutil.get_terminal_size().columns - 2, **indents)  # type: ignore[arg-type]
    more = "One epoch is one round, so --trainer.max_epochs counts rounds. --print_config prints every setting, and"
    return "\n".join([*lines, "", more, f"{HELP_ALL} also lists the options of Lightning's Trainer."])


def answer_early(args: list[str]) -> None:
    """Print the help and exit, or raise for a flag that cannot exist. All else is for the real parser."""
    if {"-h", "--help"} & set(args):
        print(_help())
        raise SystemExit(0)
    listed = _listed()
    known = [*listed["own"], *listed["trainer"]]
    for flag in (re.split("[=:+]", arg[2:])[0] for arg in args if arg.startswith("--")):
        is_known = any(f"{flag}.".startswith(f"{name}.") or name.startswith(f"{flag}.") for name in known)
        # Another version of Lightning may have further flags, so only a slip of a letter or two is refused there.
        may_be_new = flag.startswith("trainer.") and not difflib.get_close_matches(flag, known, cutoff=0.95)
        if not (is_known or may_be_new or _PARSERS_OWN.fullmatch(flag)):
            close = difflib.get_close_matches(flag, known, n=1) or [name for name in known if name.endswith(f".{flag}")]
            raise ValueError(f"there is no option --{flag}" + (f" (did you mean --{close[0]}?)" if close else ""))
