"""The files that each release wrote, opened and used."""

import json
import shutil
from pathlib import Path

import pytest
import torch
import yaml
from helpers import exported, logged, rejected, same_state, summary, table
from make_fixtures import network, new_filter, sites
from releases import RELEASES, folder_of
from safetensors.torch import load_file

from fltom import Belief, FLToMFilter, extract_belief
from fltom.belief.probes import ClassificationProbe, Probe
from fltom.belief.responses import RoundProbes
from fltom.cli import run
from fltom.cli.evaluate import evaluate
from fltom.cli.federate import KINDS
from fltom.cli.names import options_of
from fltom.cli.parser import read_config
from fltom.core.replica import Replica
from fltom.core.seeds import stream
from fltom.migrations.channel_inputs import channels_of
from fltom.pretraining.corpus import load_corpus
from fltom.reasoner.store import load_reasoner, successors


@pytest.fixture(autouse=True, params=RELEASES)
def release(request, tmp_path):
    """The working folder holds a copy of the release's files."""
    shutil.copytree(folder_of(request.param), tmp_path, dirs_exist_ok=True)
    return request.param


def only(*releases):
    return pytest.mark.parametrize("release", releases, indirect=True)


@pytest.fixture
def model():
    model = network()
    model.load_state_dict(load_file("global.safetensors"))
    return model


def uploads_for(model):
    return {site: local.state_dict() for site, local in sites(model).items()}


@pytest.mark.parametrize("form", ["file", "state dict"])
def test_a_filters_state_goes_on_with_its_settings_and_histories(model, form):
    guard, then = new_filter(model), json.loads(Path("filter.json").read_text())
    guard.load("filter.safetensors") if form == "file" else guard.load_state_dict(torch.load("filter.pt"))
    assert guard.threshold == 0.6 and guard.challenge() == then["challenge"]
    verdicts = guard.screen(model.state_dict(), uploads_for(model))
    assert [site for site, verdict in verdicts.items() if not verdict.admitted] == ["site-0"]
    for site in ("site-0", "site-5"):
        assert guard.explain(site).history == {round: scores[site] for round, scores in enumerate(then["scores"], 1)}


@only("7186f06")
def test_a_server_goes_on_from_its_state_file_and_log(model):
    model.load_state_dict(load_file("operated/global.safetensors"))
    before = Path("operated/audit.jsonl").read_bytes()
    guard = new_filter(model, log="operated/audit.jsonl", state_file="operated/state.safetensors")
    assert (guard.threshold, guard.max_dropped) == (0.6, 0.3)
    assert guard.overrides == {"site-1": "reject", "site-2": "admit"}
    assert guard.next_round(model.state_dict()) == 5
    assert guard.challenge() == new_filter(model, seed=7).challenge(5)
    assert rejected(guard.screen(model.state_dict(), uploads_for(model))) == {"site-0", "site-1"}
    assert list(guard.explain("site-0").history) == [1, 2, 3, 4]
    assert list(guard.explain("site-3").history) == [3, 4]  # it was forgotten before round 3
    assert Path("operated/audit.jsonl").read_bytes().startswith(before)
    assert [line["round"] for line in logged("operated/audit.jsonl")] == sorted(8 * [1, 2, 3, 4, 5])


@only("7186f06")
def test_an_audit_log_is_reported_and_explained(capsys):
    run("report", ["operated/audit.jsonl"])
    assert "'site-0', with 12.1% of the data: 4 (100%) of 4 rounds" in capsys.readouterr().out
    run("explain", ["operated/audit.jsonl", "--client", "site-0", "--round", "3"])
    assert "on class `7` it moves predictions to `8` by 0.11" in capsys.readouterr().out


def test_a_claim_opens_and_its_client_is_screened_from_its_weights_with_one_warning(model):
    guard, claim = new_filter(model, seed=7), Path("claim.bin").read_bytes()
    opened = Belief.from_bytes(claim)
    assert (opened.seed, opened.version, opened.values.shape) == (guard.challenge(4), 1, (256, 4))
    state, uploads = model.state_dict(), uploads_for(model)
    with pytest.warns(RuntimeWarning, match="Upgrade the clients") as warned:
        verdicts = [
            guard.screen(state, uploads, beliefs={"site-1": claim, "site-2": opened}, round=4) for _ in range(2)
        ]
    assert len(warned) == 1 and verdicts[1] == guard.screen(state, uploads, round=4)
    beliefs = {
        site: extract_belief(own, state, guard._features._proxy, guard.challenge(4))
        for site, own in sites(model).items()
    }
    verdict = guard.screen_beliefs(state, beliefs | {"site-1": claim}, round=4)["site-1"]
    assert not verdict.admitted and not verdict.flagged and "version 1" in verdict.reason


