"""What a client's record adds to this round's evidence."""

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


def test_a_client_that_was_caught_earns_its_way_back(world, uploads, caught):
    verdicts = [caught.screen(world.state, uploads)["site-0"] for _ in range(15)]
    admitted = [verdict.admitted for verdict in verdicts]
    assert admitted == sorted(admitted) and not admitted[0] and admitted[-1]
    assert any("earn its way back" in verdict.reason for verdict in verdicts)


def test_a_new_id_inherits_the_debt(world, uploads, caught):
    uploads["stranger"] = uploads.pop("site-0")
    verdicts = caught.screen(world.state, uploads)
    assert rejected(verdicts) == {"stranger"} and "it is new" in verdicts["stranger"].reason
    assert [caught.screen(world.state, uploads)["stranger"].admitted for _ in range(8)][-1]


def test_a_new_id_owes_nothing_where_nobody_was_caught(world, uploads, guard):
    guard.screen(world.state, uploads)
    uploads["stranger"] = uploads.pop("site-0")
    assert not rejected(guard.screen(world.state, uploads))


def test_a_new_id_owes_nothing_where_clients_are_sampled(world, uploads, caught):
    assert not rejected(caught.screen(world.state, {f"other {name}": upload for name, upload in uploads.items()}))


def test_scores_do_not_depend_on_the_threshold(world, uploads, poisoned):
    def scores(threshold):
        guard = FLToMFilter.pretrained(world.model, world.proxy, threshold=threshold)
        rounds = [guard.screen(world.state, copy.deepcopy(it)) for it in (poisoned, uploads, uploads)]
        return torch.tensor([[verdict.score for verdict in verdicts.values()] for verdicts in rounds])

    assert torch.equal(scores(0.3), scores(0.9))
