"""The probes of outputs that are not one class for each input."""

import copy

import pytest
import torch
from helpers import rejected, same_belief
from torch import nn

from fltom import FLToMFilter, extract_belief
from fltom.belief.definition import STEADY, rounded
from fltom.belief.probes import SegmentationProbe, TokensProbe, positions


def nudged(model, size=0.05):
    model = copy.deepcopy(model)
    for parameter in model.parameters():
        parameter.data += size * torch.randn_like(parameter)
    return model


def belief(client, broadcast, proxy, **options):
    return extract_belief(client, broadcast.state_dict(), proxy, 1, **options).values


@pytest.mark.parametrize("outputs", [1, 3])
def test_a_regressions_belief_has_no_unit(outputs):
    def in_other_units(model):
        model, factors = copy.deepcopy(model), torch.tensor([1000.0, 0.1, 7])[:outputs]
        model.weight.data *= factors[:, None]
        model.bias.data = (model.bias.data + 30) * factors
        return model

    old, proxy = nn.Linear(5, outputs), torch.randn(300, 5)
    new = nudged(old)
    found = belief(in_other_units(new), in_other_units(old), proxy, task="regression")
    same_belief(found, belief(new, old, proxy, task="regression"))


@pytest.mark.parametrize(("task", "outputs"), [("regression", 1), ("regression", 4), ("multi-label", 4)])
def test_a_shift_of_all_outputs_shows_as_it_does_not_in_a_classifier(task, outputs):
    old, proxy = nn.Linear(5, outputs), torch.randn(300, 5)
    new = copy.deepcopy(old)
    new.bias.data += old(proxy).std().item()
    assert belief(new, old, proxy, task=task).mean(0).abs().mean() > 0.1
    assert outputs == 1 or belief(new, old, proxy).abs().max() < 1e-5


@pytest.mark.parametrize("bias", [0.0, 3.0])
def test_a_regression_that_starts_constant_has_a_finite_belief(bias):
    old = nn.Linear(5, 2)
    old.weight.data.zero_(), old.bias.data.fill_(bias)
    assert belief(nudged(old), old, torch.randn(9, 5), task="regression").isfinite().all()


def test_a_lone_client_trains_a_regression_from_the_start_and_cannot_wreck_it_later():
    model, proxy = nn.Linear(5, 1), torch.randn(300, 5)
    guard = FLToMFilter.pretrained(model, proxy, task="regression", seed=0)
    far = model.state_dict() | {"bias": torch.tensor([5000.0])}
    assert not rejected(guard.screen(model.state_dict(), {0: far}))
    assert not rejected(guard.screen(far, {0: far | {"weight": 1.1 * far["weight"]}}))
    with pytest.warns(RuntimeWarning):
        assert rejected(guard.screen(far, {0: far | {"bias": torch.tensor([-1e6])}})) == {0}


@pytest.mark.parametrize("count", [1, 5, 50])
@pytest.mark.parametrize(
    ("model", "proxy", "kind"),
    [
        (nn.Embedding(9, 7), torch.arange(50 * 11).view(50, 11) * 7 % 9, TokensProbe),
        (nn.Conv2d(2, 4, 3, padding=1), torch.linspace(0, 999, 50 * 70).sin().view(50, 2, 5, 7), SegmentationProbe),
    ],
)
def test_a_position_is_a_probe_as_a_classifiers_input_is(model, proxy, kind, count, monkeypatch):
    monkeypatch.setattr(positions, "MOST_VALUES", 500)
    client, proxy = nudged(model), proxy[:count]
    probe = kind(model, proxy, 1)
    probe.read(model)
    rows, spots = probe.places()
    logits = [probe.classes_last(network(proxy).detach())[rows, *spots.long().flip(1).T] for network in (client, model)]
    changes = logits[0] - logits[1]
    same_belief(belief(client, model, proxy), rounded(changes - changes.mean(1, keepdim=True)))
    other = kind(model, proxy, 2)
    other.read(model)
    assert all(
        torch.equal(own[:STEADY], theirs[:STEADY]) for own, theirs in zip(probe.places(), other.places(), strict=True)
    )


def test_batch_statistics_get_two_inputs_however_large_the_output(monkeypatch):
    monkeypatch.setattr(positions, "MOST_VALUES", 1)
    model = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.BatchNorm2d(3), nn.Upsample(4))
    assert belief(nudged(model), model, torch.rand(5, 3, 4, 4)).any()


class LanguageModel(nn.Module):
    def __init__(self, vocabulary):
        super().__init__()
        self.embed, self.head, self.largest = nn.Embedding(9, 2), nn.Linear(2, vocabulary), 0

    def forward(self, input_ids, attention_mask):
        self.largest = max(self.largest, len(input_ids))
        return {"logits": self.head(self.embed(input_ids))}


def test_a_large_vocabulary_is_read_in_batches_and_never_in_the_padding():
    lengths, model = torch.randint(1, 17, (40, 1)), LanguageModel(50_000).requires_grad_(False)
    proxy = {"input_ids": torch.randint(9, (40, 16)), "attention_mask": (torch.arange(16) < lengths).long()}
    probe = TokensProbe(model, proxy, 1)
    assert probe.read(model).shape == (256, 50_000) and model.largest * 16 * 50_000 <= positions.MOST_VALUES
    rows, spots = probe.places()
    assert (spots < lengths[rows]).all()


@pytest.mark.parametrize(
    ("task", "message"),
    [("ranking", "must be one of"), ("tokens", r"\(inputs, steps, classes\), not \(2, 3\)"), ("detection", "YOLO")],
)
def test_a_task_that_does_not_fit_is_named(task, message):
    with pytest.raises(ValueError, match=message):
        FLToMFilter.pretrained(nn.Linear(5, 3), torch.randn(9, 5), task=task)