def test_the_channels_of_a_stored_claim_are_functions_of_todays_belief(model, monkeypatch):
    stored, replica = Belief.from_bytes(Path("claim.bin").read_bytes()), Replica(model)
    proxy = new_filter(model)._features._proxy
    order = torch.randperm(len(proxy), generator=stream(stored.seed, "probes"))  # it had no steady probes
    monkeypatch.setattr(ClassificationProbe, "draw", lambda self, model, _: Probe.draw(self, model, order))
    probes = RoundProbes(ClassificationProbe, replica, proxy, replica.read(), stored.seed)
    table = probes.beliefs([0], lambda _: replica.layout.flatten(uploads_for(model)["site-1"]))
    channels = channels_of(table[None], probes.global_belief[None])[0, 0]
    assert (channels - stored.values).norm() < 0.02 * stored.values.norm()


@pytest.mark.parametrize("name", ["run", "table"])
def test_a_checkpoint_is_resumed_with_its_earlier_rounds(name):
    run("federate", ["--ckpt_path", f"{name}/version_0/last.ckpt", "--trainer.max_epochs", "4"])
    old, new = (table(Path(name, version, "verdicts.csv")) for version in ("version_0", "version_1"))
    assert new[: len(old)] == old and new[-1]["round"] == "4"
    assert summary(Path(name, "version_1"))["accuracy"] >= summary(Path(name, "version_0"))["accuracy"]


@pytest.mark.parametrize(
    ("flag", "stored"),
    [
        ("--server.optimizer=fedadam", "server.optimizer = fedavg"),
        ("--defense.sizes=false", "defense.stages.0.sizes = True"),
        ("--data.sybils=1", "data.sybils = 0"),
        ("--quirks=[{bits: 8}]", "quirks.count = 0"),
    ],
)
@only("7aee0fa")
def test_a_checkpoint_refuses_a_setting_that_came_after_it(flag, stored, capsys):
    with pytest.raises(SystemExit):
        run("federate", ["--ckpt_path", "run/version_0/last.ckpt", flag])
    assert stored in capsys.readouterr().err


@only("7aee0fa")
@pytest.mark.parametrize("name", ["foolsgold", "alignins", "fldetector"])
def test_a_defense_whose_default_changed_goes_on_as_it_ran(name):
    """The release stopped version_0 after four rounds, and played version_1 for six."""
    expected = exported(Path(name, "version_1"))
    run("federate", ["--ckpt_path", f"{name}/version_0/last.ckpt", "--trainer.max_epochs", "6"])
    same_state(exported(Path(name, "version_2")), expected, atol=1e-5)
    run("federate", ["--config", f"{name}/version_1/config.yaml"])
    same_state(exported(Path(name, "version_3")), expected, atol=1e-5)
    stored = yaml.safe_load(Path(name, "version_3/config.yaml").read_text())
    assert stored["format_version"] == 2
    assert stored["defense"] == read_config(Path(name, "version_1/config.yaml"))["defense"]


@pytest.mark.parametrize(
    ("release", "name"), [("7aee0fa", "idle"), ("7186f06", "idle"), ("7186f06", "idle-training")], indirect=["release"]
)
@pytest.mark.filterwarnings("ignore:model.* has no effect")
def test_a_run_with_settings_that_are_now_refused_is_repeated_and_resumed(name):
    run("federate", ["--config", f"{name}/version_0/config.yaml"])
    same_state(exported(Path(name, "version_1")), exported(Path(name, "version_0")), atol=1e-5)
    run("federate", ["--ckpt_path", f"{name}/version_0/last.ckpt", "--trainer.max_epochs", "4"])
    assert summary(Path(name, "version_2"))["rounds"] == 4


def test_every_class_that_a_config_may_name_still_has_its_options():
    for noun, classes in json.loads(Path("classes.json").read_text()).items():
        assert len(classes) > 20
        for class_path, options in classes.items():
            assert set(options.split()) <= options_of(KINDS[noun].find(class_path)).keys(), class_path


def test_a_stored_config_gives_its_result_again():
    run("federate", ["--config", "table/version_0/config.yaml"])
    same_state(exported(Path("table/version_1")), exported(Path("table/version_0")), atol=1e-5)


