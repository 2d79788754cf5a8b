"""Sizes, steps and trusted clients; and the ordinary federations that the filter must not harm."""

import copy
import logging

import helpers
import pytest
import torch
from helpers import blamed, local_step, rejected, simulate
from torch import nn

from fltom import FLToMFilter, Intention, Verdict
from fltom.core.intention import ADMITTED


def federate(world, shards, *, rounds, steps=None, told=False, start=0, **options):
    """From an untrained start, weighted by size: the accuracy, each round's verdicts, and the filter."""
    torch.manual_seed(100 * helpers.SEED + start)
    model = nn.Sequential(nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 10))
    guard, history = FLToMFilter.pretrained(model, world.proxy, **options), []
    sizes, steps = {i: len(shard[1]) for i, shard in enumerate(shards)}, steps or dict.fromkeys(range(len(shards)), 5)
    for _ in range(rounds):
        state = model.state_dict()
        uploads = {i: local_step(model, *shard, steps=steps[i]).state_dict() for i, shard in enumerate(shards)}
        history.append(guard.screen(state, uploads, **{"sizes": sizes, "steps": steps} if told else {}))
        model.load_state_dict(guard.aggregate(state, uploads, history[-1], weights=sizes))
    return (model(world.proxy).argmax(1) == world.labels).float().mean().item(), history, guard


def pooled(world):
    return map(torch.cat, zip(*world.shards, strict=True))


@pytest.mark.parametrize("told", [False, True])
def test_large_sites_that_take_more_steps_are_neither_dropped_nor_held_back(world, told):
    sizes = [12, 15, 20, 25, 30, 48, 100, 250, 500]
    shards = list(zip(*(column.split(sizes) for column in pooled(world)), strict=True))
    options = {"rounds": 6, "steps": {i: 1 + size // 20 for i, size in enumerate(sizes)}, "told": told}
    accuracy, history, _ = federate(world, shards, **options)
    assert not any(rejected(verdicts) & {6, 7, 8} for verdicts in history)
    # The largest site is a little beyond its bound. On ten seeds that cost up to 1.4 points after so few rounds.
    assert accuracy > federate(world, shards, monitor=True, **options)[0] - 0.02


def test_the_only_holder_of_a_class_stays_in(world):
    inputs, targets = pooled(world)
    owners = torch.where(targets == 9, 0, torch.arange(len(targets)) % 8)
    history = federate(world, [(inputs[owners == owner], targets[owners == owner]) for owner in range(8)], rounds=15)[1]
    assert sum(not verdicts[0].admitted for verdicts in history) <= 3


@pytest.mark.parametrize("factor", [-1, -10])
def test_false_sizes_and_steps_do_not_get_an_attack_in(world, uploads, guard, factor):
    for name, _ in world.model.named_parameters():
        uploads["site-0"][name] = world.state[name].lerp(uploads["site-0"][name], factor)
    sizes, steps = dict.fromkeys(uploads, 100), dict.fromkeys(uploads, 5)
    for lie in (1, 10, 1000):
        claims = {"sizes": sizes | {"site-0": 100 * lie}, "steps": steps | {"site-0": 5 * lie}}
        assert rejected(guard.screen(world.state, uploads, round=1, **claims)) == {"site-0"}


@pytest.mark.parametrize("junk", [0, -3, float("nan"), float("inf"), "many", None, [5], torch.ones(2)])
def test_a_count_that_is_none_is_not_known(world, uploads, guard, junk):
    others = {client: torch.tensor(100) for client in uploads if client != "site-0"}
    expected = guard.screen(world.state, uploads, sizes=others, round=1)
    assert guard.screen(world.state, uploads, sizes=others | {"site-0": junk}, round=1) == expected


def test_only_a_weight_lengthens_the_clip_and_only_that_of_most_of_the_data():
    model = nn.Linear(1, 1)
    guard, state = FLToMFilter.pretrained(model, torch.randn(9, 1)), model.state_dict() | {"bias": torch.zeros(1)}
    uploads = {
        client: state | {"bias": torch.tensor([value])} for client, value in zip("abc", (1.0, 1.0, 9.0), strict=True)
    }
    guard.screen(state, uploads, sizes={"a": 1, "b": 1, "c": 1e6}, steps={"a": 1, "b": 1, "c": 1e6})

    def sent(weight):
        weights = {"a": 1, "b": 1, "c": weight}
        return guard.sanitize(state, uploads, dict.fromkeys(uploads, ADMITTED), weights=weights)["c"]["bias"].item()

    assert [sent(1), sent(1.9), sent(9)] == pytest.approx([2, 2, 9])


def shifting(world, count):
    return [(inputs, (targets + (i < count)) % 10) for i, (inputs, targets) in enumerate(world.shards)]


def test_two_trusted_clients_anchor_a_cohort_whose_majority_attacks(world):
    accuracy, history, guard = federate(world, shifting(world, 6), rounds=10, trusted=[8, 9])
    assert rejected(history[-1]) == set(range(6)) and history[-1][9] == ADMITTED and not guard.split
    assert accuracy > federate(world, world.shards[6:], rounds=10, monitor=True)[0] - 0.03


def test_without_an_anchor_two_camps_are_reported_and_can_both_be_admitted(world, caplog):
    logging.disable(logging.NOTSET)
    shards = shifting(world, 6)
    accuracy, history, guard = federate(world, shards, rounds=8, on_split="admit")
    assert guard.split and "split into two camps" in caplog.text and not rejected(history[-1])
    assert accuracy > federate(world, shards, rounds=8, monitor=True)[0] - 0.01
    assert not federate(world, shifting(world, 2), rounds=3)[2].split


def test_of_two_clients_who_label_differently_only_an_anchor_drops_one(world):
    shards = shifting(world, 1)[:2]
    assert not any(map(blamed, federate(world, shards, rounds=6)[1]))
    anchored = [federate(world, shards, rounds=3, trusted=[1], start=start)[1][-1] for start in range(10)]
    assert sum(blamed(verdicts) == {0} for verdicts in anchored) >= 4


def test_a_trusted_client_must_still_send_a_sound_upload(world, uploads, guard):
    guard.trusted = {"site-0", "site-1"}
    uploads["site-0"]["0.bias"][0], uploads["a"] = torch.nan, copy.deepcopy(uploads["site-1"])
    assert rejected(guard.screen(world.state, uploads)) == {"site-0", "a"}
    with pytest.raises(ValueError, match="collection of client ids"):
        guard.trusted = "site-0"


def test_the_simulator_trusts_no_attacker_and_passes_sizes_and_steps():
    run = simulate("ls", {"name": "fltom", "trusted": 2}, malicious=0.7)
    guard, honest = run.round.defense.stages[0].guard, set(range(7)) - set(run.round.adversary.roles(1))
    assert guard.trusted == honest and run.round.view.uploads.steps.tolist() == [2] * 7
    assert guard.record.recorded.features.pick(["sizes.claimed.samples", "sizes.claimed.steps"]).isfinite().all()
    with pytest.raises(ValueError, match="at most the 7 clients"):
        simulate("ls", {"name": "fltom", "trusted": 8})


def test_one_odd_site_does_not_set_the_calibrated_threshold(guard):
    def clean(round):
        scores = {client: 0.001 * (client + round) for client in range(1, 10)} | {"odd": 0.99}
        return {client: Verdict(True, Intention.BENIGN, score) for client, score in scores.items()}

    assert guard.calibrate(map(clean, range(10)), 0.02) == pytest.approx(0.018)
