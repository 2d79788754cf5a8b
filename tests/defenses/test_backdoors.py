from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from helpers import decide, linear_server, quick, view_of
from scipy.stats import wasserstein_distance
from torch import nn

from fltom.cli.names import DEFENSE
from fltom.core.replica import Replica


def view_on(model, updates, **more):
    server, start = SimpleNamespace(replica=Replica(model), seed=0), Replica(model).read()
    view = view_of(updates, server=server, **more)
    held = {"buffers": start.buffers.expand(len(updates), -1), "counters": start.counters.expand(len(updates), -1)}
    return replace(view, broadcast=start, uploads=replace(view.uploads, **held))


@pytest.fixture
def normalised():
    model = nn.Sequential(nn.Conv2d(2, 4, (1, 2), bias=False), nn.BatchNorm2d(4))
    model[0].weight.data = torch.tensor([[1.0, 0], [0, 2]]).view(1, 2, 1, 2).repeat(4, 1, 1, 1)
    model[1].running_var.fill_(4)
    return model


def test_mars_bounds_a_channel_by_its_singular_value_and_its_scale(normalised):
    normalised[1].weight.data[2] = -3
    (mars := quick("mars")).setup(SimpleNamespace(replica=Replica(normalised)))
    assert mars.energies(normalised.state_dict()).tolist() == pytest.approx([2 * 3 / 2], rel=1e-4)
    with pytest.raises(ValueError, match="the model has none"):
        mars.setup(SimpleNamespace(replica=Replica(normalised[0])))


@pytest.mark.parametrize(
    ("raised", "kept"), [(0.02, [True] * 5), (0.04, [False] * 3 + [True] * 2), (1e30, [False] * 3 + [True] * 2)]
)
def test_mars_keeps_the_lower_cluster_even_if_it_is_the_smaller(normalised, raised, kept):
    updates = torch.zeros(5, 24)
    updates[:3, 16] = raised  # the first channel's scale, and so its bound
    view = view_on(normalised, updates)
    (mars := quick("mars")).setup(view.server)
    assert decide(mars, view)[1] == kept and (wasserstein_distance([1], [1 + raised]) > 0.03) != all(kept)


def test_the_indicator_rejects_who_retains_the_planted_task():
    server, defense = (
        linear_server(torch.rand(4, 60), [0, 1, 0, 1]),
        quick({"name": "backdoor-indicator", "samples": 4, "lr": 0.5, "pull": 0}),
    )
    defense.setup(server)
    admitted = decide(defense, first := view_of(torch.zeros(3, 120), server=server))[1]
    planted = defense.revise(first, first.broadcast).parameters
    view = view_of(torch.stack([0 * planted, -2 * planted]), parameters=planted, server=server, round=2)
    assert all(admitted) and decide(defense, view)[1] == [False, True]


def test_fedgame_weighs_down_who_obeys_the_smallest_trigger():
    inputs = torch.cat([torch.zeros(40, 1), torch.rand(40, 7)], 1)
    server, honest = linear_server(inputs, torch.arange(40) % 2), torch.tensor([[0.0] + [1.0] * 7, [0.0] * 8])
    updates = torch.zeros(4, 2, 8)
    updates[0, 1, 0] = 200  # the first pixel, which no clean image has, now means class 1
    updates[:, 0, 1:] = -0.01 * torch.arange(4.0)[:, None]
    view = view_of(updates.flatten(1), parameters=honest.flatten(), server=server)
    defense = quick({"name": "fedgame", "steps": 60})
    defense.state["triggers"] = torch.zeros(2, 1, 2, 1, 8)
    masks, patterns = defense._inverted(view, server.replica.load(view.broadcast.moved(view.updates.mean(0))))
    assert masks[1].flatten().argmax() == 0 and patterns[1].flatten()[0] > 0.9
    assert masks[1].sum() < 2


def test_foolsgold_compares_the_last_layer_and_divides_by_the_clients():
    model = nn.Sequential(nn.Linear(1, 1, bias=False), nn.Linear(1, 3, bias=False))
    view = view_on(model, torch.tensor([[9.0, 1, 0, 0], [-9, 2, 0, 0], [4, 0, 4, 0], [4, 0, 0, 8]]))
    assert decide("foolsgold", view) == (pytest.approx([2, 0, 1, 2]), [False, False, True, True])


def test_alignins_weighs_by_samples_and_fldetector_takes_the_median():
    assert decide("alignins", view_of([[1.0, 0], [0, 1]], samples=[3, 1]))[0] == pytest.approx([0.75, 0.25])
    assert decide("fldetector", view_of([[0.0], [1], [8]]))[0] == [1]


@pytest.mark.parametrize("name", ["foolsgold", "alignins", "fldetector"])
def test_a_name_and_a_class_path_mean_the_same(name):
    by_path = DEFENSE.build({"class_path": DEFENSE.resolve(name)["class_path"]})
    assert vars(by_path) == vars(DEFENSE.build(name)) == vars(type(by_path)())
