import pytest
import torch
from helpers import local_step, rejected, simulate

from fltom import FLToMFilter


def shifted(world, model, count):
    """Uploads of which the first `count` shift their labels."""
    return {
        client: local_step(model, inputs, (targets + (client < count)) % 10).state_dict()
        for client, (inputs, targets) in enumerate(world.shards)
    }


def test_labels_tell_the_honest_minority_from_the_start(world):
    model = torch.nn.Sequential(torch.nn.Linear(64, 32), torch.nn.ReLU(), torch.nn.Linear(32, 10))
    guard = FLToMFilter.pretrained(model, world.proxy, labels=world.labels[:100])
    for _ in range(12):
        uploads = shifted(world, model, 6)
        verdicts = guard.screen(model.state_dict(), uploads)
        assert rejected(verdicts) >= set(range(6))
        model.load_state_dict(guard.aggregate(model.state_dict(), uploads, verdicts))
    assert rejected(verdicts) == set(range(6))


@pytest.mark.parametrize("count", [1, 2, 3, 10])
def test_labels_cost_an_honest_cohort_nothing_once_the_model_knows_them(world, uploads, count):
    guard = FLToMFilter.pretrained(world.model, world.proxy, labels=world.labels[:100].tolist())
    assert not rejected(guard.screen(world.state, dict(list(uploads.items())[:count])))


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([0, 1] * 500, "first inputs, 2 or more"),
        ([[0, 1], [1, 0]], "first inputs, 2 or more"),
        ([], "first inputs, 2 or more"),
        ([0, 10], "from 0 to 9"),
        ([0, 0.5], "whole numbers"),
        (["cat", "dog"], "whole numbers"),
        ([3, 3, 3], "two classes"),
    ],
)
def test_bad_labels_are_refused(world, labels, message):
    with pytest.raises(ValueError, match=message):
        FLToMFilter.pretrained(world.model, world.proxy, labels=labels)


def test_the_simulator_reads_its_trusted_samples():
    defense = {"name": "fltom", "labels": True}
    assert simulate("ls", defense, rounds=3, malicious=0.6, model={"steps": 10}).summary["true_positive_rate"] > 0.8
    with pytest.raises(ValueError, match="trusted"):
        simulate("ls", defense, data={"trusted": 0})


def test_a_saved_filter_keeps_its_fits_to_the_labels(world, tmp_path):
    guard, restored = (FLToMFilter.pretrained(world.model, world.proxy, labels=world.labels[:100]) for _ in "ab")
    uploads = shifted(world, world.model, 6)
    guard.screen(world.state, uploads)
    guard.save(tmp_path / "state")
    restored.load(tmp_path / "state")
    assert restored.screen(world.state, uploads) == guard.screen(world.state, uploads)


def test_labels_do_not_shut_out_for_good_the_holders_of_a_class_that_the_model_lacks(world):
    inputs, targets = map(torch.cat, zip(*world.shards, strict=True))
    model = torch.nn.Sequential(torch.nn.Linear(64, 32), torch.nn.ReLU(), torch.nn.Linear(32, 10))
    guard = FLToMFilter.pretrained(model, world.proxy, labels=world.labels[:100])
    shards = [targets // 2 == client % 5 for client in range(10)]
    heard = set()
    for round in range(25):
        uploads = {
            client: local_step(model, inputs[rows][client // 5 :: 2], targets[rows][client // 5 :: 2]).state_dict()
            for client, rows in enumerate(shards)
        }
        verdicts = guard.screen(model.state_dict(), uploads)
        model.load_state_dict(guard.aggregate(model.state_dict(), uploads, verdicts))
        heard |= {client % 5 for client in set(uploads) - rejected(verdicts) if round >= 15}
    assert heard == set(range(5))
