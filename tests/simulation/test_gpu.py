import copy

import pytest
import torch
from helpers import ON_CLASSES, same_state, simulate

from fltom import FLToMFilter, extract_belief
from fltom.defenses.catalogue import DEFENSES

pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU"),
    pytest.mark.filterwarnings("ignore:.*f is lowered"),
]
PAIRS = [
    *((name, "fltom") for name in ON_CLASSES),
    *(("ls", name) for name in [*DEFENSES, "fltom+nnm", "fltom+fedknn", {"name": "fltom", "labels": True}]),
]


@pytest.mark.parametrize(("attack", "defense"), PAIRS, ids=str)
def test_every_attack_and_defense_runs(attack, defense):
    run = simulate(attack, defense, rounds=4, trainer={"accelerator": "gpu", "devices": 1})
    assert run.summary["rounds"] == 4 and run.summary["loss"] is not None


@pytest.mark.parametrize("uploads_on", ["cpu", "cuda"])
def test_the_filter_of_a_model_on_a_gpu_agrees_with_the_cpus(world, guard, uploads, uploads_on):
    model = copy.deepcopy(world.model).cuda()
    other = FLToMFilter.pretrained(model, world.proxy, on_error="raise")
    state, *moved = (
        {name: tensor.to(uploads_on) for name, tensor in own.items()} for own in (world.state, *uploads.values())
    )
    sent = dict(zip(uploads, moved, strict=True))
    claims = {"site-0": extract_belief(world.models["site-0"], world.state, world.proxy, other.challenge())}
    expected, found = guard.screen(world.state, uploads), other.screen(state, sent, beliefs=claims)
    assert [verdict.score for verdict in found.values()] == pytest.approx(
        [verdict.score for verdict in expected.values()], abs=0.01
    )
    result = other.aggregate(state, sent, found)
    assert {tensor.device.type for tensor in result.values()} == {uploads_on}
    same_state(
        {name: tensor.cpu() for name, tensor in result.items()}, guard.aggregate(world.state, uploads, expected), 1e-5
    )
    assert other.explain("site-0").neighbors
