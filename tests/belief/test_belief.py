import copy

import numpy as np
import pytest
import torch
from torch import nn

from fltom import extract_belief
from fltom.belief.definition import belief_from_logits
from fltom.core.layout import Layout
from fltom.filter.batch import Batch


def test_channels_match_the_definition_in_numpy():
    z, g = np.random.default_rng(0).normal(size=(2, 256, 7))
    d = z - g
    d -= d.mean(1, keepdims=True)
    b = d.mean(0)
    r = d - b
    c = g - g.mean(1, keepdims=True)
    c -= c.mean(0)
    e = np.exp(3 * c / c.std(ddof=1))
    q = e / e.sum(1, keepdims=True) - 1 / 7
    q /= np.linalg.norm(q, axis=1, keepdims=True)
    expected = np.stack([(r * q).sum(1), np.linalg.norm(r, axis=1) / 7**0.5, r @ b / np.linalg.norm(b), q @ b], 1)
    found = belief_from_logits(torch.tensor(z).float(), torch.tensor(g).float())
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_a_belief_names_no_class():
    z, g = torch.randn(2, 256, 10)
    order = torch.randperm(10)
    torch.testing.assert_close(belief_from_logits(z[:, order], g[:, order]), belief_from_logits(z, g))


@pytest.mark.parametrize("classes", [1, 2, 1000])
@pytest.mark.parametrize("proxy_size", [1, 20, 300])
@pytest.mark.parametrize("case", ["trained", "unchanged", "constant", "huge"])
def test_a_belief_is_4_kb_and_finite(classes, proxy_size, case):
    broadcast = nn.Linear(5, classes)
    if case == "constant":
        nn.init.zeros_(broadcast.weight)
    client = copy.deepcopy(broadcast)
    client.weight.data += {"unchanged": 0, "huge": 1e30}.get(case, 0.1) * torch.randn(classes, 5)
    values = extract_belief(client, broadcast.state_dict(), torch.randn(proxy_size, 5), seed=1).values
    assert values.shape == (256, 4) and values.nbytes == 4096 and values.isfinite().all()
    assert case != "unchanged" or not values.any()


def test_one_logit_counts_as_zero_and_that_logit():
    old, new, proxy = nn.Linear(3, 1), nn.Linear(3, 1), torch.randn(300, 3)

    def padded(model):
        return nn.Sequential(model, nn.ConstantPad1d((1, 0), 0.0))

    expected = extract_belief(padded(new), padded(old).state_dict(), proxy, 4).values
    torch.testing.assert_close(extract_belief(new, old.state_dict(), proxy, 4).values, expected)


def test_running_statistics_and_dropout_play_no_part_and_nothing_is_changed():
    def build():
        return nn.Sequential(nn.Linear(4, 6), nn.BatchNorm1d(6), nn.Dropout(), nn.Linear(6, 3))

    old, new, proxy = build(), build(), torch.randn(50, 4)
    first = extract_belief(new, old.state_dict(), proxy, 1).values
    new[1].running_var *= 1000
    before, random = copy.deepcopy(new.state_dict()), torch.get_rng_state()
    assert torch.equal(extract_belief(new, old.state_dict(), proxy, 1).values, first)
    torch.testing.assert_close(new.state_dict(), before)
    assert new.training and torch.equal(torch.get_rng_state(), random)
    assert not torch.equal(extract_belief(new, old.state_dict(), proxy, 2).values, first)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64])
def test_flatten_and_restore_keep_everything(dtype):
    model = nn.Sequential(nn.Conv2d(2, 3, 3), nn.BatchNorm2d(3), nn.Linear(3, 3), nn.Linear(3, 3)).to(dtype)
    model[3].weight = model[2].weight
    model[1].num_batches_tracked += 2**40 + 1
    layout, state = Layout(model), model.state_dict()
    flat = layout.flatten(state)
    assert [len(vector) for vector in flat] == [sum(p.numel() for p in model.parameters()), 6, 1]
    restored = Batch(layout, flat, *flat).restore(flat, state)
    assert list(restored) == list(state)
    torch.testing.assert_close(restored, dict(state), atol=0, rtol=0)
