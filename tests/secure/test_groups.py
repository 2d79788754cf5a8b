import copy
import json
from types import SimpleNamespace

import pytest
import torch
from helpers import same_state, simulate
from torch import nn

from fltom import FLToMFilter, extract_belief
from fltom.belief.probes import ClassificationProbe
from fltom.defenses.fltom import FLToM
from fltom.simulation.secure_sums import behind_secure_aggregation

LIAR = "site-0"


def lenient(world, **options):
    """Its reasoner flags nobody, so that the groups alone decide."""
    return FLToMFilter.pretrained(world.model, world.proxy, threshold=1, **options)


def committed(world, guard, additive=True, **options):
    seed = guard.challenge(options.get("round"))
    claims = {
        site: extract_belief(model, world.state, world.proxy, seed, additive=additive)
        for site, model in world.models.items()
    }
    return guard.screen_beliefs(world.state, claims, **options)


def mean_of(uploads, group, weights=None):
    shares = {site: weights[site] if weights else 1 for site in group}
    return {
        name: (sum(share * uploads[site][name] for site, share in shares.items()) / sum(shares.values())).to(tensor)
        for name, tensor in uploads[group[0]].items()
    }


def summed(uploads, groups, weights=None):
    return {group: mean_of(uploads, group, weights) for group in groups}


def reverse(world, upload):
    for name, _ in world.model.named_parameters():
        upload[name] = 2 * world.state[name] - upload[name]


def offset_logits(world, upload):
    upload["3.bias"] += 100


def wreck_variances(world, upload):
    upload["1.running_var"] *= 1e6


def send_nan(world, upload):
    upload["0.weight"][0, 0] = torch.nan


def test_honest_groups_give_fedavgs_mean_and_the_model_runs_once_for_each(world, uploads, monkeypatch):
    guard, weights = lenient(world), {site: 10 + number for number, site in enumerate(uploads)}
    groups = guard.groups(committed(world, guard, weights=weights))
    assert sorted(site for group in groups for site in group) == sorted(uploads) and list(map(len, groups)) == [5, 5]
    asked, read = [], ClassificationProbe.read
    monkeypatch.setattr(ClassificationProbe, "read", lambda *given: asked.append(1) or read(*given))
    state = guard.aggregate_groups(world.state, summed(uploads, groups, weights))
    same_state(state, mean_of(uploads, list(uploads), weights), atol=1e-5)
    assert len(asked) == 2


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [(reverse, "claimed"), (offset_logits, "as long as"), (wreck_variances, "buffers"), (send_nan, "not finite")],
)
def test_a_group_with_a_liar_is_left_out_and_nobody_is_blamed(world, uploads, spoil, reason):
    guard = lenient(world)
    groups = guard.groups(committed(world, guard))
    spoil(world, uploads[LIAR])
    state = guard.aggregate_groups(world.state, summed(uploads, groups))
    honest, spoilt = sorted(groups, key=lambda group: LIAR in group)
    same_state(state, mean_of(uploads, honest), atol=1e-5)
    assert reason in guard.group_verdicts[spoilt].reason and not guard.group_verdicts[spoilt].flagged


def test_the_liar_is_named_across_restarts_with_evidence_in_the_log(world, uploads, tmp_path):
    reverse(world, uploads[LIAR])
    files = {"state_file": tmp_path / "state", "log": tmp_path / "log"}
    for _ in range(8):
        guard = lenient(world, **files)
        verdicts = committed(world, guard)
        guard.aggregate_groups(world.state, summed(uploads, guard.groups(verdicts, size=3)))
    assert [site for site, verdict in verdicts.items() if not verdict.admitted] == [LIAR]
    assert verdicts[LIAR].flagged and verdicts[LIAR].evidence[0].kind == "groups"
    assert "does not send what it claims" in guard.explain(LIAR).summary
    lines = [line for line in map(json.loads, files["log"].read_text().splitlines()) if line["client"] == LIAR]
    assert lines[1]["round"] == 1 and LIAR in lines[1]["group"] and lines[1]["dropped"]
    assert lines[-1]["evidence"][0]["kind"] == "groups"
    guard.forget(LIAR)
    assert committed(world, guard)[LIAR].admitted


