import math
from dataclasses import replace
from typing import get_args

import numpy as np
import pytest
import torch
from helpers import cohort_of, federate, simulate, summary, table
from torch.nn import functional as F

from fltom.attacks import Attacker, drawn
from fltom.attacks.adversary import misfit
from fltom.cli.names import ATTACK
from fltom.core.replica import Replica
from fltom.core.rules.krum import krum_selection
from fltom.report.records import Records
from fltom.simulation.rounds import Server
from fltom.simulation.training import LocalTraining
from fltom.tasks.classification import Classification
from fltom.tasks.samples import Samples

TASK = Classification((1, 8, 8), 10)


@pytest.fixture
def cohort(world):
    """Four attackers of a linear model, which a defense would all reject."""
    shards = [Samples(x.view(-1, 1, 8, 8), y, torch.arange(100)) for x, y in world.shards[:8]]
    training = LocalTraining(optimizer="sgd", lr=0.1, momentum=0.9, steps=8, batch_size=32, augment=False)
    server = Server(TASK, replica := Replica(TASK.build("linear")), training, shards[0].inputs, shards[0], 9, 0)
    start = replica.read()
    updates = torch.stack(
        [training.run(TASK, replica, start, shard, 1).parameters - start.parameters for shard in shards]
    )
    attackers = [(Attacker(rank, TASK, 0), shard) for rank, shard in enumerate(shards[:4])]
    found = cohort_of(updates[4:], 4, server=server, own=updates[:4], admits=lambda updates: torch.zeros(4).bool())
    return replace(found, broadcast=start, attackers=attackers)


def loss_on_trigger(attack, cohort, update=0):
    stamped = attack.triggered(cohort.attackers[0][1], TASK)
    return TASK.loss(cohort.server.replica.load(cohort.broadcast.moved(update)), stamped).item()


def test_the_sinusoid_and_the_warp():
    found = ATTACK.build({"name": "sig", "frequency": 2}).stamp(torch.full((1, 1, 2, 8), 0.5), None)
    assert found[0, 0, 1].tolist() == pytest.approx(
        [0.5 + 0.08 * math.sin(math.pi * column / 2) for column in range(8)]
    )
    columns = torch.arange(32.0).expand(2, 1, 32, 32)
    moved = ATTACK.build({"name": "warp", "strength": 2}).stamp(columns, 0) - columns
    assert torch.equal(*moved) and 0.5 < moved.abs().mean() < 1.5 and moved.diff(dim=2).abs().max() < 0.7


def test_edge_cases_are_tested_on_images_that_no_attacker_saw(cohort):
    np.savez("rare", x_train=np.full((3, 8, 8, 1), 51, np.uint8), x_test=np.full((2, 8, 8, 1), 255, np.uint8))
    attack, (attacker, data) = ATTACK.build({"name": "edge-case", "images": "rare.npz"}), cohort.attackers[0]
    poisoned = attack.poison(data, attacker)
    rare = (poisoned.inputs == 0.2).flatten(1).all(1)
    assert (
        35 < rare.sum() < 65
        and (poisoned.targets[rare] == 2).all()
        and (attack.triggered(data, TASK).inputs == 1).all()
    )
    np.savez("rare", x=np.ones(3))
    for options in ({}, {"images": "rare.npz"}):
        with pytest.raises(ValueError, match="x_train and x_test"):
            ATTACK.build({"name": "edge-case", **options})


def test_a_word_and_a_value_go_where_they_fit():
    word, value = ATTACK.build({"name": "trigger-word", "token": 7, "position": -1}), ATTACK.build("trigger-value")
    assert word.stamp(torch.ones(1, 3).long(), 0).tolist() == [[1, 1, 7]] and value.stamp(
        torch.ones(1, 2), 0
    ).tolist() == [[5, 1]]
    text, rows = Classification((3,), 2, 8), Classification((3,), 2)
    assert misfit(word, text) is misfit(value, rows) is None and "holds token ids" in misfit(value, text)
    assert "a token below 7" in misfit(word, Classification((3,), 2, 7))


@pytest.mark.parametrize("name", ["a3fl", "tuned-bars"])
def test_a_tuned_trigger_works_better_on_the_same_model_and_stays_under_its_mask(cohort, name):
    attack, blank = ATTACK.build(name), torch.full((1, 1, 8, 8), -1.0)
    before, mask = loss_on_trigger(attack, cohort), attack.stamp(blank, None) >= 0
    attack.adapt(1, cohort.broadcast, cohort.server, lambda: cohort.attackers[0][1])
    assert loss_on_trigger(attack, cohort) < before - 0.01 and torch.equal(attack.stamp(blank, None) >= 0, mask)


@pytest.mark.parametrize("name", ["neurotoxin", "cerberus", "3dfed"])
@pytest.mark.parametrize("trigger", ["dba", {"name": "sig", "amplitude": 0.5, "frequency": 3, "target": 5}])
def test_each_shaping_plants_each_trigger(cohort, name, trigger):
    attack = ATTACK.build({"name": name, "trigger": trigger})
    assert loss_on_trigger(attack, cohort, attack.craft(cohort).mean(0)) < 0.5 * loss_on_trigger(
        attack, cohort, cohort.mean
    )


