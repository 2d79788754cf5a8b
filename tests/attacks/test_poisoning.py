import pytest
import torch
from helpers import same_state, simulate
from torch import nn

from fltom.attacks import Attacker, Schedule
from fltom.attacks.adversary import Adversary
from fltom.cli.names import ATTACK
from fltom.core.replica import Replica
from fltom.simulation.training import LocalTraining
from fltom.tasks.classification import Classification
from fltom.tasks.samples import Samples

TASK = Classification((3, 32, 32), 10)
DATA = Samples(torch.full((400, 3, 32, 32), 0.5), torch.arange(400) % 10, torch.arange(400))


def poison(attack, data=DATA, rank=0):
    return ATTACK.build(attack).poison(data, Attacker(rank, TASK, 0))


def adversary(attack="ls", malicious=0.2, **schedule):
    options = {"malicious": malicious, "schedule": Schedule(**schedule), "clients": range(30), "task": TASK, "seed": 1}
    return Adversary(ATTACK.build(attack), **options)


def test_label_shift_wraps_around():
    assert poison("ls").targets[:10].tolist() == [1, 2, 3, 4, 5, 6, 7, 8, 9, 0]


def test_random_labels_are_uniform_and_stay_with_their_samples():
    labels, order = poison("lre").targets, torch.randperm(400)[:50]
    assert labels.bincount().min() > 20 and (labels == DATA.targets).float().mean() < 0.2
    assert torch.equal(poison("lre", DATA[order]).targets, labels[order])


@pytest.mark.parametrize("attack", ["ls", "lre", "badnets", "blended", "dba"])
def test_a_poison_fraction_of_zero_is_an_honest_client(attack):
    attacked, honest = simulate({"name": attack, "fraction": 0}, "fltom"), simulate("none", "fltom")
    same_state(attacked.state, honest.state)
    assert torch.equal(attacked.round.result.uploads.claims, honest.round.result.uploads.claims)


@pytest.mark.parametrize("attack", ["badnets", "blended", "dba"])
def test_exactly_the_stamped_samples_get_the_target(attack):
    poisoned = poison(attack)
    stamped = (poisoned.inputs != 0.5).flatten(1).any(1)
    assert 160 < stamped.sum() < 240 and (DATA.inputs == 0.5).all()
    assert torch.equal(poisoned.targets, DATA.targets.masked_fill(stamped, 2))


def test_dba_splits_the_authors_four_bars_among_the_attackers():
    expected = torch.zeros(32, 32, dtype=torch.bool)
    expected[0:5:4, 0:6] = expected[0:5:4, 9:15] = True
    parts = torch.stack([poison({"name": "dba", "fraction": 1}, rank=rank).inputs[0, 0] == 1 for rank in range(4)])
    assert parts.sum((1, 2)).tolist() == [6] * 4 and torch.equal(parts.any(0), expected)
    assert torch.equal(ATTACK.build("dba").triggered(DATA, TASK).inputs[0, 0] == 1, expected)


def test_augmentation_never_moves_the_trigger():
    replica, seen = Replica(TASK.build("mlp")), []
    replica.model.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    data = Samples(torch.rand(40, 3, 32, 32), DATA.targets[:40], DATA.ids[:40])
    training = LocalTraining(optimizer="sgd", lr=0.1, momentum=0, steps=4, batch_size=8, augment=True)
    training.run(
        TASK, replica, replica.read(), data, 0, lambda batch: poison({"name": "badnets", "fraction": 1}, batch)
    )
    batches = torch.cat(seen)
    assert len(batches) == 32 and (batches[..., :5, :5] == torch.tensor([1.0, 0] * 13)[:25].view(5, 5)).all()
    assert not all(any(torch.equal(batch[:, 8:], original[:, 8:]) for original in data.inputs) for batch in batches)


def test_a_perfect_clean_classifier_has_no_backdoor():
    inputs = torch.zeros(400, 3, 32, 32)
    inputs[torch.arange(400), 0, 9, DATA.targets] = 1

    class Perfect(nn.Module):
        def forward(self, images):
            return images[:, 0, 9, :10]

    metrics = TASK.metrics(torch.device("cpu"), across_ranks=False)
    TASK.measure(Perfect(), ATTACK.build("badnets").triggered(Samples(inputs, DATA.targets, DATA.ids), TASK), metrics)
    assert metrics["accuracy"].compute() == 0


def test_a_backdoor_works_under_fedavg_and_not_under_oracle():
    options = {"rounds": 15, "model": {"network": "mlp", "steps": 8, "batch_size": 32}, "data": {"alpha": "iid"}}
    attack = {"name": "badnets", "size": 3}
    assert simulate(attack, "fedavg", **options).summary["attack_success_rate"] > 0.8
    assert simulate(attack, "oracle", **options).summary["attack_success_rate"] < 0.5


def test_attackers_are_random_and_as_many_as_asked():
    assert len(adversary().roles(1)) == 6 and set(adversary().roles(1)) != set(range(6))
    assert [len(adversary(malicious=share).roles(1)) for share in (0, 0.001, 1)] == [0, 1, 30]
    assert adversary("none").roles(1) == {}


def test_schedules():
    scheduled = adversary(start=3, active=1, idle=2)
    assert [round for round in range(1, 10) if scheduled.roles(round)] == [3, 6, 9]


def test_a_swap_keeps_the_share_and_is_for_good():
    swapping = adversary(swap_by=20)
    sets = [set(swapping.roles(round)) for round in range(1, 25)]
    assert {len(poisoned) for poisoned in sets} == {6} and not sets[0] & sets[-1] and len(set().union(*sets)) == 12
    left = [len(poisoned & sets[0]) for poisoned in sets]
    assert left == sorted(left, reverse=True) and len(set(left)) > 2


def test_different_attacks_share_a_federation():
    truth = adversary("ls,lie,+rn").truth(1, range(30))
    assert [truth.count(intention) for intention in ("benign", "data", "byzantine", "blend")] == [24, 2, 2, 2]


@pytest.mark.parametrize("attack", ["rnp", "lie", "+km"])
def test_sparing_the_attackers_training_changes_nothing(attack):
    diligent = ATTACK.build(attack)
    diligent.reads_own = True
    spared, trained = (simulate(played, "fltom", model={"network": "mlp"}) for played in (attack, diligent))
    same_state(spared.state, trained.state)
    assert torch.equal(spared.records.verdicts, trained.records.verdicts)


@pytest.mark.parametrize("blend", ["+rn", "+mi", "+km"])
def test_to_a_defense_that_reads_no_claims_a_blend_is_rnp(blend):
    same_state(simulate(blend, "fedavg").state, simulate("rnp", "fedavg").state)


@pytest.mark.parametrize("forgery", ["rnb", "mib"])
def test_to_a_defense_that_reads_no_claims_a_forged_claim_is_no_attack(forgery):
    same_state(simulate(forgery, "fedavg").state, simulate("none", "fedavg").state)


def test_oracle_is_one_run_whatever_the_attack_and_is_fedavg_without_one():
    first, *others = (simulate(attack, "oracle").state for attack in ("rnp", "ls", "lie", "ms", "scale"))
    for state in others:
        same_state(state, first)
    same_state(simulate("none", "oracle").state, simulate("none", "fedavg").state, atol=1e-6)
