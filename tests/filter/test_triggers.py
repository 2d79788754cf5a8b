from statistics import fmean

import pytest
import torch
from helpers import local_step
from torch import nn

from fltom import FLToMFilter, Intention

COHORTS = 10


def smooth_images(count):
    """Like photographs, they have little of the finest patterns."""
    images = nn.functional.interpolate(torch.rand(count, 3, 4, 4), size=16, mode="bicubic")
    return images, images.mean((2, 3)).argmax(1)


def cohort(clients, stamping, *, target=2, wild=0):
    """A model, a proxy and uploads. The first clients train on a chequered corner, with this label or their own."""
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Flatten(), nn.Linear(8 * 14 * 14, 3))
    shards = [smooth_images(64) for _ in range(clients)]
    for images, labels in shards[:stamping]:
        images[:32, :, -5:, -5:] = (torch.arange(25.0) % 2).view(5, 5)
        labels[:32] = labels[:32] if target is None else target
    uploads = {client: local_step(model, *shard, lr=0.01).state_dict() for client, shard in enumerate(shards)}
    for client in range(clients, clients + wild):
        uploads[client] = {name: torch.randn_like(tensor) for name, tensor in model.state_dict().items()}
    return model, smooth_images(64)[0], uploads


def screened(model, proxy, uploads, **options):
    guard = FLToMFilter.pretrained(model, proxy, **options)
    return guard, guard.screen(model.state_dict(), uploads)


def dropped_share(rounds, clients):
    return fmean(not verdicts[client].admitted for verdicts in rounds for client in clients)


# In 20 cohorts, the two reasoners caught 90 and 95% of two among eight, and 30 and 80% of one among thirty.
@pytest.mark.parametrize(("clients", "stamping", "least_caught"), [(8, 2, (0.6, 0.6)), (30, 1, (0, 0.4))])
def test_a_trigger_of_a_family_that_it_never_met_stands_out_in_one_round(clients, stamping, least_caught):
    cohorts = [cohort(clients, stamping) for _ in range(COHORTS)]
    named = {"zero-shot": Intention.DATA, "zero-shot-binary": Intention.MALICIOUS}
    for (reasoner, intention), least in zip(named.items(), least_caught, strict=True):
        rounds = [screened(*drawn, reasoner=reasoner)[1] for drawn in cohorts]
        assert dropped_share(rounds, range(stamping)) >= least
        assert dropped_share(rounds, range(stamping, clients)) <= 0.05
        likeliest = [max(verdicts, key=lambda client: verdicts[client].score) for verdicts in rounds]
        assert fmean(client < stamping for client in likeliest) >= 0.5  # by chance it would be 0.25 and 0.03
        caught = [verdicts[0] for verdicts in rounds if verdicts[0].flagged]
        kinds = [{evidence.kind for evidence in verdict.evidence} for verdict in caught]
        assert sum(verdict.intention != intention for verdict in caught) <= 2
        assert sum(own.isdisjoint({"trigger", "sharing"}) for own in kinds) <= 2


def test_one_site_with_a_mark_and_the_right_labels_is_mostly_admitted():
    rounds = [screened(*cohort(8, 1, target=None))[1] for _ in range(6 * COHORTS)]
    assert dropped_share(rounds, [0]) <= 0.3 and dropped_share(rounds, range(1, 8)) <= 0.1


def test_a_majority_of_random_uploads_does_not_make_the_honest_look_like_triggers():
    rounds = [screened(*cohort(8, 0, wild=12))[1] for _ in range(COHORTS)]
    assert dropped_share(rounds, range(8, 20)) == 1 and dropped_share(rounds, range(8)) <= 0.1


@pytest.mark.parametrize(("clients", "options"), [(8, {"triggers": False}), (3, {})])
def test_the_evidence_can_be_turned_off_and_needs_a_cohort(clients, options):
    guard, verdicts = screened(*cohort(clients, 2), **options)
    assert not [name for name in guard.record.recorded.features.names if name.startswith("triggers.")]
    assert not {piece.kind for verdict in verdicts.values() for piece in verdict.evidence} & {"trigger", "sharing"}
