import json
from pathlib import Path

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from fltom.cli.names import name_and_options
from fltom.cli.plan import plan_run
from fltom.reasoner.corpus import RecordedRun, run_files
from fltom.reasoner.inputs import reasoner_inputs
from fltom.reasoner.memory import Memory
from fltom.reasoner.network import Reasoner
from fltom.reasoner.store import SHIPPED, load_reasoner, reasoner_path
from fltom.reasoner.update_features import UPDATE_FEATURES
from fltom.reasoner.windows import Windows, cut

NEVER_TRAINED_ON = {"lie", "lie-search", "ms", "min-max", "badnets", "blended", "dba"}


def inputs(rounds=13, clients=9):
    beliefs = torch.randn(rounds, clients, 256, 4)
    return beliefs, beliefs.roll(1, 1), torch.rand(rounds, 256, 2), torch.randn(rounds, clients, UPDATE_FEATURES)


def probabilities(reasoner, verified, *others):
    window = cut(verified, *others, torch.zeros(verified.shape[:2]))
    return reasoner(window.inputs, window.recent).unflatten(0, verified.shape[:2])


def test_round_by_round_with_memory_equals_a_whole_window():
    reasoner, memory, given = Reasoner(), Memory(), inputs()
    for round, expected in enumerate(probabilities(reasoner, *given)):
        states = reasoner.encode(reasoner_inputs(*(it[round : round + 1] for it in given)))
        torch.testing.assert_close(reasoner.classify(*memory.recall(range(9), round, states)), expected)
        for client, state in enumerate(states):
            memory.remember(client, round, state[None], 0.0)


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
    windows = [cut(*inputs(*shape), torch.zeros(shape)) for shape in ((3, 1), (2, 12), (4, 5))]
    joined = Windows.join(windows, weight=1)
    apart = torch.cat([reasoner(window.inputs, window.recent) for window in windows])
    torch.testing.assert_close(reasoner(joined.inputs, joined.recent), apart)


@pytest.mark.parametrize(("name", "classes"), list(zip(SHIPPED, (5, 2), strict=True)))
def test_the_shipped_weights_keep_to_their_recipe(name, classes):
    reasoner, recipe = load_reasoner(name)
    assert reasoner.classes == classes and reasoner_path(name).stat().st_size < 2_000_000
    for runs in (recipe["training"], *recipe["validation"].values()):
        assert runs["datasets"] == ["digits", "fashion-mnist", "nwpu-voc"]
        assert not NEVER_TRAINED_ON & set(runs["attacks"])
    training = recipe["training"]
    assert training["entries"] >= 80_000 and len(training["networks"]) >= 3
    assert min(len(training[key]) for key in ("classes", "alphas", "optimizers")) >= 2
    assert training["defenses"] == ["fedavg", "fedknn", "nnm", "oracle"]


def test_no_planned_run_holds_an_excluded_attack():
    plans = [plan_run(number, seed=0, datasets=["digits"], rounds=14, attacks=[]) for number in range(500)]
    attacks = {name_and_options(scenario["attack"])[0] for plan in plans for scenario in plan["scenes"]}
    assert {"rnp", "noisy-belief", "ls", "+mi"} <= attacks and not attacks & NEVER_TRAINED_ON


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