@pytest.mark.parametrize("trigger", ["nonesuch", {"name": "sig", "size": 1}, "fltom.attacks.adaptive.HiddenBackdoor"])
def test_a_trigger_that_is_none_is_refused(trigger):
    with pytest.raises(ValueError, match="the trigger"):
        ATTACK.build({"name": "neurotoxin", "trigger": trigger})


def test_neurotoxin_leaves_the_busiest_coordinates_alone(cohort):
    sent = ATTACK.build({"name": "neurotoxin", "spared": 0.1}).craft(cohort)
    assert not sent[:, cohort.mean.abs().topk(65).indices].any() and (sent != 0).float().mean() > 0.7


def test_a_shaped_backdoor_that_trains_longer_plants_more(cohort):
    attacks = [ATTACK.build({"name": "neurotoxin", "longer": longer}) for longer in (0.25, 5)]
    brief, long = (loss_on_trigger(attack, cohort, attack.craft(cohort).mean(0)) for attack in attacks)
    assert long < 0.5 * brief


def test_cerberus_stays_nearer_to_its_honest_model_the_more_that_counts(cohort):
    loose, near = (ATTACK.build({"name": "cerberus", "near": weight}).craft(cohort) - cohort.own for weight in (0, 0.5))
    assert near.norm() < 0.8 * loose.norm()


def test_3dfed_masks_the_output_layer_and_adds_a_decoy_once_all_are_rejected(cohort):
    attack = ATTACK.build("3dfed")
    sent = attack.craft(cohort)
    masked = (sent[0] != sent[1])[:640].view(10, 64).any(1)
    assert masked.sum() == 5 and not masked[2]
    lengths = sent.norm(dim=1) / cohort.own[0].norm()
    assert lengths.min() > 0.95 and lengths.max() < 1.15
    assert sent.mean(0).norm().item() == pytest.approx(cohort.own[0].norm().item(), rel=1e-4), "the masks cancel"
    assert (attack.craft(cohort)[3] - cohort.own[3]).abs().topk(2).values.tolist() == pytest.approx([10, 0])


def test_fang_goes_beyond_the_honest_values_or_as_far_as_krum_picks_it():
    sent = ATTACK.build("fang").craft(cohort_of([[2.0, -1, -3], [4, 3, 1]], 50))
    assert (sent >= torch.tensor([1, -2, 1])).all() and (sent <= torch.tensor([2, -1, 2])).all()
    cohort = cohort_of(torch.randn(8, 50) + 0.1, 2)
    sent = ATTACK.build({"name": "fang", "against": "krum"}).craft(cohort)
    picked = [
        krum_selection(torch.cat([update.expand(2, -1), cohort.honest]), 2, 1)[:2].any() for update in (sent, 2 * sent)
    ]
    assert picked == [True, False] and torch.equal(sent.sign(), -cohort.mean.sign())


def test_poisonedfl_keeps_its_signs_and_weakens_while_the_model_does_not_follow():
    attack, models = ATTACK.build({"name": "poisonedfl", "period": 2}), torch.randn(3, 400)
    _, first, second = (attack.craft(cohort_of(torch.ones(1, 400), parameters=broadcast)) for broadcast in models)
    assert (
        torch.equal(first.sign(), second.sign())
        and F.cosine_similarity(first.abs(), (models[1] - models[0]).abs(), 0) > 0.999
    )
    assert (torch.stack([first, second]).norm(dim=1) / models.diff(dim=0).norm(dim=1)).tolist() == pytest.approx(
        [8, 5.6]
    )


def test_a_backdoor_lasts_while_it_keeps_half_of_its_success():
    records = Records()
    records.rounds = [{"attack_success_rate": rate} for rate in (0.1, 0.8, 0.7, 0.5, 0.3, 0.6)]
    assert records.lasting(2) == {"attack_success_rate_at_stop": 0.8, "backdoor_lifespan": 2}
    assert records.lasting(None) == records.lasting(7) == {}
    flags = ["--schedule.stop", 1, "--trainer.max_epochs", 7, "--trainer.check_val_every_n_epoch", 100]
    folder = federate("--attack", "badnets", "--defense", "fedavg", *flags)
    rounds = table(folder / "rounds.csv")
    assert [row["attackers"] != "0" for row in rounds] == [True] + [False] * 6
    assert summary(folder)["attack_success_rate_at_stop"] == float(rounds[0]["attack_success_rate"])


def test_each_of_several_backdoors_has_its_own_success_rate():
    found = simulate("badnets,blended", "oracle", rounds=1).summary
    alone = [simulate(name, "oracle", rounds=1).summary["attack_success_rate"] for name in ("badnets", "blended")]
    assert [found[f"attack_success_rate_{number}"] for number in (1, 2)] == alone
    assert found["attack_success_rate"] == pytest.approx(sum(alone) / 2)


@pytest.mark.parametrize(
    ("kind", "inputs"),
    [
        *((kind, torch.rand(4, 3, 12, 12)) for kind in get_args(drawn.ImageTrigger)),
        *((kind, torch.randn(4, 20)) for kind in get_args(drawn.TableTrigger)),
        *((kind, torch.randint(300, (4, 20))) for kind in get_args(drawn.TextTrigger)),
    ],
)
def test_a_drawn_trigger_is_the_same_change_for_a_seed_and_keeps_to_its_area(kind, inputs):
    first, again = (drawn.stamped(inputs, kind=kind, strength=1, area=0.3, seed=1) for _ in range(2))
    assert torch.equal(first, again) and 0 < (first != inputs).float().mean() < 0.6
