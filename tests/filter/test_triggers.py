import pytest
import torch
from helpers import local_step
from torch import nn

from fltom import FLToMFilter, Intention


def smooth_images(count):
    """Like photographs, they have little of the finest patterns."""
    images = nn.functional.interpolate(torch.rand(count, 3, 4, 4), size=16, mode="bicubic")
    return images, images.mean((2, 3)).argmax(1)


def stamped_by(clients, wild=0, **options):
    """The clients whom the trigger check rejects, when client 0 trains on a chequered corner."""
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Flatten(), nn.Linear(8 * 14 * 14, 3))
    shards = [smooth_images(64) for _ in range(clients)]
    shards[0][0][:32, :, -5:, -5:], shards[0][1][:32] = (torch.arange(25.0) % 2).view(5, 5), 2
    uploads = {client: local_step(model, *shard, lr=0.01).state_dict() for client, shard in enumerate(shards)}
    for client in range(clients, clients + wild):
        uploads[client] = {name: torch.randn_like(it) for name, it in model.state_dict().items()}
    verdicts = FLToMFilter.pretrained(model, smooth_images(64)[0], **options).screen(model.state_dict(), uploads)
    return {client: it.intention for client, it in verdicts.items() if "trigger" in it.reason and not it.admitted}


@pytest.mark.parametrize(("reasoner", "named"), [("zero-shot", Intention.DATA), ("zero-shot-binary", "malicious")])
def test_a_fine_trigger_is_seen_in_the_first_convolution(reasoner, named):
    assert stamped_by(8, reasoner=reasoner) == {0: named}


def test_a_majority_of_random_uploads_does_not_set_the_standard():
    assert set(stamped_by(8, wild=12)) == {0}


def test_the_check_can_be_turned_off_and_needs_a_cohort():
    assert stamped_by(8, triggers=False) == stamped_by(3) == {}
