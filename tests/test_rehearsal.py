import copy
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import REPOSITORY, code_blocks, same_state
from torch import nn
from torch.utils.data import TensorDataset

import fltom
from fltom import Intention
from fltom.attacks import Attack

SCRIPT = REPOSITORY / "examples/rehearse_hospitals.py"


def test_the_manuals_script_rehearses_four_hospitals(monkeypatch, capsys):
    (code, *_), random = code_blocks("docs/rehearsal.md", "python"), np.random.default_rng(0)
    assert code == SCRIPT.read_text().partition("\n\n")[2] and len(SCRIPT.read_text().splitlines()) < 40
    for name in ("cleveland", "hungarian", "switzerland", "va"):
        values = random.normal(size=(60, 13))
        np.savetxt(f"processed.{name}.data", np.column_stack([values, values[:, 1] > 0]), delimiter=",")
    Path("script.py").write_text(code.replace("rounds=20", "rounds=6"))
    monkeypatch.setattr(sys, "argv", ["script.py", "."])
    runpy.run_path("script.py")
    printed = capsys.readouterr()
    assert "Of 5 attacks" in printed.out and "100%" in printed.err
    page = Path("rehearsal/rehearsal.html").read_text("utf-8")
    assert all(text in page for text in ("What each attack gains", "plants a value", "switzerland", "Which settings"))


class Zeros(Attack):
    intention = Intention.DATA

    def poison(self, batch, attacker):
        return attacker.task.relabel(batch, torch.zeros_like)


class Loop:
    """A user's own, with one logit and targets of shape (samples, 1)."""

    def __init__(self):
        inputs = torch.randn(600, 4)
        parts = zip(inputs[100:].chunk(5), (inputs[100:, :1] > 0).float().chunk(5), strict=True)
        self.sites = dict(zip(["a", "<b>", "c", "d", "e"], parts, strict=True))
        self.model, self.proxy = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 1)), inputs[:100]
        self.lr, self.calls, self.most_calls = 0.5, 0, 10**9

    def train(self, model, inputs, targets):
        self.calls += 1
        if self.calls > self.most_calls:
            raise KeyboardInterrupt
        optimizer = torch.optim.SGD(model.parameters(), self.lr)
        for rows in torch.randperm(len(inputs)).chunk(3):
            optimizer.zero_grad()
            nn.functional.binary_cross_entropy_with_logits(model(inputs[rows]), targets[rows]).backward()
            optimizer.step()

    def rehearse(self, **options):
        def score(model, inputs, targets):
            return ((model(inputs) > 0) == targets).float().mean()

        self.calls, options = 0, {"rounds": 4, "progress": False, "attacks": ["scale"]} | options
        return fltom.rehearse(self.model, self.sites, self.proxy, self.train, score, **options)


def test_it_says_what_an_attack_gains_and_changes_nothing():
    loop = Loop()
    before = copy.deepcopy((loop.model.state_dict(), loop.sites))
    result = loop.rehearse(attackers=["<b>"], more_attacks=[Zeros()])
    clean, scale, zeros = result.findings
    assert (clean.attack, scale.attack, zeros.attack) == ("none", "scale", "Zeros") and scale.attackers == ("<b>",)
    assert scale.scores["fedavg"] < 0.6 and scale.scores["fltom"] > scale.scores["honest"] - 0.1 > 0.6
    assert scale.caught >= 0.75 and zeros.scores["fedavg"] != clean.scores["fedavg"]
    assert "&lt;b&gt;: sends its update times -10" in result.page.read_text("utf-8")
    same_state(loop.model.state_dict(), before[0])
    same_state(loop.sites, before[1])


def test_it_goes_on_where_it_stopped_but_not_with_another_training():
    loop = Loop()
    loop.most_calls = 50
    with pytest.raises(KeyboardInterrupt):
        loop.rehearse()
    loop.most_calls = 10**9
    resumed = loop.rehearse()
    assert loop.calls == 1 + 4 * 4 + 2 * 20  # one to tell the training by, the honest sites alone, and the attack
    assert loop.rehearse(out="other").findings == resumed.findings
    loop.lr = 0.4
    loop.rehearse()
    assert loop.calls == 1 + 4 * 4 + 4 * 20


def test_each_site_of_a_regression_in_turn():
    def train(model, inputs, targets):
        nn.functional.mse_loss(model(inputs)[:, 0], targets).backward()
        return {name: parameter - 0.3 * parameter.grad for name, parameter in model.named_parameters()}

    def score(model, inputs, targets):
        return -nn.functional.mse_loss(model(inputs)[:, 0], targets)

    inputs = torch.randn(3, 40, 2)
    sites = {at: TensorDataset(own, 100 + own.sum(1)) for at, own in enumerate(inputs)}
    options = {"task": "regression", "attacks": ["bias"], "each_site": True, "tests": sites, "rounds": 2}
    result = fltom.rehearse(nn.Linear(2, 1), sites, inputs[0], train, score, progress=False, **options)
    assert [finding.attackers for finding in result.findings] == [(), (0,), (1,), (2,)]
    assert all(finding.scores["fedavg"] > result.findings[0].scores["fedavg"] for finding in result.findings[1:])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"attackers": ["z"]}, "there is no site 'z'"),
        ({"attacks": ["badnets"]}, "badnets cannot be rehearsed: BadNets stamps images"),
        ({"attacks": ["evade"]}, "use `fltom federate`"),
        ({"attacks": ["lie-search"]}, "use `fltom federate`"),
        ({"attacks": ["lies"]}, "unknown attack 'lies'"),
        ({"state_file": "state.db"}, "takes no state_file"),
        ({"threshold": 2}, "threshold must be a fraction"),
        ({"tests": {}}, "same names as sites"),
    ],
)
def test_bad_input_is_refused_before_anything_is_played(options, cause):
    with pytest.raises(ValueError, match=cause):
        Loop().rehearse(**options)
    assert not Path("rehearsal").exists()


@pytest.mark.parametrize(
    ("change", "cause"), [(lambda x: 255 * x, "another type or scale"), (lambda x: x[:, :3], "one shape")]
)
def test_inputs_that_are_not_ready_for_the_model_are_refused(change, cause):
    loop = Loop()
    loop.sites["a"] = change(loop.sites["a"][0]), loop.sites["a"][1]
    with pytest.raises(ValueError, match=cause):
        loop.rehearse(attacks=None)


def test_a_training_that_does_nothing_is_refused():
    loop = Loop()
    loop.lr = 0
    with pytest.raises(ValueError, match="left the model as it was"):
        loop.rehearse()
