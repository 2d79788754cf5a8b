import copy

import pytest
import torch
from helpers import ON_CLASSES, local_step, same_state, simulate
from torch import nn

from fltom import FLToMFilter, extract_belief
from fltom.defenses.catalogue import DEFENSES
from fltom.tasks.models import classifiers as models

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
    state, *moved = ({name: it.to(uploads_on) for name, it in own.items()} for own in (world.state, *uploads.values()))
    sent = dict(zip(uploads, moved, strict=True))
    claims = {"site-0": extract_belief(world.models["site-0"], world.state, world.proxy, other.challenge())}
    expected, found = guard.screen(world.state, uploads), other.screen(state, sent, beliefs=claims)
    assert [it.score for it in found.values()] == pytest.approx([it.score for it in expected.values()], abs=0.01)
    result = other.aggregate(state, sent, found)
    assert {it.device.type for it in result.values()} == {uploads_on}
    same_state({name: it.cpu() for name, it in result.items()}, guard.aggregate(world.state, uploads, expected), 1e-5)
    assert other.explain("site-0").neighbors


def test_additive_beliefs_agree_with_the_cpus_whatever_tf32_is_set_to(monkeypatch):
    monkeypatch.setattr(torch.backends.cuda.matmul, "fp32_precision", "tf32")
    model, proxy = models.MODELS["small-cnn"]((3, 32, 32), 10), torch.rand(256, 3, 32, 32)
    broadcast = copy.deepcopy(model.state_dict())
    trained = local_step(model, proxy, torch.arange(256) % 3)
    on_cpu, on_gpu = (
        extract_belief(trained.to(device), broadcast, proxy, 7, additive=True).values for device in ("cpu", "cuda")
    )
    assert (on_gpu - on_cpu).norm() < 0.03 * on_cpu.norm()


class Branching(nn.Module):
    def forward(self, inputs):
        return inputs if inputs.sum() > 0 else -inputs


def trained_on_gpu(monkeypatch, first_layer, execution, precision="32-true", **options):
    monkeypatch.setitem(models.MODELS, "own", lambda *given: nn.Sequential(first_layer, models.mlp(*given)))
    model = {"network": "own", "execution": execution, **options}
    return simulate("ls", model=model, trainer={"accelerator": "gpu", "devices": 1, "precision": precision})


@pytest.mark.parametrize(
    "options",
    [
        {"lr_schedule": "cosine", "lasting_momentum": True},
        {"optimizer": "adamw", "lr": 0.001, "prox": 0.1, "clip_norm": 1.0},
        {"precision": "bf16-mixed"},
    ],
    ids=str,
)
def test_a_graph_gives_the_plain_weights_with_dropout_and_every_optimizer(monkeypatch, options):
    graph, plain = (trained_on_gpu(monkeypatch, nn.Dropout(), way, **options) for way in ("graph", "plain"))
    same_state(graph.state, plain.state, atol=1e-5)


def test_only_a_model_of_known_layers_gets_a_graph_unasked(monkeypatch):
    runs = [trained_on_gpu(monkeypatch, layer, "auto", clip_norm=1.0) for layer in (nn.Identity(), Branching())]
    assert [run.module.cohort_training.execution for run in runs] == ["graph", "plain"]
    with pytest.raises(ValueError, match="cannot be captured"):
        trained_on_gpu(monkeypatch, Branching(), "graph")
