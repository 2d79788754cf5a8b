import copy

import pytest
import torch
from helpers import local_step, rejected, same_state, scaled
from torch.utils.data import DataLoader, TensorDataset

from fltom import FLToMFilter


@pytest.fixture(scope="module")
def later(world):
    """The model some rounds on, and the uploads from it."""
    model = local_step(world.model, world.proxy, world.labels, steps=40)
    return model.state_dict(), {
        f"site-{at}": local_step(model, *shard).state_dict() for at, shard in enumerate(world.shards)
    }


def test_a_late_upload_is_judged_and_averaged_by_its_own_step(world, guard, later):
    state, uploads = later
    late = world.models["site-0"].state_dict()
    verdicts = guard.screen(
        state, uploads | {"site-0": late}, starts={"site-0": world.state}, beliefs={"site-0": b"old"}
    )
    assert "bytes" not in verdicts["site-0"].reason
    guard.override("site-0", "admit")
    guard.monitor = True
    verdicts = guard.screen(state, {"site-0": late}, starts={"site-0": world.state})
    result = guard.aggregate(state, {"site-0": late}, verdicts)
    expected = {name: state[name] + late[name] - world.state[name] for name in state}
    expected["1.running_var"] = state["1.running_var"] * late["1.running_var"] / world.state["1.running_var"]
    same_state(result, expected, atol=1e-5)
    same_state(guard.sanitize(state, {"site-0": late}, verdicts)["site-0"], expected, atol=1e-5)
    same_state(guard.aggregate(state, {"site-0": late}, verdicts, starts={}), late, atol=1e-5)


def test_a_late_upload_that_is_malformed_rejects_its_client_and_a_wrong_start_is_an_error(world, guard, later):
    state, uploads = later
    assert "lacks" in guard.screen(state, uploads | {"site-0": {}}, starts={"site-0": world.state})["site-0"].reason
    with pytest.raises(ValueError, match="the start of client 'site-0' lacks"):
        guard.screen(state, uploads, starts={"site-0": {}})


def test_extras_follow_the_verdict_and_the_bound(world, guard, uploads):
    with pytest.raises(ValueError, match="call `aggregate` or `sanitize` first"):
        guard.aggregate_extras({})
    guard.trusted = [site for site in uploads if site != "site-0"]
    uploads |= {"site-0": {}, "site-1": scaled(world, uploads["site-1"], 20)}
    extras = {site: {"variate": torch.eye(10)[at]} for at, site in enumerate(uploads)}
    extras |= {"site-2": {"variate": 1000 * torch.eye(10)[2]}, "site-3": {"variate": torch.full((10,), torch.nan)}}
    guard.aggregate(world.state, uploads, guard.screen(world.state, uploads))
    parts = 8 * guard.aggregate_extras(extras)["variate"]
    assert parts[0] == parts[3] == 0 and 0 < parts[1] < 0.2 and parts[2] == pytest.approx(2)
    assert parts[4:].tolist() == pytest.approx([1] * 6)


def test_a_labelled_validation_set_of_any_size_is_an_anchor(world):
    order = world.labels.repeat(10).argsort()  # sorted, and more than is taken from a loader
    labels = world.labels.repeat(10)[order]
    loader = DataLoader(TensorDataset(world.proxy.repeat(10, 1)[order], labels), 64)
    guard = FLToMFilter.pretrained(copy.deepcopy(world.model), loader, labels=labels)
    uploads = {
        at: local_step(world.model, x, (y + (at < 6)) % 10).state_dict() for at, (x, y) in enumerate(world.shards)
    }
    assert rejected(guard.screen(world.state, uploads)) == set(range(6)) and not guard.split
