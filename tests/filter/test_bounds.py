"""What an admitted upload may do to the model."""

import copy
from dataclasses import replace

import pytest
import torch
from helpers import local_step, same_state, scaled, simulate
from torch import nn

from fltom import FLToMFilter
from fltom.core.intention import ADMITTED
from fltom.core.layout import Weights
from fltom.filter.aggregation import bounded_buffers
from fltom.filter.bounds import Standing, standing, terms


def new(world, **options):
    return FLToMFilter.pretrained(world.model, world.proxy, **options)


def accuracy(world, state):
    model = copy.deepcopy(world.model).eval()
    model.load_state_dict(state)
    return (model(world.proxy).argmax(1) == world.labels).float().mean().item()


def mean_of(uploads, weights):
    total = sum(weights[client] for client in uploads)
    first = next(iter(uploads.values()))
    return {
        name: (sum(weights[client] * upload[name].double() for client, upload in uploads.items()) / total).to(tensor)
        for name, tensor in first.items()
    }


def let_through(length, record, score=0.01, agreement=0.3):
    """The length that one client keeps, beside four whose updates have length 1."""
    standings = [standing(score, agreement, record, threshold=0.5, clip=2)] + [Standing()] * 4
    return length * terms(torch.tensor([length, 1, 1, 1, 1]), torch.ones(5), standings, clip=2).factors[0].item()


def test_a_clear_record_doubles_the_bound_in_each_round_up_to_ten_median_lengths():
    assert [let_through(50, [(0.01, 50)] * rounds) for rounds in range(5)] == pytest.approx([2, 4, 8, 10, 10])


def test_a_client_who_has_sent_ordinary_updates_has_earned_no_long_one():
    assert let_through(50, [(0.01, 1)] * 9) == pytest.approx(2)


@pytest.mark.parametrize("doubt", [{"score": 0.5}, {"record": [(0.01, 8)] * 4 + [(1.0, 8)] * 5}])
def test_doubt_takes_the_bound_away_and_spares_an_update_of_ordinary_length(doubt):
    given = {"record": [(0.01, 8)] * 9} | doubt
    assert [let_through(length, **given) for length in (1.5, 4, 20)] == pytest.approx([1.5, 0.5, 0.02])


def test_an_update_that_pulls_against_the_others_is_in_doubt_only_if_it_is_very_long():
    assert [let_through(length, [(0.01, 8)] * 9, agreement=-0.5) for length in (4, 20)] == pytest.approx([4, 0.02])


def test_a_doubt_that_most_clients_share_costs_nobody():
    doubted = [Standing(earned=4, suspicion=1, opposition=1)] * 3
    found = terms(torch.tensor([1, 1, 8]), torch.ones(3), doubted, clip=2)
    assert found.factors.tolist() == found.weights.tolist() == [1, 1, 1]


def test_a_suspect_loses_up_to_half_its_weight():
    standings = [standing(score, 0.3, [], threshold=0.5, clip=2) for score in (0.01, 0.05, 0.1, 0.3, 0.5)]
    assert terms(torch.ones(5), torch.ones(5), standings, clip=2).weights.tolist() == pytest.approx(
        [1, 1, 1, 0.75, 0.5]
    )


@pytest.mark.parametrize(("factor", "lowest", "highest"), [(8, 0.999, 1.001), (-12, 0, 0.1)])
def test_where_the_reasoner_sees_nothing_a_long_update_earns_its_length_unless_it_is_reversed(
    world, uploads, factor, lowest, highest
):
    guard = new(world)
    guard.reasoner.intention[1].weight.zero_()
    guard.reasoner.intention[1].bias.copy_(torch.tensor([9.0, 0, 0, 0, 0]))
    mean = mean_of(uploads, dict.fromkeys(uploads, 1))
    uploads["site-0"] = scaled(world, mean, factor)
    for _ in range(3):
        verdicts = guard.screen(world.state, uploads)
    passed = guard.sanitize(world.state, uploads, verdicts)["site-0"]
    kept, sent = ((state["0.weight"] - world.state["0.weight"]).norm() for state in (passed, uploads["site-0"]))
    assert lowest < kept / sent < highest


