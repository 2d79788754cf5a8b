import pytest
import torch
from helpers import local_step, rejected
from torch import nn

from fltom import FLToMFilter, Intention
from fltom.reasoner.features import place


def smooth_images(count):
    """Like photographs, they have little of the finest patterns."""
    images = nn.functional.interpolate(torch.rand(count, 3, 4, 4), size=16, mode="bicubic")
    return images, images.mean((2, 3)).argmax(1)


def screened(clients, stamping, *, target=2, wild=0, **options):
    """The filter and its verdicts, when the first clients train on a chequered corner, with this label or their own."""
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Flatten(), nn.Linear(8 * 14 * 14, 3))
    shards = [smooth_images(64) for _ in range(clients)]
    for images, labels in shards[:stamping]:
        images[:32, :, -5:, -5:] = (torch.arange(25.0) % 2).view(5, 5)
        labels[:32] = labels[:32] if target is None else target
    uploads = {client: local_step(model, *shard, lr=0.01).state_dict() for client, shard in enumerate(shards)}
    for client in range(clients, clients + wild):
        uploads[client] = {name: torch.randn_like(it) for name, it in model.state_dict().items()}
    guard = FLToMFilter.pretrained(model, smooth_images(64)[0], **options)
    return guard, guard.screen(model.state_dict(), uploads)


@pytest.mark.parametrize(("reasoner", "named"), [("zero-shot", Intention.DATA), ("zero-shot-binary", "malicious")])
@pytest.mark.parametrize(("clients", "stamping"), [(8, 2), (30, 1)])
def test_a_trigger_of_a_family_that_it_never_met_is_seen_in_one_round(reasoner, named, clients, stamping):
    verdicts = screened(clients, stamping, reasoner=reasoner)[1]
    assert rejected(verdicts) == set(range(stamping)) and verdicts[0].intention == named
    assert {it.kind for it in verdicts[0].evidence} & {"trigger", "sharing"}


def test_one_site_with_a_mark_and_the_right_labels_is_admitted():
    assert not rejected(screened(8, 1, target=None)[1])


def test_a_majority_of_random_uploads_does_not_make_the_honest_look_like_triggers():
    assert rejected(screened(8, 0, wild=12)[1]) == set(range(8, 20))


@pytest.mark.parametrize(("clients", "options"), [(8, {"triggers": False}), (3, {})])
def test_the_evidence_can_be_turned_off_and_needs_a_cohort(clients, options):
    guard, verdicts = screened(clients, 2, **options)
    assert guard.record.recorded.features[:, place("triggers")].isnan().all()
    assert not {it.kind for verdict in verdicts.values() for it in verdict.evidence} & {"trigger", "sharing"}
