import json
from pathlib import Path

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from fltom.attacks import ATTACKS, Backdoor
from fltom.cli.names import name_and_options
from fltom.cli.plan import plan_run
from fltom.reasoner.corpus import RecordedRun, Scenario, run_files
from fltom.reasoner.features import FEATURES, GROUPS, place
from fltom.reasoner.inputs import reasoner_inputs, without
from fltom.reasoner.memory import Memory, with_pasts
from fltom.reasoner.network import Reasoner
from fltom.reasoner.store import SHIPPED, load_reasoner, reasoner_path
from fltom.reasoner.windows import Windows, window_of

NEVER_TRAINED_ON = {"lie", "lie-search", "ms", "min-max", "badnets", "blended", "dba", "hidden-backdoor"}
NEVER_TRAINED_ON |= {name for name, it in ATTACKS.items() if issubclass(it, Backdoor)}


def inputs(rounds=13, clients=9):
    beliefs = torch.randn(rounds, clients, 256, 4)
    return beliefs, beliefs.roll(1, 1), torch.rand(rounds, 256, 2), torch.randn(rounds, clients, FEATURES)


def cut(verified, claims, global_beliefs, features, present=None):
    """A window of those clients who are `present` in each round, by default all."""
    present = torch.ones(verified.shape[:2], dtype=torch.bool) if present is None else present
    ones = torch.ones(int(present.sum()))
    scenario = Scenario("none", ones, ones, 0 * ones, features[present], *present.nonzero(as_tuple=True), ones)
    return window_of(scenario, verified[present], claims[present], global_beliefs)


def probabilities(reasoner, verified, *others):
    window = cut(verified, *others)
    return reasoner(window.inputs, window.recent).softmax(1).unflatten(0, verified.shape[:2])


def test_round_by_round_with_memory_equals_a_whole_window_as_clients_come_and_go():
    reasoner, memory, (verified, claims, certainty, features) = Reasoner(), Memory(), inputs(16)
    present, found = torch.rand(16, 9) < 0.85, []
    for round, own in enumerate(present):
        given = reasoner_inputs(
            verified[None, round, own], claims[None, round, own], certainty[None, round], features[None, round, own]
        )
        states, clients = reasoner.encode(given), own.nonzero()[:, 0].tolist()
        found.append(reasoner.classify(*with_pasts(states, [memory.past(it, round) for it in clients]), given.rounds))
        for client, state in zip(clients, states, strict=True):
            memory.remember(client, round, state[None], 0.0)
    window = cut(verified, claims, certainty, features, present)
    torch.testing.assert_close(torch.cat(found), reasoner(window.inputs, window.recent), atol=1e-4, rtol=0)


def test_a_part_of_a_window_is_the_window_of_those_rounds():
    given, present = inputs(), torch.rand(13, 9) < 0.8
    torch.testing.assert_close(cut(*given, present).between(3, 8), cut(*(it[3:8] for it in (*given, present))))


@pytest.mark.parametrize("group", [*GROUPS, "beliefs"])
def test_a_group_that_is_taken_away_leaves_no_trace(group):
    reasoner, (verified, _, certainty, features), others = Reasoner(), inputs(1), inputs(1)
    changed = (
        (others[0], others[0], others[2], features)
        if group == "beliefs"
        else (verified, verified, certainty, features.clone())
    )
    if group in GROUPS:
        changed[3][..., place(group)] = others[3][..., place(group)]
    pair = [reasoner_inputs(*it) for it in ((verified, verified, certainty, features), changed)]
    assert not torch.allclose(*(reasoner.encode(it) for it in pair))
    torch.testing.assert_close(*(reasoner.encode(without(it, [group])) for it in pair))


def test_a_round_is_read_for_ten_rounds_and_never_before():
    reasoner, given = Reasoner(), inputs()
    before = probabilities(reasoner, *given)
    given[0][1] = torch.randn(9, 256, 4)
    changed = (probabilities(reasoner, *given) != before).flatten(1).any(1)
    assert changed.nonzero().flatten().tolist() == list(range(1, 11))


def test_the_order_of_clients_and_of_probes_does_not_matter():
    reasoner, (verified, claims, global_belief, features) = Reasoner(), inputs(2)
    clients, probes = torch.randperm(9), torch.randperm(256)
    shuffled = [it[:, clients][:, :, probes] for it in (verified, claims)]
    found = probabilities(reasoner, *shuffled, global_belief[:, probes], features[:, clients])
    expected = probabilities(reasoner, verified, claims, global_belief, features)[:, clients]
    torch.testing.assert_close(found, expected, atol=2e-4, rtol=0)  # a copied claim's residual is a root of rounding


def test_joined_windows_do_not_see_each_other():
    reasoner = Reasoner()
    windows = [cut(*inputs(*shape)) for shape in ((3, 1), (2, 12), (4, 5))]
    joined = Windows.join(windows, weight=1)
    apart = torch.cat([reasoner(window.inputs, window.recent) for window in windows])
    torch.testing.assert_close(reasoner(joined.inputs, joined.recent), apart)


@pytest.mark.parametrize(("name", "classes"), list(zip(SHIPPED, (5, 2), strict=True)))
def test_the_shipped_weights_keep_to_their_recipe(name, classes):
    reasoner, recipe = load_reasoner(name)
    assert reasoner.classes == classes and reasoner_path(name).stat().st_size < 2_000_000
    passes = recipe, recipe.get("averaged_with", recipe)
    for runs in (runs for it in passes for runs in (it["training"], *it["validation"].values())):
        assert runs["datasets"] == ["digits", "fashion-mnist", "generated", "nwpu-voc"]
        assert not NEVER_TRAINED_ON & set(runs["attacks"])
    training = recipe["training"]
    assert training["entries"] >= 80_000 and len(training["networks"]) >= 3
    assert min(len(training[key]) for key in ("classes", "alphas", "optimizers")) >= 2
    assert training["defenses"] == ["fltom", "oracle"] and len(training["tasks"]) == 6
    assert 0.5 <= training["clean_runs"] / training["runs"] < 0.65  # four of the further series have no real attack
    assert "/" not in json.dumps(recipe)


def test_no_planned_run_holds_an_excluded_attack():
    plans = [plan_run(number, seed=0, datasets=["digits"], rounds=14, attacks=[]) for number in range(500)]
    attacks = {name_and_options(scenario["attack"])[0] for plan in plans for scenario in plan["scenes"]}
    assert {"rnp", "noisy-belief", "ls", "+mi"} <= attacks and not attacks & NEVER_TRAINED_ON
    assert "spread" not in json.dumps([plan["scenes"] for plan in plans])
    assert 0.45 < sum(plan["scenes"][0]["attack"] == "none" for plan in plans) / len(plans) < 0.6


@pytest.mark.parametrize(
    ("key", "message"), [("belief_version", "belief version 99"), ("format_version", "version 99")]
)
def test_other_versions_and_cut_files_are_refused(corpus, key, message):
    for source, load in ((reasoner_path(None), load_reasoner), (run_files(corpus)[0], RecordedRun.load)):
        with safe_open(source, "pt") as file:
            about = json.loads(file.metadata()["fltom"])
        save_file(load_file(source), "other", {"fltom": json.dumps(about | {key: 99})})
        with pytest.raises(ValueError, match=message):
            load(Path("other"))
        Path("cut").write_bytes(source.read_bytes()[:-9])
        with pytest.raises(ValueError, match="cut off"):
            load(Path("cut"))