@pytest.mark.parametrize("control", ["max_dropped", "override", "the caller"])
def test_what_a_control_lets_in_sets_no_bound_and_gains_no_weight(world, uploads, control):
    guard = new(world, max_dropped=0.25 if control == "max_dropped" else None)
    if control == "override":
        guard.override("site-0", "admit")
    sizes = dict.fromkeys(uploads, 150) | {"site-0": 5000}
    honest = mean_of({site: uploads[site] for site in uploads if site != "site-0"}, sizes)
    uploads["site-0"] |= {name: torch.randn_like(tensor) for name, tensor in world.model.named_parameters()}
    uploads["site-0"]["1.running_mean"] += 100
    verdicts = guard.screen(world.state, uploads, sizes=sizes, weights=sizes)
    if control == "the caller":
        verdicts["site-0"] = replace(verdicts["site-0"], admitted=True)
    assert verdicts["site-0"].admitted and verdicts["site-0"].flagged
    state = guard.aggregate(world.state, uploads, verdicts, weights=sizes)
    assert accuracy(world, state) > accuracy(world, honest) - 0.03
    same_state(state, guard.aggregate(world.state, uploads, verdicts, weights=sizes | {"site-0": 150}), atol=1e-6)
    same_state(state, mean_of(guard.sanitize(world.state, uploads, verdicts), sizes), atol=1e-6)


@pytest.mark.parametrize("monitor", [False, True])
def test_the_weights_of_screen_hold_unless_others_are_given(world, uploads, monitor):
    guard, weights = new(world, monitor=monitor), {site: number + 1 for number, site in enumerate(uploads)}
    guard.screen(world.state, uploads, weights=weights)
    verdicts, equal = dict.fromkeys(uploads, ADMITTED), dict.fromkeys(uploads, 1)
    for given, expected in ((None, weights), (equal, equal)):
        found = guard.aggregate(world.state, uploads, verdicts, weights=given)
        torch.testing.assert_close(found["0.weight"], mean_of(uploads, expected)["0.weight"])


def merged(buffers, weights):
    broadcast = Weights(torch.zeros(1), torch.ones(buffers.shape[1]), torch.empty(0))
    return bounded_buffers(broadcast, buffers, torch.empty(len(buffers), 0), weights).buffers


def test_the_buffers_of_sites_that_differ_get_their_weighted_mean():
    buffers, weights = torch.tensor([[1.0, 2, 3, 4, 5, 9], [0.1, 0.5, 0.2, 0.9, 0.3, 1.5]]).T, torch.arange(1.0, 7)
    torch.testing.assert_close(merged(buffers, weights), weights @ buffers / weights.sum())


@pytest.mark.parametrize("wild", [1e30, -1e30, torch.inf, torch.nan])
def test_one_upload_cannot_take_a_buffer_out_of_the_others_reach(wild):
    assert 0.2 < merged(torch.tensor([[1.0], [1.1], [1.2], [wild]]), torch.tensor([1, 1, 1, 2])).item() < 2


def test_the_variances_stay_positive_where_one_upload_sends_zeros():
    assert merged(torch.tensor([[1e-3], [5.0], [9.0], [0.0]]), torch.tensor([1, 1, 1, 99])).item() > 0


def test_the_simulators_yardsticks_take_the_bounded_mean_of_the_buffers():
    runs = {defense: simulate("none", defense, rounds=1) for defense in ("fedavg", "oracle", "median")}
    buffers = {defense: run.module.weights().buffers for defense, run in runs.items()}
    sent = runs["fedavg"].round.view.uploads
    plain = sent.samples / sent.samples.sum() @ sent.buffers
    assert (buffers["fedavg"] - plain).norm() < 0.5 * (buffers["median"] - plain).norm()
    torch.testing.assert_close(buffers["oracle"], buffers["fedavg"])


def test_sites_with_adam_beside_sites_with_sgd_soon_keep_their_whole_step(world):
    def with_adam(model, inputs, targets):
        model = copy.deepcopy(model)
        optimizer = torch.optim.Adam(model.parameters(), 0.005)
        for _ in range(5):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(inputs), targets).backward()
            optimizer.step()
        return model

    model = nn.Sequential(nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 10))
    guard, kept = FLToMFilter.pretrained(model, world.proxy), []
    for _ in range(6):
        state = copy.deepcopy(model.state_dict())
        train = [with_adam] * 3 + [local_step] * 7
        uploads = {site: train[site](model, *shard).state_dict() for site, shard in enumerate(world.shards)}
        model.load_state_dict(guard.aggregate(state, uploads, guard.screen(state, uploads)))
        plain = mean_of(uploads, dict.fromkeys(uploads, 1))
        kept.append((model[0].weight - state["0.weight"]).norm() / (plain["0.weight"] - state["0.weight"]).norm())
    assert kept[0] < 0.8 and kept[-1] > 0.95
