"""Every rule against values that were worked out by hand, or by another implementation."""

import math

import numpy as np
import pytest
import torch
from helpers import decide, linear_server, quick, view_of
from scipy import optimize, stats

from fltom.defenses import functional
from fltom.defenses.fldetector import hessian_times, upper_cluster
from fltom.defenses.sdea import entropy_loss
from fltom.defenses.trusted import siren_selection
from fltom.simulation.rounds import Client

T, F = True, False
LINE = [[0.0], [1.0], [2.0], [5.0], [90.0]]
WHOLE_MODELS = {"name": "foolsgold", "layers": "all", "divide": "weights"}


@pytest.mark.parametrize(
    ("defense", "updates", "options", "step", "admitted"),
    [
        ("fedavg", [[0], [4]], {"samples": [3, 1]}, [1], [T, T]),
        ("median", LINE, {}, [2], [T] * 5),
        ("trimmed-mean", LINE, {"f": 1}, [8 / 3], [T] * 5),
        # Scores over the 2 nearest: 5, 2, 5, 25 and 14969.
        ("multi-krum", LINE, {"f": 1}, [2], [T, T, T, T, F]),
        ({"name": "multi-krum", "m": 1}, LINE, {"f": 1}, [1], [F, T, F, F, F]),
        # 1 goes first; of 0, 2, 10, 11 the pair 10, 11 is then closest, and 10 is nearer to the rest.
        ({"name": "multi-krum", "m": 2, "iterative": T}, [[0], [1], [2], [10], [11]], {"f": 1}, [5.5], [F, T, F, T, F]),
        # Krum picks 7, 3, 1, 15 and 100 in turn; the three nearest their median are 1, 3 and 7.
        ("bulyan", [[0], [1], [3], [7], [15], [100], [900]], {"f": 1}, [11 / 3], [F, T, T, T, T, T, F]),
        # Mixing gives 2, 2, 2, 2 and 24.5.
        ("nnm", LINE, {"f": 1}, [2], [T] * 5),
        # One update is clipped, to 5.
        ("arc+fedavg", LINE, {"f": 1}, [13 / 5], [T] * 5),
        ({"name": "bucketing", "size": 5}, LINE, {}, [98 / 5], [T] * 5),
        ({"name": "nnm-paper", "drop": 2}, LINE, {}, [8 / 3], [F, T, T, T, F]),
        ({"name": "centered-clipping", "radius": 5}, [[3, 4], [30, 40]], {}, [3, 4], [T, T]),
        ({"name": "rlr", "threshold": 3}, [[1, 4], [2, -1], [3, 3]], {}, [2, -2], [T] * 3),
        # The median is 2, so the limit is a distance of 4.
        ("inferguard", LINE, {}, [2], [T, T, T, T, F]),
        ({"name": "inferguard", "threshold": 0.01}, [[1, 0], [0, 2], [5, 5]], {}, [0, 2], [F, T, F]),
        ("dnc", [[1, 0], [-1, 0], [0, 1], [0, 30]], {"f": 1}, [0, 1 / 3], [T, T, T, F]),
        # The first two are sybils.
        (WHOLE_MODELS, [[1, 0, 0], [2, 0, 0], [0, 4, 0], [0, 0, 6]], {}, [0, 2, 3], [F, F, T, T]),
        # The median length of all is 2.
        ({"name": "flame", "noise": 0}, [[1, 0], [2, 0], [4, 0], [0, 1], [0, -9]], {}, [5 / 3, 0], [T, T, T, F, F]),
        # Cosines to the model are 1, 1, 1, -1: deviation 0.87. The median length of those kept is 2.
        ("alignins", [[1, 0], [2, 0], [6, 0], [-3, 0]], {"parameters": [1, 0]}, [5 / 3, 0], [T, T, T, F]),
        # Cosines to the mean are six of 1 and one of -1: deviation 0.70, so the limit is -0.4.
        ("afa-paper", [[1]] * 6 + [[-1]], {}, [1], [T] * 6 + [F]),
        ("afa", [[1]] * 6 + [[-3]], {"parameters": [1]}, [1], [T] * 6 + [F]),
        # The three clients' models become 0.5, 0.5 and 5.5.
        ({"name": "fedknn", "k": 1}, [[0], [1], [10]], {}, [6.5 / 3], [T] * 3),
        ({"name": "bucketing-paper", "size": 1, "neighbors": 1}, [[0], [1], [10]], {}, [6.5 / 3], [T] * 3),
        ("random-init", [[0], [4]], {"samples": [3, 1]}, [1], [T, T]),
    ],
)
def test_one_round_by_hand(defense, updates, options, step, admitted):
    found, verdicts = decide(defense, view_of(updates, **options))
    assert found == pytest.approx(step, abs=1e-5) and verdicts == admitted


