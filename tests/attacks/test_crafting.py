import pytest
import torch
from helpers import cohort_of

from fltom.cli.names import ATTACK

HONEST = [[1.0, 0.0], [3.0, 4.0]]  # mean (2, 2), spread (1, 2)


@pytest.mark.parametrize(
    ("attack", "expected"),
    [
        ("lie", [0.5, -1.0]),
        ({"name": "lie", "z": 1}, [1.0, 0.0]),
        ({"name": "lie", "z": 1, "base": "own"}, [0.0, -1.0]),
        ("ipm", [-4.0, -4.0]),
        ("scale", [-10.0, -10.0]),
        ({"name": "dba", "boost": 3}, [3.0, 3.0]),
        ("sign-flip", [-1.0, -1.0]),
        ({"name": "rnp", "std": 0}, [-7.0, -7.0]),
        ({"name": "gaussian", "std": 0}, [1.0, 1.0]),
    ],
)
def test_values_by_hand(attack, expected):
    crafted = ATTACK.build(attack).craft(cohort_of(HONEST, parameters=torch.full((2,), 7.0)))
    assert crafted.expand(2, 2).tolist() == [expected] * 2


def test_lie_is_a_real_attack_with_two_of_ten():
    cohort = cohort_of(torch.randn(8, 100))
    assert (ATTACK.build("lie").craft(cohort) - cohort.mean).norm() > cohort.spread.norm()


def test_colluders_add_their_own_noise():
    cohort = cohort_of(torch.randn(8, 20_000) * torch.rand(20_000))
    noise = ATTACK.build({"name": "lie", "noise": 0.5}).craft(cohort) - ATTACK.build("lie").craft(cohort)
    assert (noise / cohort.spread).std(1).tolist() == pytest.approx([0.5, 0.5], abs=0.02)
    assert torch.corrcoef(noise)[0, 1].abs() < 0.05


def test_random_parameters_are_standard_normal():
    cohort = cohort_of(torch.zeros(2, 20_000), parameters=torch.full((20_000,), 5.0))
    sent = cohort.parameters + ATTACK.build("rnp").craft(cohort)
    assert (sent.mean().item(), sent.std().item()) == pytest.approx((0, 1), abs=0.02)


@pytest.mark.parametrize("direction", ["spread", "mean", "sign"])
def test_min_sum_and_min_max_reach_their_bounds(direction):
    honest = torch.randn(9, 30) + 1
    between, cohort = torch.cdist(honest, honest), cohort_of(honest)
    for bound, pick in (("min", torch.min), ("max", torch.max)):
        sent = ATTACK.build({"name": "ms", "direction": direction, "bound": bound}).craft(cohort)
        torch.testing.assert_close((sent - honest).square().sum(), pick(between.square().sum(1)))
    sent = ATTACK.build({"name": "min-max", "direction": direction}).craft(cohort)
    torch.testing.assert_close((sent - honest).norm(dim=1).max(), between.max())
    assert sent.sum() < cohort.mean.sum()


@pytest.mark.parametrize(("attack", "expected"), [("lie-search", [-1.0, -4.0]), ("ipm-search", [-2.5, -2.5])])
def test_a_search_finds_the_strongest_update_that_gets_through(attack, expected):
    centre = torch.tensor([2.0, 2.0])
    cohort = cohort_of(HONEST, trial=lambda update: update if (update - centre).norm() < 7 else centre)
    assert ATTACK.build(attack).craft(cohort).tolist() == expected


def test_mimic_keeps_its_victim_after_the_warm_up():
    attack = ATTACK.build("mip")
    victim = attack.craft(cohort_of([[-9.0, 0.0], [0.0, 0.1], [9.0, 0.0]])).tolist()
    assert victim in ([-9, 0], [9, 0])
    later = cohort_of([[1.0, 1.0], [50.0, 2.0], [-50.0, 2.0], [3.0, 3.0]], honest_clients=[2, 1, 7, 0])
    assert attack.craft(later).tolist() == ([3, 3] if victim[0] < 0 else [1, 1])


def test_claims():
    cohort, true = cohort_of(torch.randn(4, 3)), torch.randn(2, 256, 4)

    def claim(attack):
        return ATTACK.build(attack).claim(cohort, true)

    assert all(claim(name) is true for name in ("rnp", "lie", "ms", "mip", "ls", "badnets"))
    assert claim({"name": "rnp", "claims": "honest"}) is cohort.own_beliefs
    for name in ("mib", "+mi"):
        assert all(any(torch.equal(claimed, honest) for honest in cohort.honest_beliefs) for claimed in claim(name))
    for name in ("rnb", "+rn"):
        assert (claim(name) * true).mean().abs() < 0.1
    assert (claim("noisy-belief") - true).std() == pytest.approx(1, abs=0.1)


def test_each_k_means_attacker_claims_its_own_clusters_centre():
    beliefs = torch.tensor([0.0, 2.0, 100.0, 104.0])[:, None, None].expand(4, 256, 4)
    claims = ATTACK.build("+km").claim(cohort_of(torch.randn(4, 3), honest_beliefs=beliefs), torch.zeros(2, 256, 4))
    assert sorted(claims.mean((1, 2)).tolist()) == pytest.approx([1, 102])
