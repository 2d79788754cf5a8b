"""`screen_beliefs`, and the two forms of a claim."""

import copy
from dataclasses import replace

import pytest
import torch
from helpers import blamed, federate, local_step, logged, rejected, simulate, table
from torch import nn

from fltom import FLToMFilter, extract_belief
from fltom.cli import run


def beliefs_of(world, guard, models=None, additive=False):
    return {
        site: extract_belief(model, world.state, world.proxy, guard.challenge(), additive=additive)
        for site, model in (world.models | (models or {})).items()
    }


def with_state(world, state):
    (model := copy.deepcopy(world.model)).load_state_dict(state)
    return model


def attacker(world, site, attack):
    (inputs, targets), own = world.shards[site], world.models[f"site-{site}"].state_dict()
    if attack == "label shift":
        return local_step(world.model, inputs, (targets + 1) % 10)
    noise = {name: torch.randn_like(parameter) for name, parameter in world.model.named_parameters()}
    return with_state(world, own | noise)


@pytest.mark.parametrize("additive", [False, True])
@pytest.mark.parametrize("attack", ["label shift", "random"])
def test_attackers_are_told_from_their_bytes_with_evidence(world, attack, additive):
    caught = wronged = 0
    for site in range(5):
        guard, name = FLToMFilter.pretrained(world.model, world.proxy), f"site-{site}"
        beliefs = beliefs_of(world, guard, {name: attacker(world, site, attack)}, additive)
        verdicts = guard.screen_beliefs(world.state, {client: own.to_bytes() for client, own in beliefs.items()})
        caught += verdicts[name].flagged and bool(verdicts[name].evidence) and "its update" not in verdicts[name].reason
        wronged += len(rejected(verdicts) - {name})
    assert caught >= 4 and wronged <= 2  # of 5, and of 45


def test_only_the_broadcast_model_is_run_and_once(world):
    calls, model = [], copy.deepcopy(world.model)
    model.register_forward_hook(lambda *_: calls.append(1))
    guard = FLToMFilter.pretrained(model, world.proxy, labels=world.labels[:100])
    beliefs = beliefs_of(world, guard)
    calls.clear()
    guard.screen_beliefs(world.state, beliefs)
    assert len(calls) == 1 and guard.record.recorded.features.column("labels.fit.own").isfinite().all()


def test_the_log_the_controls_the_explanation_and_the_aggregate_are_the_usual_ones(world, uploads, capsys):
    guard = FLToMFilter.pretrained(world.model, world.proxy, log="audit.jsonl")
    guard.override("site-1", "reject")
    wild = {"site-0": attacker(world, 0, "random")}
    verdicts = guard.screen_beliefs(world.state, beliefs_of(world, guard, wild), 1, dict.fromkeys(uploads, 100))
    assert rejected(verdicts) >= {"site-0", "site-1"} and "site-1" not in blamed(verdicts)
    explanation = guard.explain("site-0")
    assert "was flagged" in explanation.summary and explanation.shares["figures"] == 0 and len(explanation.probes) == 9
    assert all(tensor.isfinite().all() for tensor in guard.aggregate(world.state, uploads, verdicts).values())
    guard.monitor = True
    assert rejected(guard.screen_beliefs(world.state, beliefs_of(world, guard, wild))) == {"site-1"}
    assert [(line["round"], line["size"]) for line in logged("audit.jsonl")] == [(1, 100)] * 10 + [(2, None)] * 10
    run("report", ["audit.jsonl"])
    assert "'site-0'" in capsys.readouterr().out


def test_a_belief_that_is_of_no_use_costs_its_client_alone(world, guard):
    beliefs = beliefs_of(world, guard)
    odd = {
        "site-0": None,
        "site-1": beliefs_of(world, guard, additive=True)["site-1"],
        "site-2": replace(beliefs["site-2"], values=torch.zeros(256, 10)),
        "twin": beliefs["site-3"].to_bytes(),
        "junk": b"junk",
        "stale": replace(beliefs["site-4"], seed=1),
        "narrow": replace(beliefs["site-4"], values=torch.ones(256, 3)),
        "infinite": replace(beliefs["site-4"], values=torch.full((256, 10), torch.inf)),
        "huge": replace(beliefs["site-4"], values=1e30 * beliefs["site-4"].values),
    }
    verdicts = guard.screen_beliefs(world.state, beliefs | odd)
    assert rejected(verdicts) == odd.keys() and blamed(verdicts) == {"junk", "stale", "narrow", "infinite", "huge"}
    assert "is additive" in verdicts["site-1"].reason and "duplicate" in verdicts["twin"].reason