def test_oracle_weighs_the_honest_as_fedavg_does():
    oracle = quick("oracle")
    oracle.truth = {0: "benign", 1: "benign", 2: "data"}
    assert decide(oracle, view_of([[0], [4], [9]], samples=[3, 1, 5])) == ([1], [T, T, F])


def test_against_numpy_and_scipy_on_a_matrix_wider_than_a_chunk():
    updates = torch.randn(10, 20_000)
    rows = updates.double().numpy()
    np.testing.assert_allclose(functional.median(updates), np.median(rows, 0), atol=1e-6)
    np.testing.assert_allclose(functional.trimmed_mean(updates, 2), stats.trim_mean(rows, 0.2), atol=1e-6)
    mixed = [rows[np.linalg.norm(rows - row, axis=1).argsort()[:7]].mean(0) for row in rows]
    np.testing.assert_allclose(functional.nearest_neighbor_mixing(updates, 3), mixed, atol=1e-6)


def test_the_geometric_median_minimises_the_summed_distance():
    points = torch.randn(9, 3)
    best = optimize.minimize(lambda x: np.linalg.norm(points.numpy() - x, axis=1).sum(), np.zeros(3)).x
    step, _ = decide({"name": "geometric-median", "iterations": 300}, view_of(points))
    assert step == pytest.approx(best, abs=1e-3)


def test_buckets_are_a_partition():
    means = functional.bucketing(torch.eye(5), 2, torch.Generator().manual_seed(0))
    assert (means > 0).sum(0).tolist() == [1] * 5 and means.amax(1).tolist() == [0.5, 0.5, 1]


def test_centered_clipping_starts_from_its_last_step():
    defense = quick({"name": "centered-clipping", "radius": 1})
    assert [decide(defense, view_of([[10]]))[0] for _ in range(3)] == [[1], [2], [3]]


def test_fedknn_gives_each_client_its_own_model():
    defense, view = quick({"name": "fedknn", "k": 1}), view_of([[0], [1], [10]], parameters=[100])
    following = view.broadcast.moved(torch.tensor(decide(defense, view)[0]))
    clients = [Client(id, None) for id in range(4)]
    for client in clients:
        defense.prepare(client, following, None)
    assert [client.start.parameters.item() for client in clients] == pytest.approx([100.5, 100.5, 105.5, 100 + 6.5 / 3])
    assert defense.deliver(clients[2], following.moved(torch.ones(1)), None).parameters.item() == pytest.approx(106.5)


def test_afa_weighs_by_record_and_blocks_after_six_removals():
    def after(removals):
        defense = quick("afa")
        for _ in range(removals):
            decide(defense, view_of([[1]] * 6 + [[-3]], parameters=[1]))
        return decide(defense, view_of([[0]] * 6 + [[1]], parameters=[1]))

    assert after(1)[0] == pytest.approx([3 / (6 * 4 + 3)])
    assert after(5)[1] == [T] * 7 and after(6)[1] == [T] * 6 + [F]


def test_foolsgold_pardons_and_remembers():
    # Cosines: 0.8 between the first two, and 0.6 from the second to the third, which is pardoned to 0.45.
    updates = [[1, 0, 0], [0.8, 0.6, 0], [0, 1, 0], [0, 0, 1]]
    weight = math.log(0.55 / 0.45) + 0.5
    assert decide(WHOLE_MODELS, view_of(updates))[0] == pytest.approx([0, weight / (weight + 1), 1 / (weight + 1)])
    defense = quick(WHOLE_MODELS)
    decide(defense, view_of([[90, 0, 0], [90, 0, 0], [0, 0, 1]]))
    assert decide(defense, view_of(torch.eye(3)))[1] == [F, F, T]


def test_flame_adds_noise_in_proportion_to_its_clipping_length():
    step, _ = decide({"name": "flame", "noise": 0.01}, view_of(torch.ones(1, 10_000)))
    assert (np.mean(step), np.std(step)) == pytest.approx((1, 1), abs=0.05)


def test_fltrust():
    # From zero weights, one step at rate 2 on this sample gives the root update (1, -1).
    server = linear_server([[1]], [0], lr=2)
    assert decide("fltrust", view_of([[3, -3], [-9, 9]], server=server)) == (pytest.approx([1, -1]), [T, F])
    assert decide("fltrust", view_of([[-9, 9]], server=server)) == ([0, 0], [F])
    found = functional.fltrust(torch.tensor([[2.0, 0], [3, 4]]), torch.tensor([1.0, 0]))
    assert found.tolist() == pytest.approx([(1 + 0.6 * 0.6) / 1.6, 0.6 * 0.8 / 1.6])