def test_a_round_is_dealt_once_also_after_a_restart(world, uploads, tmp_path):
    guard = lenient(world, state_file=tmp_path / "state")
    groups = guard.groups(committed(world, guard), size=3)
    guard = lenient(world, state_file=tmp_path / "state")
    guard.override(LIAR, "reject")
    verdicts = committed(world, guard, round=1)
    assert guard.groups(verdicts, size=3) == [group for group in groups if LIAR not in group]
    with pytest.raises(ValueError, match="dealt only once"):
        guard.groups(verdicts, size=4)
    assert guard.groups(committed(world, guard), size=3) != groups


def test_a_drop_out_costs_at_most_its_group_and_blames_nobody(world, uploads):
    guard = lenient(world)
    first, second = guard.groups(committed(world, guard))
    same_state(guard.aggregate_groups(world.state, summed(uploads, [first[1:]])), mean_of(uploads, first[1:]), 1e-5)
    assert [failed for _, _, failed in guard.state_dict()["groups"]["results"]] == [False]
    same_state(guard.aggregate_groups(world.state, {}), world.state)
    with pytest.raises(ValueError, match="summed twice"):
        guard.aggregate_groups(world.state, summed(uploads, [first, first[1:]]))
    for group in [first[:1], (*first[:2], *second[:2])]:
        with pytest.raises(ValueError, match="not one of the tuples"):
            guard.aggregate_groups(world.state, summed(uploads, [group]))


def test_monitor_mode_judges_the_groups_and_averages_them_all(world, uploads):
    guard = lenient(world, monitor=True)
    reverse(world, uploads[LIAR])
    state = guard.aggregate_groups(world.state, summed(uploads, guard.groups(committed(world, guard))))
    same_state(state, mean_of(uploads, list(uploads)), atol=1e-5)
    assert sorted(verdict.admitted for verdict in guard.group_verdicts.values()) == [False, True]


def test_mistakes_are_named(world, uploads):
    guard = lenient(world)
    for verdicts in (lambda: committed(world, guard, additive=False), lambda: guard.screen(world.state, uploads)):
        with pytest.raises(ValueError, match="additive=True"):
            guard.groups(verdicts())
    verdicts = committed(world, guard)
    with pytest.warns(RuntimeWarning, match="make no group of 11"):
        assert guard.groups(verdicts, size=11) == []
    with pytest.raises(ValueError, match="not the one that `screen_beliefs` got"):
        guard.aggregate_groups(uploads[LIAR], summed(uploads, guard.groups(verdicts)))


SECURE = {"name": "fltom", "groups": 3, "threshold": 1.0}


def test_the_simulators_view_holds_no_update_and_a_clean_run_is_fedavgs(monkeypatch):
    views, decide = [], FLToM.decide
    monkeypatch.setattr(FLToM, "decide", lambda self, view: views.append(view) or decide(self, view))
    run = simulate("none", SECURE, model={"network": "mlp"})
    same_state(run.state, simulate("none", "fedavg", model={"network": "mlp"}).state, atol=1e-5)
    assert all(view.updates.numel() == view.uploads.buffers.numel() == 0 for view in views) and len(views) == 2
    view = behind_secure_aggregation(run.round.view)
    with pytest.raises(ValueError, match="none of whom is in another"):
        view.secure_means([(0, 1, 2), (0, 1)])
    with pytest.raises(ValueError, match="no chain"):
        simulate("none", {"name": "fltom.defenses.Chain", "stages": [SECURE, "median"]})


def lies_of(attack):
    """What the attackers claim less what they send, and the latter; a row for each."""
    run = simulate(attack, SECURE, rounds=1, model={"network": "mlp"}, data={"alpha": "iid"})
    sent, rows = run.round.view.uploads, list(run.round.adversary.roles(1))
    return (sent.claims - sent.beliefs)[rows].flatten(1), sent.beliefs[rows].flatten(1), sent[torch.tensor(rows)], run


