import copy
from functools import partial

import pytest
import torch
from helpers import local_step, same_belief
from torch import nn

from fltom import Belief, extract_belief
from fltom.belief.definition import STEADY, Rounded, rounded
from fltom.belief.probes import ClassificationProbe
from fltom.core.layout import Layout
from fltom.filter.batch import Batch


def test_a_belief_is_the_centred_change_in_the_logits_to_half_a_level():
    old, new, proxy = nn.Linear(5, 7), nn.Linear(5, 7), torch.randn(300, 5)
    inputs = proxy[ClassificationProbe(old, proxy, 1).rows]
    changes = (new(inputs) - old(inputs)).detach()
    changes -= changes.mean(1, keepdim=True)
    half_a_level = (changes.amax(0) - changes.amin(0)) / 255 / 2
    assert ((extract_belief(new, old.state_dict(), proxy, 1).values - changes).abs() <= 1.1 * half_a_level).all()


def test_a_large_prior_costs_the_rest_no_precision():
    table = torch.randn(256, 4)
    assert (rounded(table + 1000) - 1000 - table).abs().max() < 0.02
    assert torch.equal(Rounded.of(rounded(table)).levels, Rounded.of(table).levels)


def test_a_quarter_of_the_probes_is_the_same_in_every_round():
    first, second = (ClassificationProbe(nn.Linear(1, 1), torch.zeros(5000, 1), seed).rows for seed in (1, 2))
    assert torch.equal(first[:STEADY], second[:STEADY]) and torch.isin(first[STEADY:], second).sum() < 30


@pytest.mark.parametrize(("classes", "shape"), [(1, (256, 2)), (15, (256, 15)), (16, (242, 16)), (1000, (115, 32))])
@pytest.mark.parametrize("proxy_size", [1, 300])
@pytest.mark.parametrize("case", ["trained", "unchanged", "constant", "huge"])
@pytest.mark.parametrize("additive", [False, True])
def test_a_belief_is_4_kb_and_finite(classes, shape, proxy_size, case, additive):
    broadcast = nn.Linear(5, classes)
    if case == "constant":
        nn.init.zeros_(broadcast.weight)
    client = copy.deepcopy(broadcast)
    client.weight.data += {"unchanged": 0, "huge": 1e30}.get(case, 0.1) * torch.randn(classes, 5)
    belief = extract_belief(client, broadcast.state_dict(), torch.randn(proxy_size, 5), seed=1, additive=additive)
    assert belief.values.shape == shape and belief.values.isfinite().all()
    assert case != "unchanged" or not belief.values.any()
    back = Belief.from_bytes(content := belief.to_bytes())
    assert len(content) == 4096 and (back.seed, back.additive, back.classes) == (1, additive, belief.classes)
    torch.testing.assert_close(back.values, belief.values)


@pytest.mark.parametrize(
    ("place", "byte", "message"), [(0, 0, "not a belief"), (4, 9, "version 9"), (17, 9, "header"), (18, 0, "header")]
)
def test_bytes_that_are_no_belief_are_refused(place, byte, message):
    content = bytearray(Belief(torch.rand(256, 10), 1).to_bytes())
    content[place] = byte
    with pytest.raises(ValueError, match=message):
        Belief.from_bytes(bytes(content))


def test_the_additive_belief_of_a_mean_is_the_mean_of_the_beliefs_as_the_whole_steps_is_not(world):
    models = [
        local_step(world.model, inputs, targets.roll(client), 30)
        for client, (inputs, targets) in enumerate(world.shards[:4])
    ]
    mean = copy.deepcopy(world.model)
    for own, *theirs in zip(mean.parameters(), *(model.parameters() for model in models), strict=True):
        own.data = torch.stack(theirs).mean(0)

    def error(additive):
        whole, *parts = (
            extract_belief(model, world.state, world.proxy, 1, additive=additive).values for model in (mean, *models)
        )
        return (whole - torch.stack(parts).mean(0)).norm() / whole.norm()

    assert error(additive=True) < 0.03 and error(additive=False) > 0.1


def test_the_additive_form_turns_reduced_precision_off_and_on_again(request):
    matmul = torch.backends.cuda.matmul
    request.addfinalizer(partial(setattr, matmul, "fp32_precision", matmul.fp32_precision))
    matmul.fp32_precision = "tf32"
    old, new, seen = nn.Linear(5, 3), nn.Linear(5, 3), []
    new.register_forward_hook(lambda *_: seen.append(torch.backends.cuda.matmul.fp32_precision))
    proxy = torch.randn(9, 5)
    additive = extract_belief(new, old.state_dict(), proxy, 1, additive=True).values
    assert seen[-2:] == ["ieee"] * 2 and torch.backends.cuda.matmul.fp32_precision == "tf32"
    same_belief(additive, extract_belief(new, old.state_dict(), proxy, 1).values)  # the model is linear


def test_one_logit_counts_as_zero_and_that_logit():
    old, new, proxy = nn.Linear(3, 1), nn.Linear(3, 1), torch.randn(300, 3)

    def padded(model):
        return nn.Sequential(model, nn.ConstantPad1d((1, 0), 0.0))

    expected = extract_belief(padded(new), padded(old).state_dict(), proxy, 4).values
    torch.testing.assert_close(extract_belief(new, old.state_dict(), proxy, 4).values, expected)


def test_running_statistics_and_dropout_play_no_part_and_nothing_is_changed():
    def build():
        return nn.Sequential(nn.Linear(4, 6), nn.BatchNorm1d(6), nn.Dropout(), nn.Linear(6, 3))

    old, new, proxy = build(), build(), torch.randn(100, 4)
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
