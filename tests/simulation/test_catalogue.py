import itertools
import shutil

import pytest
import torch
from helpers import ON_CLASSES, same_state, simulate
from lightning import Callback

from fltom.defenses.catalogue import DEFENSES

NAMES = [*DEFENSES, "fltom+nnm", "fltom+fedknn", "arc+nnm+median"]
ON_BELIEFS = [{"name": name, "compare": "beliefs"} for name in ("inferguard", "fedknn")]
EACH_ONCE = [*zip(itertools.cycle(ON_CLASSES), NAMES + ON_BELIEFS), *((attack, "fltom") for attack in ON_CLASSES)]
EVERY_PAIR = [pytest.param(*pair, marks=pytest.mark.exhaustive) for pair in itertools.product(ON_CLASSES, NAMES)]

pytestmark = pytest.mark.filterwarnings("ignore:.*f is lowered")


class SmallVariance(Callback):
    def on_fit_start(self, trainer, module):
        module.network[2].running_var.fill_(0.1)


@pytest.mark.parametrize(("attack", "defense"), [*EACH_ONCE, ("scale", "rlr"), ("rnp", "rlr"), *EVERY_PAIR])
def test_two_rounds_keep_variances_positive_and_outputs_finite(attack, defense):
    run = simulate(attack, defense, callbacks=[SmallVariance()])
    assert run.summary["rounds"] == 2 and run.summary["loss"] is not None
    assert all((tensor > 0).all() for name, tensor in run.state.items() if name.endswith("running_var"))


@pytest.mark.parametrize(
    ("attack", "defense"),
    [
        ({"name": "mip", "warmup": 3}, "centered-clipping"),
        ("mip,ls", "fltom+fedknn"),
        ("lie-search", "fltom"),
        ("evade", "fltom"),
        ("drift", "foolsgold"),
        ("rnp", "afa"),
        ("gaussian", "fldetector"),
        ("ls", "siren"),
        ("badnets", "random-init"),
        ("lre", "bucketing-paper"),
        ("cerberus,poisonedfl", "fedgame"),
        ({"name": "3dfed", "trigger": "a3fl"}, "backdoor-indicator"),
    ],
)
def test_two_rounds_a_restart_and_two_more_equal_four(attack, defense):
    options = {"rounds": 4, "schedule": {"swap_by": 4}, "data": {"clients": 8, "clients_per_round": 7}}
    whole = simulate(attack, defense, **options)
    assert simulate(attack, defense, stop=2, **options).summary["rounds"] == 2
    resumed = simulate(attack, defense, resume=shutil.move("last.ckpt", "half.ckpt"), **options)
    same_state(resumed.state, whole.state)
    assert torch.equal(resumed.records.verdicts, whole.records.verdicts)
    assert resumed.summary["accuracy"] == whole.summary["accuracy"]