def test_a_lone_client_cannot_wreck_the_model(world, guard):
    honest = {"site-0": beliefs_of(world, guard)["site-0"]}
    assert not rejected(guard.screen_beliefs(world.state, honest))
    wild = beliefs_of(world, guard, {"site-0": attacker(world, 0, "random")})["site-0"]
    with pytest.warns(RuntimeWarning, match="every client was rejected"):
        assert rejected(guard.screen_beliefs(world.state, {"site-0": wild}))


def test_a_filter_can_change_between_weights_and_beliefs_and_be_restored(world, uploads, guard):
    guard.screen(world.state, uploads)
    guard.screen_beliefs(world.state, beliefs_of(world, guard))
    restored = FLToMFilter.pretrained(world.model, world.proxy)
    restored.load_state_dict(guard.state_dict())
    assert restored.screen(world.state, uploads) == guard.screen(world.state, uploads)
    assert list(guard.explain("site-0").history) == [1, 2]


def test_with_the_weights_an_additive_claim_is_checked_and_a_true_one_changes_nothing(world, uploads, guard):
    claims = beliefs_of(world, guard, additive=True)
    assert guard.screen(world.state, uploads, beliefs=claims, round=1) == guard.screen(world.state, uploads, round=1)
    verdicts = guard.screen(world.state, uploads, beliefs=claims | {"site-0": claims["site-1"]}, round=1)
    assert verdicts["site-0"].flagged and "claim" in verdicts["site-0"].reason


def test_a_claim_may_differ_in_the_least_likely_classes_of_a_large_vocabulary():
    old, proxy = nn.Linear(5, 100), torch.randn(300, 5)
    models = {site: local_step(old, torch.randn(64, 5), torch.randint(100, (64,))) for site in range(5)}
    guard = FLToMFilter.pretrained(old, proxy)
    claim = extract_belief(models[0], old.state_dict(), proxy, guard.challenge())
    other = min(set(range(100)) - set(claim.classes))
    claim = replace(claim, values=claim.values.roll(-1, 1), classes=(*claim.classes[1:], other))
    uploads = {site: model.state_dict() for site, model in models.items()}
    assert guard.screen(old.state_dict(), uploads, beliefs={0: claim}, round=1) == guard.screen(
        old.state_dict(), uploads, round=1
    )


@pytest.mark.parametrize("reads", ["beliefs", "additive-beliefs"])
def test_the_simulator_and_the_library_agree(reads):
    played = simulate("ls", {"name": "fltom", "reads": reads, "sizes": False}, rounds=1)
    view, layout, proxy = played.round.view, played.module.layout, played.round.server.proxy
    guard, state, beliefs = FLToMFilter.pretrained(played.module.network, proxy), layout.views(view.broadcast), {}
    for client in range(7):
        model = played.module.replica.load(view.uploads.weights(client, view.broadcast))
        beliefs[client] = extract_belief(model, state, proxy, guard.challenge(), additive=reads != "beliefs")
    claims = torch.stack([belief.values for belief in beliefs.values()])
    assert (claims - view.uploads.claims).norm() < 0.03 * claims.norm()
    received = played.round.defense.stages[0].guard.record.recorded.beliefs  # with other hardware's rounding
    verdicts = guard.screen_beliefs(
        state, {client: replace(own, values=received[client]) for client, own in beliefs.items()}
    )
    expected = [verdict.score for verdict in played.round.result.verdicts]
    assert [verdict.score for verdict in verdicts.values()] == pytest.approx(expected, abs=2e-3)


def test_a_run_from_beliefs_is_explained(capsys):
    folder = federate("--attack", "rnp", "--defense.reads", "beliefs")
    caught = next(row for row in table(folder / "verdicts.csv") if row["truth"] != "benign")
    run("explain", [str(folder), "--client", caught["client"], "--round", caught["round"]])
    assert "was flagged" in capsys.readouterr().out
