import json

import pytest
from helpers import python
from options import FILE, own_options

from fltom.cli import run
from fltom.cli.quick_help import answer_early


def test_the_shipped_help_is_the_parsers():
    assert list(json.loads(FILE.read_bytes())["own"].items()) == list(own_options()["own"].items()), (
        "run `make options`"
    )


def test_help_and_a_mistyped_flag_load_no_torch():
    program = """
import sys
from fltom.cli import run
helps = [[command, "--help"] for command in ("report", "explain", "sweep", "federate")]
for command, *args in [*helps, ["federate", "--atack"]]:
    try:
        run(command, args)
    except SystemExit as stop:
        print("status", stop.code)
assert "torch" not in sys.modules
"""
    result = python("-c", program)
    assert result.returncode == 0 and "did you mean --attack?" in result.stderr
    assert [line[-1] for line in result.stdout.splitlines() if line.startswith("status")] == list("00001")
    own = result.stdout.partition("fltom federate")[2]
    assert own.index("--attack") < own.index("--data.dataset (default: digits)") < own.index("--trainer.")


@pytest.mark.parametrize(
    ("flag", "meant"),
    [("--trainer.max_epoch=3", "trainer.max_epochs"), ("--model.step", "model.steps"), ("--lr", "model.lr")],
)
def test_a_mistyped_flag_gets_the_nearest(flag, meant):
    with pytest.raises(ValueError, match=f"did you mean --{meant}"):
        answer_early([flag])


def test_what_only_the_parser_can_judge_is_left_to_it(capsys):
    flags = "attack.z", "quirks+", "trainer.callbacks+", "trainer.logger.name", "data", "data.tiles", "print_config=x"
    assert answer_early([f"--{flag}" for flag in flags]) is None
    with pytest.raises(SystemExit):
        run("federate", ["--help-all"])
    assert "--trainer.max_epochs" in capsys.readouterr().out
