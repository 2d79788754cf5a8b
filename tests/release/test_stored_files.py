"""The files that each release wrote, opened and used."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from helpers import exported, logged, rejected, same_state, summary, table
from make_fixtures import network, new_filter, sites
from releases import RELEASES, folder_of
from safetensors.torch import load_file

from fltom import Belief, FLToMFilter
from fltom.cli import run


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
    return {site: it.state_dict() for site, it in sites(model).items()}


@pytest.mark.parametrize("form", ["file", "state dict"])
def test_a_filters_state_goes_on_with_its_settings_and_histories(model, form):
    guard, then = new_filter(model), json.loads(Path("filter.json").read_text())
    guard.load("filter.safetensors") if form == "file" else guard.load_state_dict(torch.load("filter.pt"))
    assert guard.threshold == 0.6 and guard.challenge() == then["challenge"]
    verdicts = guard.screen(model.state_dict(), uploads_for(model))
    assert [site for site, it in verdicts.items() if not it.admitted] == ["site-0"]
    for site in ("site-0", "site-5"):
        assert guard.explain(site).history == {round: it[site] for round, it in enumerate(then["scores"], 1)}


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


def test_a_claim_is_true_of_its_own_upload_and_forged_for_another(model):
    guard, claim = new_filter(model, seed=7), Path("claim.bin").read_bytes()
    assert Belief.from_bytes(claim).seed == guard.challenge(4)
    beliefs = {"site-1": claim, "site-2": claim}
    verdicts = guard.screen(model.state_dict(), uploads_for(model), beliefs=beliefs, round=4)
    assert verdicts["site-1"].admitted and verdicts["site-2"].intention == "belief"


@pytest.mark.parametrize("name", ["run", "table"])
def test_a_checkpoint_is_resumed_with_its_earlier_rounds(name):
    run("federate", ["--ckpt_path", f"{name}/version_0/last.ckpt", "--trainer.max_epochs", "4"])
    old, new = (table(Path(name, it, "verdicts.csv")) for it in ("version_0", "version_1"))
    assert new[: len(old)] == old and new[-1]["round"] == "4"
    assert summary(Path(name, "version_1"))["accuracy"] >= summary(Path(name, "version_0"))["accuracy"]


@only("7aee0fa")
def test_a_checkpoint_refuses_a_setting_that_came_after_it(capsys):
    with pytest.raises(SystemExit):
        run("federate", ["--ckpt_path", "table/version_0/last.ckpt", "--server.optimizer", "fedadam"])
    assert "server.optimizer = fedavg" in capsys.readouterr().err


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


def test_a_sweep_is_reported():
    run("report", ["sweep"])
    page = Path("sweep/report.html").read_text("utf-8")
    assert all(f"{100 * float(row['accuracy']):.1f}" in page for row in table(Path("sweep/results.csv")))


def test_a_corpus_is_scored_and_trained_on_from_a_checkpoint(release, capsys):
    balanced_accuracy, entries = {"7aee0fa": (0.225, 449), "7186f06": (0, 188)}[release]  # as the release printed
    run("evaluate", ["--reasoner", "fit/version_0/reasoner.safetensors", "--corpus", "corpus", "--json"])
    assert json.loads(capsys.readouterr().out)["balanced_accuracy"] == pytest.approx(balanced_accuracy, abs=0.02)
    run("collect", ["--out", "corpus", "--runs", "4", "--rounds", "1"])
    assert f"4 runs, 0 of them new, with {entries} entries" in capsys.readouterr().out
    run("fit", ["--ckpt_path", "fit/version_0/last.ckpt", "--trainer.max_epochs", "2"])
    assert torch.load("fit/version_1/last.ckpt")["epoch"] == 1


@pytest.mark.filterwarnings("ignore:.*every client was rejected")
def test_a_reasoner_screens(model):
    guard = FLToMFilter.pretrained(model, torch.rand(50, 64), reasoner="fit/version_0/reasoner.safetensors")
    scores = [it.score for it in guard.screen(model.state_dict(), uploads_for(model)).values()]
    assert len(set(scores)) == 8 and all(0 < score < 1 for score in scores)
