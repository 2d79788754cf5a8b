import pytest
import torch
from torch import nn

from fltom.core.layout import Layout
from fltom.filter.batch import Batch
from fltom.filter.layers import INPUTS, UNITS, watched_layers


def layers_of(model, **more):
    layout = Layout(model)
    broadcast = layout.flatten(model.state_dict())
    return watched_layers(Batch(layout, broadcast, None, None, None, **more), model), len(broadcast.parameters)


def test_the_first_two_trained_layers_and_the_last_but_one_are_watched():
    model = nn.Sequential(*(nn.Linear(3, 3) for _ in range(7)))
    model[0].requires_grad_(False)
    assert [layer.name for layer in layers_of(model)[0]] == ["1.weight", "2.weight", "5.weight"]
    assert [layer.name for layer in layers_of(model, common=["3.weight", "3.bias"])[0]] == ["3.weight"]


@pytest.mark.parametrize("layer", [nn.Embedding(300, 40), nn.Linear(300, 40, bias=False)])
def test_every_weight_reaches_the_sketch_and_an_input_stays_one_column(layer):
    ((watched,), size) = layers_of(layer)
    updates = torch.zeros(300, 300, 40)
    updates[torch.arange(300), torch.arange(300)] = 1e30 * torch.randn(300, 40)
    sketches = watched.sketch((updates if isinstance(layer, nn.Embedding) else updates.mT).reshape(300, size), 1)
    assert sketches.shape == (300, UNITS, INPUTS) and ((sketches != 0).any(1).sum(1) == 1).all()
    torch.testing.assert_close(sketches.norm(dim=(1, 2)), torch.ones(300))
