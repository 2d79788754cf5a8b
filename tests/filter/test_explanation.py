import copy
from dataclasses import replace

import pytest
import torch
from helpers import local_step
from torch import nn

from fltom import FLToMFilter, Verdict, extract_belief
from fltom.filter.counterfactual import Counterfactual
from fltom.filter.explanation import explain
from fltom.filter.record import RoundRecord


@pytest.fixture
def poisoned(world, uploads):
    inputs, targets = world.shards[0]
    return uploads | {"site-0": local_step(world.model, inputs, (targets + 1) % 10).state_dict()}


def test_it_shows_what_the_two_models_really_said(world, poisoned, guard):
    scores = [guard.screen(world.state, poisoned)["site-0"].score for _ in range(3)]
    found = guard.explain("site-0")
    assert found.summary.startswith("In round 3, client 'site-0' was flagged") and "data" in found.summary
    assert found.history == {1: scores[0], 2: scores[1]} and sum(found.shares.values()) == pytest.approx(1)
    assert len(found.neighbors) == 6 and found.neighbors.keys() < poisoned.keys() - {"site-0"}
    seen = guard.record.recorded.proxy_rows
    for state, side in ((poisoned["site-0"], "client"), (world.state, "broadcast")):
        model = copy.deepcopy(world.model)
        model.load_state_dict(state)
        probabilities = dict(zip(seen.tolist(), model(world.proxy[seen]).softmax(1).detach(), strict=True))
        expected = [
            (int(probabilities[probe.input].argmax()), pytest.approx(probabilities[probe.input].max().item(), 0.02))
            for probe in found.probes
        ]
        assert len(expected) == 9 and [getattr(probe, side) for probe in found.probes] == expected


@pytest.mark.parametrize("labelled", [False, True])
def test_a_counterfactual_gives_the_odds_of_the_verdict(world, uploads, labelled):
    guard = FLToMFilter.pretrained(world.model, world.proxy, labels=world.labels[:100] if labelled else None)
    verdicts = [guard.screen(world.state, uploads) for _ in range(3)][-1]
    for client, verdict in verdicts.items():
        counterfactual = Counterfactual(guard.reasoner, guard.record, repr(client))
        for odds in (counterfactual.odds(), counterfactual.odds(torch.zeros(1, 256).bool())):  # measured again
            assert odds.sigmoid().item() == pytest.approx(verdict.score, rel=1e-3)


def test_the_top_probes_move_the_odds_more_than_random_ones_over_ten_models(world):
    by_top = by_random = 0
    for attacker, (inputs, targets) in enumerate(world.shards):
        fresh = nn.Sequential(nn.Linear(64, 32), nn.BatchNorm1d(32), nn.ReLU(), nn.Linear(32, 10))
        model = local_step(fresh, world.proxy[-300:], world.labels[-300:], steps=10)
        uploads = {site: local_step(model, *shard).state_dict() for site, shard in enumerate(world.shards)}
        uploads[attacker] = local_step(model, inputs, (targets + 1) % 10).state_dict()
        guard = FLToMFilter.pretrained(model, world.proxy)
        guard.screen(model.state_dict(), uploads)
        counterfactual = Counterfactual(guard.reasoner, guard.record, repr(attacker))
        top, _ = counterfactual.top_probes(flagged=True)
        added = counterfactual.added_by([top, *(torch.randperm(256)[:9] for _ in range(6))])
        by_top, by_random = by_top + added[0], by_random + added[1:].abs().mean()
    assert by_top > 3 * by_random


def test_a_forged_claim_gets_the_blame(world, uploads, guard):
    claim = extract_belief(world.models["site-0"], world.state, world.proxy, guard.challenge())
    guard.screen(world.state, uploads, beliefs={"site-0": replace(claim, values=torch.randn(256, 10))})
    assert (
        guard.explain("site-0").shares["claim"] > 0.5 and "poisoning: its claim is" in guard.explain("site-0").summary
    )
    assert guard.explain("site-1").shares["claim"] == 0 and "looked benign" in guard.explain("site-1").summary


def test_a_verdict_that_the_reasoner_did_not_give_is_not_put_down_to_it(world, uploads, guard):
    verdict = guard.screen(world.state, uploads)["site-0"]
    guard.record.verdicts["'site-0'"] = Verdict.rejection("of a rule")
    assert guard.explain("site-0").summary.endswith(
        f"rule; the reasoner alone would have scored it {verdict.score:.2f}."
    )
    guard.load_state_dict(guard.state_dict())
    with pytest.raises(ValueError, match="screen a round first"):
        guard.explain("site-0")


def test_a_rules_rejection_is_explained_by_its_reason(world, uploads, guard):
    with pytest.raises(ValueError, match="screen a round first"):
        guard.explain("site-0")
    guard.screen(world.state, uploads | {"site-1": {}, "twin": copy.deepcopy(uploads["site-2"])})
    assert "lacks" in guard.explain("site-1").summary and not guard.explain("site-1").probes
    assert "duplicate" in guard.explain("twin").summary
    with pytest.raises(ValueError, match="did not screen client 'nobody'"):
        guard.explain("nobody")


def test_a_stored_record_gives_the_same_explanation(world, poisoned, guard, tmp_path):
    for _ in range(2):
        guard.screen(world.state, poisoned)
    guard.record.save(tmp_path / "record", "this one")
    live, stored = (
        guard.explain("site-0"),
        explain(guard.reasoner, RoundRecord.load(tmp_path / "record", "this one"), "'site-0'"),
    )
    assert (stored.summary, stored.verdict, stored.history) == (live.summary, live.verdict, live.history)
    assert len({probe.input for probe in stored.probes} & {probe.input for probe in live.probes}) >= 8
    with pytest.raises(ValueError, match="another reasoner"):
        RoundRecord.load(tmp_path / "record", "that one")


def test_a_cycled_proxy_shows_each_input_once(world, uploads):
    guard = FLToMFilter.pretrained(world.model, world.proxy[:5])
    guard.screen(world.state, uploads)
    assert sorted(probe.input for probe in guard.explain("site-0").probes) == [0, 1, 2, 3, 4]
