"""`make options` runs this, to write what `fltom federate --help` prints."""

import inspect
from pathlib import Path
from tempfile import TemporaryDirectory

import yaml
from lightning import Trainer

from fltom.cli.federate import KINDS, Federate
from fltom.core.storage import write_json

FILE = Path(__file__).parent.parent / "fltom/cli/options.json"


def own_options():
    """What `options.json` holds: the default and the help of each flag of ours, and the Trainer's flags."""
    with TemporaryDirectory() as folder:
        parser, found = Federate([f"--trainer.default_root_dir={folder}"]).parser, {}
    for action in parser._actions:
        flag = action.dest if f"--{action.dest}" in action.option_strings else ""
        is_group = any(
            other.dest.startswith(f"{flag}.") and not other.dest.endswith(".help") for other in parser._actions
        )
        if flag and not (is_group or flag.startswith(("trainer", "print_", "format_version")) or flag.endswith("help")):
            default = {"attack": "none", "defense": "fltom"}.get(flag, action.default)
            found[flag] = ["" if default in (None, []) else yaml.safe_dump([default]).strip()[2:], action.help or ""]
    first = ["config", *KINDS, "malicious"]
    own = {flag: found[flag] for flag in [*first, *sorted(found, key=lambda name: "." in name)]}
    return {"own": own, "trainer": [f"trainer.{name}" for name in inspect.signature(Trainer).parameters]}


if __name__ == "__main__":
    write_json(FILE, own_options())