def test_a_runs_folder_is_explained_and_its_model_is_a_start(capsys):
    caught = next(row for row in table(Path("run/version_0/verdicts.csv")) if row["intention"] == "blend")
    run("explain", ["run", "--client", caught["client"], "--round", caught["round"], "--out", "why.svg"])
    assert f"score of {float(caught['score']):.2f}" in capsys.readouterr().out and Path("why.svg").is_file()
    start = ["--model.weights", "run/version_0/model.safetensors", "--trainer.num_sanity_val_steps", "-1"]
    run("federate", ["--config", "run/version_0/config.yaml", *start, "--trainer.max_epochs", "1"])
    last = float(table(Path("run/version_0/rounds.csv"))[-1]["accuracy"])
    assert summary(Path("run/version_1"))["accuracy_at_start"] == pytest.approx(last, abs=0.005)


def test_a_runs_cases_become_a_corpus():
    run("collect", ["--federations", "run", "--out", "own-corpus"])
    (scenario,) = load_corpus(Path("own-corpus"))[0].scenarios
    attackers = [row["truth"] != "benign" for row in table(Path("run/version_0/verdicts.csv"))]
    assert (scenario.truth > 0).tolist() == attackers
    assert scenario.features.column("updates.length").isfinite().sum() == 18


def test_a_sweep_is_reported():
    run("report", ["sweep"])
    page = Path("sweep/report.html").read_text("utf-8")
    assert all(f"{100 * float(row['accuracy']):.1f}" in page for row in table(Path("sweep/results.csv")))


def test_a_sweep_that_is_started_again_keeps_the_releases_table(monkeypatch):
    """Its cells are run anew, since the code is another."""
    monkeypatch.setattr("fltom.cli.sweep.in_parallel", lambda *_: [])
    before = Path("sweep/results.csv").read_bytes()
    for _ in range(2):
        run("sweep", ["sweep.yaml", "--out", "sweep"])
    assert [path.read_bytes() for path in Path("sweep").glob("results-*.csv")] == [before]
    assert [row["status"] for row in table(Path("sweep/results.csv"))] == ["pending", "pending"]


def test_a_sweeps_cell_is_resumed():
    (cell,) = Path("sweep/runs").glob("*multi-krum*")
    run("federate", ["--ckpt_path", str(cell / "version_0/last.ckpt"), "--trainer.max_epochs", "3"])
    old, new = (table(cell / version / "verdicts.csv") for version in ("version_0", "version_1"))
    assert new[: len(old)] == old and new[-1]["round"] == "3"


def test_a_reasoner_scores_a_corpus_as_it_did(release):
    kept = {old.stem: str(old) for old in successors()}  # the files of shipped reasoners that have been replaced
    for name, confusion in json.loads(Path("confusions.json").read_text()).items():
        reasoner = kept.get(f"{name}-{release}", name)
        assert evaluate(reasoner=reasoner, corpus="corpus", split="all")["confusion"] == confusion


def test_a_corpus_and_a_reasoner_are_trained_on_in_a_new_run(release, capsys):
    with pytest.raises(SystemExit):
        run("collect", ["--out", "corpus", "--runs", "5", "--rounds", "1"])
    assert "choose another --out" in capsys.readouterr().err and len(list(Path("corpus").iterdir())) == 4
    with pytest.raises(SystemExit):
        run("fit", ["--ckpt_path", "fit/version_0/last.ckpt", "--trainer.max_epochs", "2"])
    assert "--model.weights" in capsys.readouterr().err
    run("fit", ["--config", "fit/version_0/config.yaml", "--model.weights", "fit/version_0/reasoner.safetensors"])
    (before, _), (after, recipe) = (load_reasoner(f"fit/version_{number}/reasoner.safetensors") for number in (0, 1))
    assert release != "7aee0fa" or recipe["settings"]["model"]["loss"] == "smooth-l1"
    assert 0 < (after.history.query.weight - before.history.query.weight).abs().max() < 0.05
    assert after.inputs.names == before.inputs.names


@pytest.mark.filterwarnings("ignore:.*every client was rejected")
def test_a_reasoner_screens(model):
    guard = FLToMFilter.pretrained(model, torch.rand(50, 64), reasoner="fit/version_0/reasoner.safetensors")
    scores = [verdict.score for verdict in guard.screen(model.state_dict(), uploads_for(model)).values()]
    assert len(set(scores)) == 8 and all(0 < score < 1 for score in scores)
    state, proxy = model.state_dict(), guard._features._proxy
    beliefs = {site: extract_belief(own, state, proxy, guard.challenge()) for site, own in sites(model).items()}
    assert all(0 < verdict.score < 1 for verdict in guard.screen_beliefs(state, beliefs).values())