@pytest.mark.parametrize(
    ("accuracies", "alarms", "kept"),
    [
        ([0.9, 0.1, 0.9, 0.9], [F, F, F, F], [T, T, T, T]),
        ([0.9, 0.1, 0.85, 0.89], [T, F, F, F], [T, F, T, F]),  # the last points the other way
        ([0.9, 0.1, 0.9, 0.9], [T, T, F, F], [T, F, F, F]),
        ([0.9, 0.9, 0.5, 0.5], [T, T, F, F], [T, T, F, F]),
        ([0.9, 0.9, 0.85, 0.5], [T, T, F, F], [F, F, T, F]),
    ],
)
def test_sirens_cases(accuracies, alarms, kept):
    updates = torch.tensor([[1.0], [1.0], [1.0], [-1.0]])
    assert siren_selection(updates, torch.tensor(accuracies), torch.tensor(alarms), 0.1).tolist() == kept


def test_siren_clients_alarm_and_repeat_offenders_are_banned():
    server, defense = linear_server([[1]] * 20, [0] * 20), quick({"name": "siren", "ban": 0.02})
    for _ in range(2):
        assert decide(defense, view_of([[1, 0], [0, 1]], reports=[1, 0], server=server))[1] == [T, F]
    view = view_of([[1, 0], [1, 0]], server=server)
    assert decide(defense, view)[1] == [T, F]
    for parameters, report in (([0.0, 1.0], 1), ([5.0, 0.0], 0)):
        client = Client(0, server.trusted)
        defense.prepare(client, view.broadcast._replace(parameters=torch.tensor(parameters)), server)
        assert (client.report, client.start is not None, len(client.data)) == (report, bool(report), 18)


def test_sdea_loss():
    assert entropy_loss(torch.zeros(4, 2)) == pytest.approx(0, abs=1e-6)
    assert entropy_loss(50 * torch.eye(2)) == pytest.approx(-math.log(2), abs=1e-6)


def test_sdea_after_one_adam_step():
    # Adam's first step is the rate times the gradient's sign, so the weights are softmax(+1, +1, +1, -1, -1).
    # Mirroring swaps the two pixels, and these models are as sure either way.
    server = linear_server([[1, 0], [0, 1]] * 20, [0, 1] * 20)
    view = view_of([[2, 0, 0, 2]] * 3 + [[0, 0, 0, 0]] * 2, server=server)
    share = 3 * math.e / (3 * math.e + 2 / math.e)
    for name, weight in (("sdea", share), ("sdea-paper", 1)):
        step, admitted = decide({"name": name, "epochs": 1, "lr": 1}, view)
        assert (
            step == pytest.approx([2 * weight, 0, 0, 2 * weight], abs=1e-4) and admitted == [T] * 3 + [weight < 1] * 2
        )


def test_random_init_matches_autograd_on_a_fresh_head():
    server = linear_server(torch.randn(12, 3), torch.arange(12) % 2)
    final, client = view_of(torch.zeros(1, 6), parameters=[50] * 6), Client(0, server.trusted)

    def tuned(round, **options):
        defense = quick({"name": "random-init", **options})
        defense.revise(view_of(final.updates, round=round), final.broadcast)
        return defense.deliver(client, final.broadcast, server)

    assert tuned(1) is None
    weight = tuned(100, lr=1e-30).parameters.view(2, 3).requires_grad_()
    assert weight.abs().max() <= 3**-0.5
    torch.nn.functional.cross_entropy(server.proxy.flatten(1) @ weight.T, server.trusted.targets).backward()
    torch.testing.assert_close(tuned(100, epochs=1, lr=0.5).parameters.view(2, 3), weight - 0.5 * weight.grad)


def test_fldetectors_hessian_is_that_of_repeated_bfgs_updates():
    steps, vector = torch.randn(3, 6).double(), torch.randn(6).double()
    changes = steps * torch.linspace(1, 4, 6)
    hessian = torch.eye(6).double() * (changes[-1] @ steps[-1]) / (steps[-1] @ steps[-1])
    for s, y in zip(steps, changes, strict=True):
        hessian = hessian - (hessian @ s).outer(hessian @ s) / (s @ hessian @ s) + y.outer(y) / (y @ s)
    torch.testing.assert_close(hessian_times(steps, changes, vector), hessian @ vector)


def test_fldetector_bans_only_a_separate_cluster():
    assert not upper_cluster(torch.linspace(0, 1, 30), torch.Generator().manual_seed(0)).any()
    defense, model, optima = quick({"name": "fldetector", "start": 6}), torch.full((50,), 5.0), torch.randn(10, 50)
    for round in range(1, 9):
        updates = 0.1 * (optima - model) + torch.randn(10, 50) * torch.tensor([0.0] * 8 + [0.2] * 2)[:, None]
        step, admitted = decide(defense, view_of(updates, round=round, parameters=model))
        model = model + torch.tensor(step)
        assert admitted == [T] * 8 + [round < 6] * 2


def test_siren_keeps_the_best_of_negative_scores():
    scores, alarms = torch.tensor([-2.0, -2.1, -3.0]), torch.tensor([True, False, False])
    assert siren_selection(torch.ones(3, 2), scores, alarms, 0.1).tolist() == [True, True, False]
