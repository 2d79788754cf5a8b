import json
from pathlib import Path

import pytest
from helpers import federate

from fltom.cli import run
from fltom.core.storage import read_csv, write_csv
from fltom.sweep.table import Job

MINE = """
import torch
from fltom.defenses import Filter

class Broken(Filter):
    def __init__(self, when: str = "screen"):
        if when == "init":
            {}["key"]
        self.when = when

    def screen(self, view):
        if self.when == "value":
            raise ValueError("no good")
        return torch.ones(2) @ torch.ones(3)
"""


def failure(capsys, command, *args):
    with pytest.raises(SystemExit):
        command(*args)
    return capsys.readouterr().err


@pytest.mark.parametrize(("when", "line"), [("screen", 14), ("value", 13), ("init", 8)])
def test_an_error_in_the_users_class_shows_their_file_and_line(when, line, capsys):
    Path(f"broken_{when}.py").write_text(MINE)
    shown = failure(capsys, federate, "--defense", f"broken_{when}.Broken", "--defense.when", when)
    assert f"broken_{when}.py, line {line}, in " in shown and shown.count("\n") <= 5


def test_a_damaged_checkpoint_or_summary_is_refused_by_name(capsys):
    folder = federate("--defense", "fedavg")
    content = bytearray((checkpoint := folder / "last.ckpt").read_bytes())
    content[len(content) // 2 : len(content) // 2 + 4096] = bytes(4096)
    checkpoint.write_bytes(content)
    shown = failure(capsys, run, "federate", ["--ckpt_path", str(checkpoint)])
    assert str(checkpoint) in shown and ", line " not in shown
    for text in ("", json.dumps({"accuracy": 0.5})[:-4], "3"):
        (folder / "summary.json").write_text(text)
        assert str(folder / "summary.json") in failure(capsys, run, "report", [str(folder)])
        with pytest.raises(ValueError, match=r"summary\.json is empty"):
            Job({}, [], folder.parent).outcome(Path())


def test_a_carriage_return_in_a_grid_value_stays_in_its_cell():
    row = {"attack": "ls\r=2+2", "defense": "median", "status": "done", "accuracy": "0.5", "format_version": "1"}
    write_csv(Path("results.csv"), list(row), [row])
    assert read_csv(Path("results.csv")) == [row] and b'\n"ls\r=2+2",' in Path("results.csv").read_bytes()
    run("report", ["."])
    assert read_csv(Path("report/by-run.csv"))[0]["attack"] == row["attack"]
