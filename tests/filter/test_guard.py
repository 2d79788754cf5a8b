import copy
from dataclasses import replace

import pytest
import torch
from helpers import local_step, rejected, same_state
from torch import nn

from fltom import FLToMFilter, Intention, Verdict, extract_belief

YES, NO = Verdict(True, Intention.BENIGN, 0.0), Verdict.rejection("no")


def claims_of(world, guard):
    return {c: extract_belief(model, world.state, world.proxy, guard.challenge()) for c, model in world.models.items()}


def randomise(world, state):
    state.update({name: torch.randn_like(parameter) for name, parameter in world.model.named_parameters()})


@pytest.mark.parametrize(
    ("reasoner", "expected"),
    [("zero-shot", ["data", "byzantine", "belief", "blend"]), ("zero-shot-binary", ["malicious"] * 4)],
)
@pytest.mark.parametrize("kind", range(4))
def test_each_intention_is_named(world, uploads, reasoner, expected, kind):
    guard = FLToMFilter.pretrained(world.model, world.proxy, reasoner=reasoner)
    honest_claims, named, wronged = claims_of(world, guard), [], 0
    for site, (inputs, targets) in zip(uploads, world.shards[:5], strict=False):
        sent, claims = copy.deepcopy(uploads), dict(honest_claims)
        if kind == 0:
            sent[site] = local_step(world.model, inputs, (targets + 1) % 10).state_dict()
        if kind in (1, 3):
            randomise(world, sent[site])
        own = claims.pop(site)
        if kind in (2, 3):
            claims[site] = replace(own, values=torch.randn(256, 10))
        verdicts = guard.screen(world.state, sent, beliefs=claims, round=1)
        wronged += len(rejected(verdicts) - {site})
        named.append(verdicts[site].intention)
    assert named.count(expected[kind]) >= 3 and named.count("benign") <= 1
    assert wronged <= 2  # of 45


def test_nothing_of_the_callers_is_changed(world, uploads):
    before = copy.deepcopy((world.state, uploads, world.proxy, torch.get_rng_state()))
    guard = FLToMFilter.pretrained(world.model, world.proxy)
    verdicts = guard.screen(world.state, uploads)
    results = [
        guard.aggregate(world.state, uploads, verdicts),
        *guard.sanitize(world.state, uploads, verdicts).values(),
    ]
    for tensor in (tensor for state in results for tensor in state.values()):
        tensor.zero_()
    torch.testing.assert_close((world.state, uploads, world.proxy, torch.get_rng_state()), before, atol=0, rtol=0)
    assert world.model.training


@pytest.mark.parametrize("value", [float("nan"), float("inf"), 1e30])
@pytest.mark.parametrize("key", ["0.weight", "1.running_mean"])
def test_one_wild_upload_is_rejected_and_leaves_no_trace(world, uploads, guard, value, key):
    uploads["site-3"][key].fill_(value)
    verdicts = guard.screen(world.state, uploads)
    assert rejected(verdicts) == {"site-3"} and all(0 <= verdict.score <= 1 for verdict in verdicts.values())
    assert all(tensor.abs().max() < 100 for tensor in guard.aggregate(world.state, uploads, verdicts).values())


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (lambda state: state.pop("0.bias"), "lacks the key '0.bias'"),
        (lambda state: state.update(more=torch.ones(1)), "extra key 'more'"),
        (lambda state: state.update({"0.bias": torch.ones(5)}), "shape (5,)"),
        (lambda state: state.update({"0.bias": "text"}), "no dense real tensor"),
        (lambda state: state["1.running_var"].neg_(), "negative variance"),
        (lambda state: state["1.running_var"].mul_(1000), "buffers"),
    ],
)
def test_a_malformed_upload_rejects_that_client_alone(world, uploads, guard, damage, reason):
    damage(uploads["site-2"])
    verdicts = guard.screen(world.state, uploads)
    assert rejected(verdicts) == {"site-2"} and reason in verdicts["site-2"].reason
    assert guard.aggregate(world.state, uploads, verdicts)["1.running_var"].max() < 10


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"version": 0}, "belief version 0"),
        ({"seed": 5}, "another round"),
        ({"values": torch.zeros(3)}, "shape"),
        ({"values": torch.zeros(256, 4)}, "shape (256, 4)"),
        ({"classes": tuple(range(1, 11))}, "other classes"),
        ({"values": torch.full((256, 10), torch.nan)}, "not finite"),
    ],
)
def test_a_malformed_claim_rejects_that_client_alone(world, uploads, guard, change, reason):
    claims = claims_of(world, guard)
    claims["site-2"] = replace(claims["site-2"], **change)
    verdicts = guard.screen(world.state, uploads, beliefs=claims)
    assert rejected(verdicts) == {"site-2"} and reason in verdicts["site-2"].reason


def test_a_huge_claim_spoils_nobodys_score(world, uploads, guard):
    claims = claims_of(world, guard)
    claims["site-2"] = replace(claims["site-2"], values=torch.full((256, 10), 1e38))
    verdicts = guard.screen(world.state, uploads, beliefs=claims)
    assert rejected(verdicts) <= {"site-2"} and all(0 < verdict.score <= 1 for verdict in verdicts.values())
    assert max(verdicts, key=lambda site: verdicts[site].score) == "site-2"


