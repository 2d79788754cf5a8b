import copy

import pytest
import torch
from helpers import local_step, rejected

from fltom import FLToMFilter
from fltom.filter.trail import Trail

NAMES = list("abcdefghijkl")


def descend(tamper, rounds=12, kept_out=()):
    """The last signs of twelve clients on quadratics with their own optima, at a rate that overshoots."""
    trail, weights, curvature = Trail(), torch.zeros(400), torch.linspace(0.02, 1.95, 400)
    optima = 3 + 0.5 * torch.randn(len(NAMES), 400)
    trusted = torch.tensor([name not in kept_out for name in NAMES])
    for round in range(1, rounds + 1):
        updates = curvature * (optima - weights) + 0.1 * torch.randn_like(optima)
        updates[0] = tamper(updates[0], weights)
        signs = trail.follow(round, NAMES, updates, weights, trusted)
        weights = weights + updates[trusted].mean(0)
    return signs


def test_clients_that_descend_their_own_losses_show_no_sign():
    assert not torch.stack(descend(lambda own, _: own)).any()


def test_a_reversed_update_is_contrary_and_earns_no_credit():
    signs = descend(lambda own, _: -own, kept_out="a")
    assert signs.contrary.tolist() == [8] + [0] * 11 and not signs.credit.any()


def test_a_steady_pull_back_to_the_start_is_opposed():
    signs = descend(lambda own, weights: own - 0.3 * weights.sign())
    assert signs.opposed[0] > 2 and not signs.opposed[1:].any() and not signs.contrary.any()


def test_an_honest_client_that_is_kept_out_earns_credit():
    signs = descend(lambda own, _: own, kept_out="a")
    assert signs.credit[0] > 1 and not signs.credit[1:].any() and not signs.opposed.any()


def test_too_few_returning_clients_give_no_sign():
    trail, everyone = Trail(), torch.ones(6, dtype=torch.bool)
    trail.follow(1, NAMES[:6], torch.randn(6, 9), torch.zeros(9), everyone)
    assert not torch.stack(trail.follow(2, NAMES[2:8], torch.randn(6, 9), torch.ones(9), everyone)).any()


@pytest.fixture(scope="module")
def rounds(world):
    """Six rounds at a high rate, in which site-0 reverses its update: the global state, and the uploads."""
    model, found = copy.deepcopy(world.model), []
    for _ in range(6):
        state = copy.deepcopy(model.state_dict())
        uploads = {f"site-{i}": local_step(model, *shard, lr=0.3).state_dict() for i, shard in enumerate(world.shards)}
        for name, _ in model.named_parameters():
            uploads["site-0"][name] = 2 * state[name] - uploads["site-0"][name]
        found.append((state, uploads))
        honest = list(uploads.values())[1:]
        model.load_state_dict({name: sum(it[name] for it in honest) / len(honest) for name in state})
    return found


def test_the_trail_survives_a_file_and_a_round_that_is_screened_again(world, guard, rounds):
    for state, uploads in rounds[:-1]:
        guard.screen(state, uploads)
    guard.save("guard.safetensors")
    expected = guard.screen(*rounds[-1])
    other = FLToMFilter.pretrained(world.model, world.proxy)
    other.load("guard.safetensors")
    assert other.screen(*rounds[-1]) == expected == other.screen(*rounds[-1], round=6)
    assert rejected(expected) == {"site-0"}


def test_a_state_without_a_trail_is_read(world, guard, rounds):
    guard.screen(*rounds[0])
    other = FLToMFilter.pretrained(world.model, world.proxy)
    other.load_state_dict({key: it for key, it in guard.state_dict().items() if not key.startswith("trail")})
    other.screen(*rounds[1])
    assert [round for round, _ in other.state_dict()["trail"]] == [2]
    assert set(other.state_dict()["clients"].values()) == {2}


def test_colluders_who_move_weights_that_the_others_leave_alone_are_steering():
    trail, weights, everyone = Trail(), torch.zeros(400), torch.ones(12, dtype=torch.bool)
    for round in range(1, 13):
        updates = (0.1 + torch.randn(12, 400)) * (torch.arange(400) >= 20)
        updates[:3, :20] = 0.5
        signs = trail.follow(round, NAMES, updates, weights, everyone)
        weights = weights + updates.mean(0)
    assert signs.steering.tolist() == [8] * 3 + [0] * 9


def test_copies_cannot_turn_the_cohorts_response_round():
    trail, names, everyone = Trail(), list(map(str, range(24))), torch.ones(24, dtype=torch.bool)
    for round in range(1, 9):
        shared = torch.randn(400)
        updates = torch.cat([-shared.expand(8, -1), 0.6 * shared + torch.randn(16, 400)])
        signs = trail.follow(round, names, updates, torch.zeros(400), everyone)
    assert signs.contrary.tolist() == [8] * 8 + [0] * 16
