import json
from pathlib import Path

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from fltom.attacks import ATTACKS, Backdoor
from fltom.core.columns import Cohorts, Columns
from fltom.pretraining.corpus import RecordedRun, run_files
from fltom.pretraining.examples import inputs_of
from fltom.pretraining.prior.recipes import draw_recipe
from fltom.pretraining.prior.settings import MIXTURE
from fltom.reasoner.features import FEATURES
from fltom.reasoner.inputs import FeatureInputs
from fltom.reasoner.memory import Memory, with_pasts
from fltom.reasoner.network import Reasoner
from fltom.reasoner.store import SHIPPED, load_reasoner, reasoner_path, save_reasoner
from fltom.reasoner.windows import Windows, histories

NEVER_TRAINED_ON = {"lie", "lie-search", "ms", "min-max", "badnets", "blended", "dba", "hidden-backdoor"}
NEVER_TRAINED_ON |= {name for name, attack in ATTACKS.items() if issubclass(attack, Backdoor)}
NAMES = ("outputs.size.prior", "outputs.size.particular", "updates.length", "sizes.claimed.steps")


@pytest.fixture
def reasoner():
    return Reasoner(FeatureInputs(NAMES))


def inputs(rounds=13, clients=9):
    return torch.randn(rounds, clients, 256, 4), torch.randn(rounds, clients, len(NAMES))


def one_round(beliefs, features, names=NAMES):
    return Cohorts(beliefs[None], beliefs[None], torch.zeros(1, 256, 4), Columns(names, features[None]), 2)


def cut(reasoner, beliefs, features, present=None):
    """A window of those clients who are `present` in each round, by default all."""
    present = torch.ones(beliefs.shape[:2], dtype=torch.bool) if present is None else present
    rounds = [one_round(beliefs[round, own], features[round, own]) for round, own in enumerate(present)]
    ones = torch.ones(int(present.sum()))
    return Windows(reasoner.prepare(rounds), histories(present.nonzero()[:, 1]), 0 * ones, ones)


def probabilities(reasoner, beliefs, features):
    window = cut(reasoner, beliefs, features)
    return reasoner(window.inputs, window.recent).softmax(1).unflatten(0, beliefs.shape[:2])


def test_round_by_round_with_memory_equals_a_whole_window_as_clients_come_and_go(reasoner):
    memory, (beliefs, features) = Memory(), inputs(16)
    present, found = torch.rand(16, 9) < 0.85, []
    for round, own in enumerate(present):
        given = reasoner.prepare([one_round(beliefs[round, own], features[round, own])])
        states, clients = reasoner.encode(given), own.nonzero()[:, 0].tolist()
        found.append(
            reasoner.classify(*with_pasts(states, [memory.past(client, round) for client in clients]), given.rounds)
        )
        for client, state in zip(clients, states, strict=True):
            memory.remember(client, round, state[None], 0.0, 1.0)
    window = cut(reasoner, beliefs, features, present)
    torch.testing.assert_close(torch.cat(found), reasoner(window.inputs, window.recent), atol=1e-4, rtol=0)


def test_a_part_of_a_window_is_the_window_of_those_rounds(reasoner):
    given = *inputs(), torch.rand(13, 9) < 0.8
    torch.testing.assert_close(cut(reasoner, *given).between(3, 8), cut(reasoner, *(part[3:8] for part in given)))


def test_features_are_picked_by_name_and_a_hidden_group_is_an_unknown_one(reasoner):
    (beliefs,), (features,) = inputs(1)
    whole = reasoner.prepare([one_round(beliefs, features)]).clients
    assert torch.equal(reasoner.prepare([one_round(beliefs, features.flip(1), NAMES[::-1])]).clients, whole)
    unknown = reasoner.prepare([one_round(beliefs, features[:, 2:], NAMES[2:])]).clients
    assert torch.equal(unknown, whole * ~inputs_of(reasoner, ["outputs"])) and not torch.equal(unknown, whole)


def test_a_reasoner_that_reads_no_feature_of_beliefs_has_no_neighbours_by_them():
    (beliefs,), (features,) = inputs(1)
    prepared = Reasoner(FeatureInputs(NAMES[2:])).prepare([one_round(beliefs, features)])
    assert torch.equal(*prepared.edges) and not prepared.relations.any()


def test_a_round_is_read_for_ten_rounds_and_never_before(reasoner):
    given = inputs()
    before = probabilities(reasoner, *given)
    given[1][1] = torch.randn(9, len(NAMES))
    changed = (probabilities(reasoner, *given) != before).flatten(1).any(1)
    assert changed.nonzero().flatten().tolist() == list(range(1, 11))


def test_the_order_of_clients_and_of_probes_does_not_matter(reasoner):
    beliefs, features = inputs(2)
    clients, probes = torch.randperm(9), torch.randperm(256)
    found = probabilities(reasoner, beliefs[:, clients][:, :, probes], features[:, clients])
    torch.testing.assert_close(found, probabilities(reasoner, beliefs, features)[:, clients])


def test_joined_windows_do_not_see_each_other(reasoner):
    windows = [cut(reasoner, *inputs(*shape)) for shape in ((3, 1), (2, 12), (4, 5))]
    joined = Windows.join(windows, weight=1)
    apart = torch.cat([reasoner(window.inputs, window.recent) for window in windows])
    torch.testing.assert_close(reasoner(joined.inputs, joined.recent), apart)


def test_a_reasoner_whose_feature_is_not_defined_is_refused(reasoner, monkeypatch):
    save_reasoner(reasoner, Path("own"), {})
    monkeypatch.delitem(FEATURES, "outputs.size")
    with pytest.raises(ValueError, match=r"reads the feature outputs\.size"):
        load_reasoner("own")


@pytest.mark.parametrize(("name", "classes"), list(zip(SHIPPED, (5, 2), strict=True)))
def test_the_shipped_weights_keep_to_their_recipe(name, classes):
    reasoner, recipe = load_reasoner(name)
    assert reasoner.classes == classes and reasoner_path(name).stat().st_size < 2_000_000
    passes = recipe, recipe.get("averaged_with", recipe)
    for runs in (runs for own in passes for runs in (own["training"], *own["validation"].values())):
        assert runs["datasets"] == ["digits", "fashion-mnist", "generated", "nwpu-voc"]
        assert not NEVER_TRAINED_ON & set(runs["attacks"])
    training = recipe["training"]
    assert training["entries"] >= 80_000 and len(training["networks"]) >= 3
    assert min(len(training[key]) for key in ("classes", "alphas", "optimizers")) >= 2
    assert training["defenses"] == ["fltom", "oracle"] and len(training["tasks"]) == 6
    assert 0.45 < training["clean_runs"] / training["runs"] < 0.65
    assert "/" not in json.dumps(recipe)


def test_no_planned_run_holds_an_excluded_attack():
    recipes = [draw_recipe(number, seed=0, datasets=["digits"], most_rounds=14) for number in range(0, 5000, 3)]
    attacks = {scenario["attack"]["name"] for recipe in recipes for scenario in recipe.scenarios}
    assert {"rnp", "noisy-belief", "ls", "+mi"} <= attacks and not attacks & NEVER_TRAINED_ON
    assert "spread" not in json.dumps([recipe.scenarios for recipe in recipes])
    assert 0.45 < sum(recipe.scenarios[0]["attack"]["name"] == "none" for recipe in recipes) / len(recipes) < 0.65
    assert {recipe.setting for recipe in recipes} == MIXTURE.keys()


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