def test_a_liar_claims_what_it_would_have_sent_as_an_honest_client():
    _, _, sent, _ = lies_of({"name": "liar", "sends": "ls"})
    honest = simulate("none", SECURE, rounds=1, model={"network": "mlp"}, data={"alpha": "iid"}).round.view.uploads
    expected = honest.beliefs[sent.clients]
    assert (sent.claims - expected).norm() < 0.02 * expected.norm() < 0.1 * (sent.beliefs - expected).norm()


def test_cancelling_lies_add_up_to_nothing():
    lies, _, sent, _ = lies_of("cancelling-lies")
    assert (sent.samples.float() @ lies).norm() < 1e-4 * sent.samples.sum() * lies.norm() and lies.norm() > 0


def test_poison_in_the_blind_spot_is_long_and_hardly_changes_the_belief():
    lies, beliefs, sent, run = lies_of("blind-spot")
    usual = run.round.view.updates.norm(dim=1).median()
    assert (sent.updates.norm(dim=1) > 3 * usual).all() and lies.norm() < 0.5 * beliefs.norm()


def test_a_mean_that_is_only_far_counts_against_nobody(world, uploads):
    guard = lenient(world)
    offset_logits(world, uploads[LIAR])
    guard.aggregate_groups(world.state, summed(uploads, guard.groups(committed(world, guard))))
    assert sorted(verdict.admitted for verdict in guard.group_verdicts.values()) == [False, True]
    assert not any(failed for _, _, failed in guard.state_dict()["groups"]["results"])


def test_a_lie_that_is_small_enough_to_pass_does_not_clear_the_liar(world, uploads):
    guard = lenient(world)
    weights = dict.fromkeys(uploads, 8) | {LIAR: 1}
    groups = guard.groups(committed(world, guard, weights=weights))
    reverse(world, uploads[LIAR])
    guard.aggregate_groups(world.state, summed(uploads, groups, weights))
    assert all(verdict.admitted for verdict in guard.group_verdicts.values())
    [(_, cleared, failed)] = guard.state_dict()["groups"]["results"]
    assert not failed and len(cleared) == 5 and not any(LIAR in name for name in cleared)


class Wave(nn.Module):
    def forward(self, inputs):
        return inputs.sin()


def test_a_model_that_bends_within_a_hundredth_of_a_step_gets_more_tolerance(monkeypatch):
    model, proxy = nn.Sequential(nn.Linear(8, 256), Wave(), nn.Linear(256, 4)), torch.randn(256, 8)
    state, step = copy.deepcopy(model.state_dict()), 30 * torch.randn(256, 8)
    models = {site: copy.deepcopy(model) for site in range(4)}
    for own in models.values():
        own[0].weight.data += step + 25 * torch.randn(256, 8)
    world = SimpleNamespace(model=model, state=state, proxy=proxy, models=models)
    uploads = {site: own.state_dict() for site, own in models.items()}

    def passes():
        guard = lenient(world)
        guard.aggregate_groups(state, summed(uploads, guard.groups(committed(world, guard))))
        (verdict,) = guard.group_verdicts.values()
        return verdict.admitted

    assert passes()
    monkeypatch.setattr("fltom.secure.checks.BENDS", 0)
    assert not passes()


def test_groups_name_the_cause_if_screening_failed(world, monkeypatch):
    guard = FLToMFilter.pretrained(world.model, world.proxy, monitor=True)
    seed = guard.challenge()
    beliefs = {
        site: extract_belief(own, world.state, world.proxy, seed, additive=True) for site, own in world.models.items()
    }
    monkeypatch.setattr("fltom.filter.scoring.read", None)
    with pytest.warns(RuntimeWarning, match="screening failed"):
        verdicts = guard.screen_beliefs(world.state, beliefs)
    with pytest.raises(ValueError, match="screening failed with TypeError"):
        guard.groups(verdicts)
