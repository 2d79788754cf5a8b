"""The programs in the manual of release 7aee0fa, as they stood there."""

import json
import shlex
import sys
from pathlib import Path

import pytest
from flower_helpers import flower_round
from flwr.clientapp import ClientApp
from helpers import rejected, summary

from fltom import FLToMFilter, extract_belief
from fltom.cli import run

PROGRAMS = json.loads((Path(__file__).with_name("7aee0fa") / "programs.json").read_text("utf-8"))


def ran(code, **names):
    exec(code, names)
    return names


def test_the_readmes_loop():
    names = ran(*PROGRAMS["README.md"]["python"])
    names["model"].load_state_dict(names["global_state"])
    assert rejected(names["verdicts"]) == {"site-0"}
    assert (names["model"](names["x"][:300]).argmax(1) == names["y"][:300]).float().mean() > 0.8


def test_calibrating_and_claiming(world, guard, uploads):
    calibrating, claiming = PROGRAMS["docs/library.md"]["python"]
    given = {"model": world.model, "proxy": world.proxy, "FLToMFilter": FLToMFilter, "extract_belief": extract_belief}
    assert 0 < ran(calibrating, rounds_without_attackers=[(world.state, uploads)] * 5, **given)["guard"].threshold < 0.5
    uploads["site-a"] = uploads.pop("site-0")
    given |= {"local_model": world.models["site-0"], "global_state": world.state, "guard": guard, "uploads": uploads}
    assert ran(claiming, **given)["verdicts"]["site-a"].admitted


@pytest.mark.usefixtures("flower_identity")
def test_the_flower_strategy_and_mod(world):
    code = "\n".join(PROGRAMS["docs/flower.md"]["python"])
    names = ran(code, model=world.model, proxy=world.proxy, ClientApp=ClientApp)
    result = flower_round(world, names["strategy"], app=names["app"])
    assert result.train_metrics_clientapp[1]["fltom-admitted"] == 9 and rejected(names["strategy"].verdicts) == {0}


def test_an_own_attack_and_defense(monkeypatch):
    page = PROGRAMS["docs/extending.md"]
    monkeypatch.delitem(sys.modules, "mine", raising=False)
    Path("mine.py").write_text("\n".join(page["python"]))
    Path("mine.yaml").write_text(*page["yaml"])
    for number, line in enumerate(page["sh"][0].splitlines()[:2]):
        run("federate", [*shlex.split(line)[2:], "--trainer.max_epochs=2"])
        rates = summary(Path(f"runs/quickstart/version_{number}"))
        assert 3 * rates["true_positive_rate"] + 12 * rates["false_positive_rate"] == pytest.approx(2)
    del sys.modules["mine"]