def test_one_of_a_set_of_duplicates_is_kept_if_it_is_honest_alone(world, uploads, guard):
    randomise(world, uploads["site-9"])
    copies = {"a": uploads["site-1"], "b": uploads["site-1"], "c": uploads["site-9"]}
    dropped = rejected(guard.screen(world.state, uploads | copies))
    assert len(dropped & {"a", "b", "site-1"}) == 2 and dropped - {"a", "b", "site-1"} == {"c", "site-9"}


def test_a_victim_with_a_clean_record_is_kept_before_a_new_copy(world, uploads, guard):
    guard.screen(world.state, uploads)
    assert rejected(guard.screen(world.state, uploads | {"a": uploads["site-1"]})) == {"a"}


def test_verdicts_and_history_follow_the_id_and_not_the_order(world, uploads, guard):
    other = FLToMFilter.pretrained(world.model, world.proxy)
    uploads[("any", "hashable")] = uploads.pop("site-0")
    for turn in range(3):
        shuffled = dict(list(uploads.items())[turn + 1 :] + list(uploads.items())[: turn + 1])
        verdicts = guard.screen(world.state, uploads)
        assert other.screen(world.state, shuffled) == verdicts
        same_state(guard.aggregate(world.state, uploads, verdicts), other.aggregate(world.state, shuffled, verdicts))


def test_screening_a_round_again_replaces_it(world, uploads, guard):
    bad, other = copy.deepcopy(uploads), FLToMFilter.pretrained(world.model, world.proxy)
    randomise(world, bad["site-0"])
    other.screen(world.state, bad, round=1)
    remembering = copy.deepcopy(other)
    assert other.screen(world.state, uploads, round=1) == guard.screen(world.state, uploads, round=1)
    second = guard.screen(world.state, uploads)
    assert other.screen(world.state, uploads) == second
    assert remembering.screen(world.state, uploads)["site-0"].score != second["site-0"].score


@pytest.mark.parametrize("count", [0, 1, 2, 3])
def test_the_smallest_cohorts_get_verdicts(world, uploads, guard, count):
    few = dict(list(uploads.items())[:count])
    verdicts = guard.screen(world.state, few)
    assert list(verdicts) == list(few) and not rejected(verdicts)
    assert all(tensor.isfinite().all() for tensor in guard.aggregate(world.state, few, verdicts).values())


def test_clients_who_return_the_broadcast_weights_get_a_score(world, guard):
    verdicts = guard.screen(world.state, {client: copy.deepcopy(world.state) for client in range(3)})
    assert len(verdicts) == 3 and all(0 <= verdict.score <= 1 for verdict in verdicts.values())


def test_with_everyone_rejected_the_model_stays(world, uploads, guard):
    verdicts = dict.fromkeys(uploads, NO)
    same_state(guard.aggregate(world.state, uploads, verdicts), world.state)
    assert guard.sanitize(world.state, uploads, verdicts) == {}


def test_aggregate_clips_weighs_and_averages_the_admitted_buffers_within_reach_of_their_median():
    model = nn.BatchNorm1d(1)
    guard, state = FLToMFilter.pretrained(model, torch.randn(9, 1)), model.state_dict()

    def upload(bias, running_mean):
        return state | {"bias": torch.tensor([bias]), "running_mean": torch.tensor([running_mean])}

    uploads = {"a": upload(1.0, 0.0), "b": upload(2.0, 2.0), "c": upload(90.0, 50.0)}
    two = guard.aggregate(state, uploads, {"a": YES, "b": YES, "c": NO}, weights={"a": 3, "b": 1})
    assert (two["bias"].item(), two["running_mean"].item()) == (1.25, 0.5)
    everyone = dict.fromkeys(uploads, YES)
    assert guard.aggregate(state, uploads, everyone)["bias"].item() == pytest.approx((1 + 2 + 4) / 3)
    clean = guard.sanitize(state, uploads, everyone)
    assert [upload["bias"].item() for upload in clean.values()] == pytest.approx([1, 2, 4])
    assert clean["c"]["running_mean"].item() == pytest.approx((0 + 2 + 22) / 3)  # 50 is held to 2 + 10 x 2


@pytest.mark.parametrize("weight", [0, -1, float("nan"), float("inf")])
def test_bad_weights_are_refused(world, uploads, guard, weight):
    weights = dict.fromkeys(uploads, 0) | {"site-4": weight}
    with pytest.raises(ValueError, match="weight"):
        guard.aggregate(world.state, uploads, dict.fromkeys(uploads, YES), weights=weights)


def test_bfloat16_is_kept(world, uploads, guard):
    def halve(state):
        return {name: tensor.bfloat16() if tensor.is_floating_point() else tensor for name, tensor in state.items()}

    state, uploads = halve(world.state), {client: halve(upload) for client, upload in uploads.items()}
    result = guard.aggregate(state, uploads, guard.screen(state, uploads))
    assert [tensor.dtype for tensor in result.values()] == [tensor.dtype for tensor in state.values()]


def test_one_live_model_for_every_client_is_named(world, guard):
    with pytest.raises(ValueError, match="share their tensors"):
        guard.screen(world.state, {client: world.model.state_dict() for client in range(3)})
