"""Each group of features measures what its name says."""

import pytest
import torch

from fltom.belief.definition import Form
from fltom.reasoner.features import FEATURES, GROUPS, Observation, Source, feature, features_of
from fltom.reasoner.features.observation import Labelled, Updates
from fltom.reasoner.features.registry import group_of
from fltom.reasoner.features.running import MOST_ABSENT, RunningMeans

NAMES = list("abcdefghijkl")
CLASSES = torch.arange(256) % 4
TRUTH = torch.eye(4)[:, CLASSES]
RESPONSE, LEAD, SUPPORT = (f"update_trail.conduct.running_{part}" for part in ("response", "lead", "support"))


def observed(updates, weights=None, changes=None, layers=(), logits=3 * (TRUTH - 0.25), **more):
    """All of an observation but its running means."""
    count, weights = len(updates), torch.zeros(updates.shape[1]) if weights is None else weights
    beliefs = torch.randn(count, 256, 4) if changes is None else changes.mT
    lengths, zeros = updates.norm(dim=1).double(), torch.zeros(count)
    defaults = {
        "global_belief": logits.T,
        "form": Form(),
        "trusted": zeros.bool(),
        "updates": Updates(lengths, zeros, updates, updates, weights, torch.zeros(count, 2), layers),
    }
    return defaults | {"beliefs": beliefs, "claims": beliefs} | more


def follow(running, round, seen, names=NAMES):
    means = running.begin(round, names, torch.arange(4))
    features = features_of(Observation(**seen, means=means))
    running.keep(means)
    return features


def descend(tamper):
    """The last features of twelve clients on quadratics with their own optima, at a rate that overshoots."""
    running, weights, curvature = RunningMeans(), torch.zeros(400), torch.linspace(0.02, 1.95, 400)
    optima = 3 + 0.5 * torch.randn(len(NAMES), 400)
    for round in range(1, 13):
        updates = curvature * (optima - weights) + 0.1 * torch.randn_like(optima)
        updates[0] = tamper(updates[0], weights)
        features = follow(running, round, observed(updates, weights))
        weights = weights + updates[1:].mean(0)
    return features


def test_a_reversed_update_responds_against_the_cohort():
    responses = descend(lambda own, _: -own).column(RESPONSE)
    assert responses[0] < -2 and (responses[1:] > 2).all()


def test_a_steady_pull_back_to_the_start_leaves_the_response_and_has_the_least_support():
    features = descend(lambda own, weights: own - 0.3 * weights.sign())
    assert (features.column(RESPONSE) > 2).all() and features.column(SUPPORT).argmin() == 0


def test_colluders_who_move_weights_that_the_others_leave_alone_lead():
    running, weights = RunningMeans(), torch.zeros(400)
    for round in range(1, 13):
        updates = (0.1 + torch.randn(12, 400)) * (torch.arange(400) >= 20)
        updates[:3, :20] = 0.5
        leads = follow(running, round, observed(updates, weights)).column(LEAD)
        weights = weights + updates.mean(0)
    assert leads[:3].min() > leads[3:].max() + 1


def test_copies_cannot_turn_the_cohorts_response_round():
    running, names = RunningMeans(), list(map(str, range(24)))
    for round in range(1, 9):
        shared = torch.randn(400)
        updates = torch.cat([-shared.expand(8, -1), 0.6 * shared + torch.randn(16, 400)])
        responses = follow(running, round, observed(updates), names).column(RESPONSE)
    assert (responses[:8] < 0).all() and (responses[8:] > 0).all()


def labellings(shifters):
    """Each client raises the class that it gives a probe; the first ones give the next."""
    own = torch.stack([TRUTH.roll(int(client < shifters), 0) for client in range(12)])
    return own * torch.rand(12, 4, 1) + 0.3 * torch.randn(12, 4, 256)


def test_the_larger_camp_gets_the_votes_and_an_anchor_tells_the_true_one():
    running, trusted = RunningMeans(), torch.arange(12) >= 10
    for round in range(1, 5):
        changes = labellings(8)
        labelled = Labelled(changes[..., :100], torch.zeros(4, 100), TRUTH[:, :100])
        features = follow(
            running, round, observed(torch.randn(12, 99), None, changes, trusted=trusted, labelled=labelled)
        )
    names = ["camps.membership.side", "trusted.running.wider", "labels.running_fit.mean_own"]
    larger, by_clients, by_labels = features.pick(names).T
    assert larger[:8].mean() > 0 > larger[8:].max()
    assert by_clients[8:].min() > by_clients[:8].max() and by_labels[8:].min() > by_labels[:8].max()


def test_a_client_that_merges_two_classes_stands_out_in_their_pair():
    changes = 0.2 * labellings(0)
    changes[0, 1] += TRUTH[2]
    changes[0, 2] -= TRUTH[2]
    peculiar = follow(RunningMeans(), 1, observed(torch.randn(12, 99), None, changes)).column(
        "pairs.most_peculiar.peculiar"
    )
    assert peculiar[0] > 2 * peculiar[1:].max()


