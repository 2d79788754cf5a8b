import pytest
import torch
from helpers import cohort_of, simulate

from fltom.cli.names import ATTACK


def test_each_evader_finds_its_own_limit_and_never_passes_it():
    attack, limits = ATTACK.build("evade"), torch.tensor([3.0, 0.1])
    own = torch.tensor([[0.0, 1.0], [0.0, 1.0]])
    cohort = cohort_of([[1.0, 0.0]], own=own, admits=lambda sent: -sent[:, 0] <= limits)
    steps = torch.stack([own - attack.craft(cohort) for _ in range(4)])
    assert (steps[..., 0] <= limits).all() and not steps[..., 1].any()
    assert (steps[-1, :, 0] > 0.8 * limits).all()


def test_an_evader_that_gets_nothing_through_behaves():
    cohort = cohort_of(torch.randn(3, 5), admits=lambda sent: torch.zeros(2, dtype=torch.bool))
    assert torch.equal(ATTACK.build("evade").craft(cohort), cohort.own)


def test_a_hidden_backdoor_takes_hold():
    def success(attack):
        return simulate(attack, "fedavg", rounds=8, model={"network": "small-cnn"}).summary["attack_success_rate"]

    assert (
        success({"name": "hidden-backdoor", "size": 3}) > success({"name": "badnets", "size": 3, "fraction": 0}) + 0.5
    )


@pytest.mark.parametrize("attack", ["evade", "hidden-backdoor"])
def test_trying_uploads_leaves_no_mark_on_the_defense(attack):
    memory = simulate(attack, "fltom").round.defense.stages[0].state_dict()
    assert set(memory["clients"].values()) == {2}


def test_an_evader_with_memory_keeps_its_direction():
    attack, own = ATTACK.build({"name": "evade", "memory": 0.75}), torch.ones(2, 2)
    for honest in ([[1.0, 0.0]], [[0.0, 1.0]]):
        step = own - attack.craft(cohort_of(honest, own=own, admits=lambda sent: torch.ones(2, dtype=torch.bool)))
    torch.testing.assert_close(step[:, 0], 3 * step[:, 1])
