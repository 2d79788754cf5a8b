"""What a client's earlier rounds add to this round's evidence."""

import copy

import pytest
import torch
from helpers import local_step, rejected

from fltom import FLToMFilter


@pytest.fixture
def poisoned(world, uploads):
    inputs, targets = world.shards[0]
    return uploads | {"site-0": local_step(world.model, inputs, (targets + 1) % 10).state_dict()}


@pytest.fixture
def caught(world, guard, poisoned):
    """A filter that has caught site-0 three times."""
    assert [rejected(guard.screen(world.state, poisoned)) for _ in range(3)] == [{"site-0"}] * 3
    return guard


def test_a_client_that_was_caught_is_doubted_more_and_gets_back_in(world, uploads, caught):
    innocent = FLToMFilter.pretrained(world.model, world.proxy)
    clean = [innocent.screen(world.state, uploads)["site-0"] for _ in range(4)][-1]
    verdicts = [caught.screen(world.state, uploads)["site-0"] for _ in range(15)]
    assert verdicts[0].score > 3 * clean.score and all(verdict.admitted for verdict in verdicts[10:])


def test_a_new_id_is_judged_by_what_it_sends(world, uploads, poisoned, caught):
    uploads["honest"], uploads["renamed"] = uploads.pop("site-1"), poisoned["site-0"]
    assert rejected(caught.screen(world.state, {site: uploads[site] for site in uploads if site != "site-0"})) == {
        "renamed"
    }


def test_a_new_id_owes_nothing_where_clients_are_sampled(world, uploads, caught):
    assert not rejected(caught.screen(world.state, {f"other {name}": upload for name, upload in uploads.items()}))


@pytest.mark.parametrize("monitor", [False, True])
def test_the_reasoner_is_told_who_really_reached_the_model(world, poisoned, monitor):
    guard = FLToMFilter.pretrained(world.model, world.proxy, monitor=monitor)
    for _ in range(2):
        guard.screen(world.state, poisoned)
    kept_out = guard.record.recorded.features.column("admission.kept_out.last") > 0
    assert kept_out.tolist() == [not monitor] + [False] * 9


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
        model.load_state_dict({name: sum(upload[name] for upload in honest) / len(honest) for name in state})
    return found


def test_the_running_means_survive_a_file_and_a_round_that_is_screened_again(world, guard, rounds):
    for state, uploads in rounds[:-1]:
        guard.screen(state, uploads)
    guard.save("guard.safetensors")
    expected = guard.screen(*rounds[-1])
    other = FLToMFilter.pretrained(world.model, world.proxy)
    other.load("guard.safetensors")
    assert other.screen(*rounds[-1]) == expected == other.screen(*rounds[-1], round=6)
    assert rejected(expected) == {"site-0"}


def test_an_earlier_round_that_is_screened_again_leaves_the_running_means(guard, rounds):
    for state, uploads in rounds[:3]:
        guard.screen(state, uploads)
    before = guard.means.state_dict()
    guard.screen(*rounds[0], round=1)
    after = guard.means.state_dict()
    assert after.pop("means") == before.pop("means")
    torch.testing.assert_close(after, before, equal_nan=True)