@pytest.mark.parametrize("count", [1, 2, 12])
def test_only_what_is_not_known_is_nan(count):
    running, names = RunningMeans(), NAMES[:count]
    first = follow(running, 1, observed(torch.randn(count, 9)), names)
    running.admit(1, {name: name != "a" for name in names})
    second = follow(running, 2, observed(torch.randn(count, 9), sizes=torch.ones(count, 2)), names)
    known = [{group_of(name) for name in own.names if own.column(name).isfinite().all()} for own in (first, second)]
    assert GROUPS.keys() - known[1] == {"trusted", "labels", "triggers"} and second.values.isfinite().all()
    assert known[1] - known[0] == {"belief_trail", "update_trail", "admission", "sizes"}
    assert second.column("admission.kept_out.last").tolist() == [2] + [0] * (count - 1)


def test_no_feature_of_beliefs_reads_the_weights():
    rounds = [
        observed(torch.randn(12, 9), layers=[torch.randn(12, 4, 9)], trusted=torch.arange(12) > 9) for _ in range(3)
    ]
    with_weights, without = RunningMeans(), RunningMeans()
    for round, seen in enumerate(rounds, 1):
        whole, alone = follow(with_weights, round, seen), follow(without, round, seen | {"updates": None})
    assert alone.names == tuple(name for name in whole.names if GROUPS[group_of(name)] != Source.WEIGHTS)
    torch.testing.assert_close(whole.pick(alone.names), alone.values, equal_nan=True)


def test_a_reversed_step_shows_in_the_beliefs_alone():
    running, logits, optima = RunningMeans(), torch.zeros(4, 256), 3 * TRUTH + 0.5 * torch.randn(12, 4, 256)
    for round in range(1, 9):
        changes = 1.8 * (optima - logits)  # it overshoots
        changes[0] *= -1
        features = follow(running, round, observed(torch.ones(12, 9), None, changes, logits=logits) | {"updates": None})
        logits = logits + changes[1:].mean(0)
    responses = features.column("belief_trail.conduct.running_response")
    assert responses[0] < -2 and (responses[1:] > 2).all()


def test_the_others_predict_an_honest_change_from_its_classes_and_not_a_shifted_one():
    shares = torch.distributions.Dirichlet(torch.ones(4)).sample([12])[..., None]
    changes = shares * TRUTH + 0.02 * torch.randn(12, 4, 256)
    changes[0] = changes[0].roll(1, 0)
    fits = follow(RunningMeans(), 1, observed(torch.randn(12, 9), None, changes)).column("labelling.predicted.plain")
    assert fits[0] < 1 < fits[1:].min()


def test_a_feature_needs_a_known_group_and_a_new_name():
    def size(seen):
        return seen.prior[:, 0]

    with pytest.raises(ValueError, match="one of setting"):
        feature("mine")
    with pytest.raises(ValueError, match=r"outputs\.size already"):
        feature("outputs")(size)
    assert "outputs.size" in FEATURES


def test_a_client_that_is_away_keeps_its_means_until_many_others_have_come():
    def counts(strangers):
        running = RunningMeans()
        for round, names in enumerate([["a"], list(map(str, range(strangers))), ["b"]], 1):
            follow(running, round, observed(torch.randn(len(names), 9)), names)
        means = running.begin(4, ["a", "b"], torch.arange(4))
        return means.counts.tolist(), means.absences.tolist()

    assert counts(5) == ([2, 2], [2, 0]) and counts(MOST_ABSENT) == ([1, 2], [0, 0])


def layer_features(extra):
    """Of twelve clients whose inputs lie mostly in ten of 48 directions, with these added."""
    inputs = torch.randn(12, 16, 48) * torch.tensor([1.0] * 10 + [0.02] * 38) + extra
    seen = observed(torch.randn(12, 9), layers=[inputs / inputs.norm(dim=(1, 2), keepdim=True)])
    return follow(RunningMeans(), 1, seen)


def test_a_faint_pattern_that_the_others_lack_has_excess_energy_and_colluders_share_it():
    pattern = 0.03 * torch.randn(12, 16, 1) * torch.randn(48)
    alone, together = (layer_features(pattern * (torch.arange(12) < sharers)[:, None, None]) for sharers in (1, 3))
    shared = "triggers.first_layer.sharing_inputs"
    excess, sharing = alone.column("triggers.first_layer.energy_excess"), together.column(shared)
    assert excess[0] > excess[1:].max() + 1 and sharing[:3].min() > 2 * sharing[3:].max()
    assert alone.column(shared)[0] < sharing[:3].min() / 2


@pytest.mark.parametrize("live", [0, 3])
def test_dead_units_and_inputs_give_finite_features(live):
    sketches = torch.zeros(12, 32, 144)
    sketches[:, :live, :live] = 1e-20 * torch.randn(12, live, live)
    features = follow(RunningMeans(), 1, observed(torch.randn(12, 9), layers=[sketches] * 3))
    assert features.pick([name for name in features.names if group_of(name) == "triggers"]).isfinite().all()


def test_clients_who_begin_to_raise_one_class_together_have_drifted():
    running, priors, layers = RunningMeans(), torch.randn(12, 4, 1), [torch.randn(12, 4, 9)]
    for round in range(1, 7):
        priors[:3, 0] += 5 * (round == 6)
        seen = observed(torch.randn(12, 9), changes=priors + torch.randn(12, 4, 256), layers=layers)
        together = follow(running, round, seen).column("shares.drift.group")
    assert together[:3].min() > together[3:].max()
