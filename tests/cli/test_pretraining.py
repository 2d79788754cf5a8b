import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import torch
import yaml
from helpers import code_blocks, federate, python, same_state, summary, table
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from fltom import FLToMFilter
from fltom.cli import fit, run
from fltom.cli.collect import collect
from fltom.cli.names import ATTACK
from fltom.cli.parser import read_config
from fltom.pretraining import loop
from fltom.pretraining.collecting import record
from fltom.pretraining.corpus import load_corpus
from fltom.pretraining.examples import whole_scenario
from fltom.pretraining.own_runs import recorded_run
from fltom.pretraining.prior.recipes import draw_recipe
from fltom.pretraining.prior.settings import MIXTURE
from fltom.reasoner.features import FEATURES
from fltom.reasoner.network import attack_odds
from fltom.reasoner.store import SHIPPED, load_reasoner


def arguments(corpus, root, *more):
    options = [
        "--data.corpus",
        corpus,
        "--trainer.default_root_dir",
        root,
        "--data.held_out_every",
        4,
        "--trainer.accelerator",
        "cpu",
    ]
    quiet = ["--trainer.max_epochs", 2, "--trainer.enable_progress_bar", "false"]
    return list(map(str, ["--config", "pretrain.yaml", *options, *quiet, *more]))


def pretrained(corpus, root, *more):
    run("fit", arguments(corpus, root, *more))
    return max(Path(root).glob("*/reasoner.safetensors"))


def curves(path):
    events = EventAccumulator(str(path.parent)).Reload()
    return {
        tag: [event.value for event in events.Scalars(tag)] for tag in events.Tags()["scalars"] if "accuracy" in tag
    }


def test_collect_resumes_and_refuses_other_settings(corpus, capsys):
    shutil.copytree(corpus, "corpus")
    kept, lost = Path("corpus/run-00000.safetensors"), Path("corpus/run-00002.safetensors")
    written = kept.stat().st_mtime_ns
    lost.unlink()
    run("collect", ["--runs", "5", "--rounds", "3", "--data.root", "unused"])
    assert "5 runs, 1 of them new" in capsys.readouterr().out and kept.stat().st_mtime_ns == written
    assert lost.read_bytes() == (corpus / lost.name).read_bytes()
    with pytest.raises(ValueError, match="other settings"):
        collect(runs=5, rounds=4)


def test_a_corpus_holds_each_belief_once_and_true_claims_point_to_it(corpus):
    for recorded in load_corpus(corpus):
        tables = recorded.beliefs.tables()
        assert len(tables.flatten(1).unique(dim=0)) == len(tables) < 2 * recorded.entries
        for scenario in recorded.scenarios if recorded.recipe["reads"] == "weights" else ():
            assert (scenario.claimed == scenario.verified)[(scenario.truth == 0) | (scenario.truth == 3)].all()
            assert (scenario.claimed != scenario.verified)[(scenario.truth == 2) | (scenario.truth == 4)].all()


def test_two_ddp_processes_match_one_at_the_same_global_batch(corpus):
    # Adam divides by a gradient's size, so it magnifies rounding where a gradient is all but zero.
    one = pretrained(corpus, "one", "--model.lr", 1e-3)
    result = python("-m", "fltom.fit", *arguments(corpus, "two", "--model.lr", 1e-3, "--trainer.devices", 2))
    assert result.returncode == 0, result.stderr
    (two,) = Path("two").glob("*/reasoner.safetensors")
    same_state(load_file(two), load_file(one), atol=1e-4)
    assert curves(two) == {tag: pytest.approx(values) for tag, values in curves(one).items()}


def test_the_worst_set_picks_the_checkpoint_and_the_result_can_be_used(corpus, capsys):
    path = pretrained(corpus, "runs", "--model.classes", 2, "--data.validation", json.dumps({"more": str(corpus)}))
    found, recipe = curves(path), load_reasoner(path)[1]
    worst = list(map(min, found["held-out/balanced_accuracy"], found["more/balanced_accuracy"]))
    assert found["worst_balanced_accuracy"] == worst and recipe["worst_balanced_accuracy"] == pytest.approx(max(worst))
    assert (recipe["training"]["runs"], recipe["validation"]["held-out"]["runs"]) == (4, 1)
    capsys.readouterr()
    run("evaluate", ["--reasoner", str(path), "--corpus", str(corpus), "--json"])
    result = json.loads(capsys.readouterr().out)
    assert result["balanced_accuracy"] == pytest.approx(found["held-out/balanced_accuracy"][recipe["epoch"] - 1])
    assert torch.tensor(result["confusion"]).sum() == load_corpus(corpus)[3].entries
    assert summary(federate("--defense.reasoner", path, root="federated"))["rounds"] == 2


def test_pre_training_learns(corpus):
    """On the runs that it is given. What four runs teach about a fifth depends on which they are."""
    length = ["--trainer.max_epochs", 25, "--trainer.check_val_every_n_epoch", 25]
    path = pretrained(corpus, "runs", *length, "--data.validation", f"{{whole: {corpus}}}")
    assert curves(path)["whole/balanced_accuracy"][-1] > 0.6  # with its three intentions, chance is 0.33


def test_pre_training_resumes_to_the_same_weights(corpus):
    whole = pretrained(corpus, "whole")
    command = fit.Fit(arguments(corpus, "parts"))
    command.trainer.callbacks[0].on_train_epoch_end = lambda trainer, _: setattr(trainer, "should_stop", True)
    command.start()
    resumed = pretrained(corpus, "parts", "--ckpt_path", command.folder / "last.ckpt")
    same_state(*(torch.load(path.with_name("last.ckpt"))["state_dict"] for path in (resumed, whole)))
    same_state(load_file(resumed), load_file(whole))


def test_with_no_corpus_a_small_one_is_collected(monkeypatch, capsys):
    monkeypatch.setattr(fit, "SMALL_CORPUS", {"runs": 4, "rounds": 1})
    assert pretrained("corpus", "runs").is_file()
    assert "a small one is collected first" in capsys.readouterr().out and not Path("corpus").exists()
    assert len(load_corpus(Path("corpus-small"))) == 4


def recorded(setting, number=0, rounds=2, **options):
    recipe = draw_recipe(number, seed=0, datasets=["digits"], most_rounds=rounds, settings=[setting], **options)
    small = {"clients": min(8, recipe.data["clients"]), "clients_per_round": min(8, recipe.data["clients_per_round"])}
    recipe = replace(recipe, data=recipe.data | small, model=recipe.model | {"central_steps": 2})
    return record(recipe, "unused", None, ATTACK.build)


def test_a_backdoor_is_recorded_in_the_runs_that_have_its_target():
    run = recorded("crowd", rounds=1, attacks=[{"name": "dba", "target": target} for target in (0, 40)])
    assert [scenario.attack for scenario in run.scenarios].count("dba") == 1


@pytest.mark.parametrize("setting", MIXTURE)
def test_each_setting_gives_a_run_whose_features_its_beliefs_give_again(setting):
    run = recorded(setting)
    again = replace(run, computed=[]).completed()
    for stored, computed in zip(run.scenarios, again.scenarios, strict=True):
        torch.testing.assert_close(
            computed.features.pick(stored.features.names), stored.features.values, equal_nan=True
        )
    if setting == "two camps":
        real, swapped, *_ = run.scenarios
        assert torch.equal(swapped.truth > 0, real.truth == 0)
        assert swapped.trusted.any() and not swapped.truth[swapped.trusted].any()


def test_a_run_that_diverges_before_its_first_round_is_left_out(monkeypatch):
    def diverging(number, **options):
        recipe = draw_recipe(number, **options)
        wild = {"optimizer": "sgd", "lr": 1e20, "central_steps": 5}
        return replace(recipe, model=recipe.model | wild) if number == 0 else recipe

    monkeypatch.setattr("fltom.cli.collect.draw_recipe", diverging)
    collect(runs=2, rounds=1, settings=("levels",), reasoner=None, workers=1)
    assert [path.stem for path in Path("corpus").iterdir()] == ["run-00001"]


def test_an_unknown_setting_is_refused():
    with pytest.raises(ValueError, match="some of ordinary"):
        collect(settings=("other",))


def test_the_manuals_feature_is_one_function_and_one_fit(corpus, world, uploads, request):
    (code,) = (block for block in code_blocks("docs/pretraining.md", "python") if "@feature" in block)
    stored, start = {path: path.read_bytes() for path in corpus.iterdir()}, pretrained(corpus, "start")
    request.addfinalizer(lambda: FEATURES.pop("outputs.largest_change"))
    exec(code, {})
    path = pretrained(corpus, "runs", "--model.weights", start)
    reasoner, earlier = load_reasoner(path)[0], load_reasoner(start)[0]
    assert reasoner.inputs.features == [*earlier.inputs.features, "outputs.largest_change"]
    assert reasoner.belief.embed[0].weight[:, reasoner.inputs.names.index("outputs.largest_change")].any()
    guard = FLToMFilter.pretrained(world.model, world.proxy, reasoner=path)
    guard.screen(world.state, uploads)
    assert guard.record.recorded.features.column("outputs.largest_change").isfinite().all()
    assert stored == {path: path.read_bytes() for path in corpus.iterdir()}


def test_the_loop_collects_under_the_last_reasoner_and_goes_on_where_it_stopped(monkeypatch):
    Path("small.yaml").write_text("{runs: 10, rounds: 1, settings: [few sites], workers: 1}")
    Path("short.yaml").write_text("{model: {width: 8}, trainer: {max_epochs: 2, enable_progress_bar: false}}")
    steps = []

    def in_this_process(module, *args, **variables):
        steps.append(module)
        if len(steps) == 4:
            raise KeyboardInterrupt
        run(*(("fit", list(args)) if module == "fltom.fit" else (args[0], list(args[1:]))))

    monkeypatch.setattr(loop, "_run", in_this_process)
    arguments = ["--corpus", "small.yaml", "--training", "short.yaml"]
    with pytest.raises((KeyboardInterrupt, SystemExit)):
        run("weights", arguments)
    run("weights", arguments)
    assert steps[4:] == ["fltom", "fltom", "fltom.fit", "fltom.fit"]  # the first pass is not trained again
    assert [own.recipe["defense"] for own in load_corpus(Path("runs/weights/corpus"))] == ["oracle"] * 4 + ["fltom"] * 6
    (five, recipe), (two, _) = (load_reasoner(f"runs/weights/{name}.safetensors") for name in SHIPPED)
    assert (five.classes, two.classes, recipe["training"]["runs"], recipe["settings"]["model"]["weights"]) == (
        5,
        2,
        8,
        None,
    )


@pytest.mark.parametrize(
    "flags", [["--data.corpus", "photos"], ["--data.corpus", "typo"], ["--model.weights=zero-shot"]]
)
def test_a_folder_that_is_no_corpus_is_refused(flags, capsys):
    Path("photos").mkdir()
    with pytest.raises(SystemExit):
        run("fit", flags)
    assert "there is no corpus in" in capsys.readouterr().err and [path.name for path in Path().iterdir()] == ["photos"]


def test_the_reasoner_is_fine_tuned_on_own_runs(capsys):
    grid = {"attack": ["none", "ls"], "seed_everything": [1, 2], "trainer.max_epochs": 2}
    Path("own.yaml").write_text(yaml.safe_dump({"config": "quickstart.yaml", "grid": grid}))
    run("sweep", ["own.yaml", "--out=runs/own"])
    run("collect", ["--federations=runs/own", "--out=own-corpus"])
    run("fit", ["--config=finetune.yaml", "--data.corpus=own-corpus"])
    tuned = "--defense.reasoner=runs/finetune/version_0/reasoner.safetensors"
    run("federate", ["--config=quickstart.yaml", "--trainer.max_epochs=1", "--attack=ls", tuned])
    runs = load_corpus(Path("own-corpus"))
    assert sorted(int((recorded.scenarios[0].truth == 3).sum()) for recorded in runs) == [0, 0, 6, 6]
    # The corpus holds what the filter read, so the shipped reasoner scores it as it scored the run.
    folder = next(Path("runs/own").glob("runs/ls*/version_0"))
    own, reasoner = recorded_run(folder, read_config(folder / "config.yaml")), load_reasoner(None)[0]
    window = whole_scenario(reasoner, own, own.scenarios[0])
    scores = attack_odds(reasoner(window.inputs, window.recent)).sigmoid()
    logged = {
        (int(row["round"]) - 1, int(row["client"])): float(row["score"]) for row in table(folder / "verdicts.csv")
    }
    entries = zip(own.scenarios[0].rounds.tolist(), own.scenarios[0].clients.tolist(), strict=True)
    assert scores.tolist() == pytest.approx([logged[entry] for entry in entries], abs=0.02)
    recipe = load_reasoner("runs/finetune/version_0/reasoner.safetensors")[1]
    assert recipe["training"]["runs"] == 3 and recipe["settings"]["model"]["weights"] == "zero-shot"
    capsys.readouterr()
    collect(federations="runs/own", out="own-corpus")
    assert "4 runs, 0 of them new" in capsys.readouterr().out
    with pytest.raises(ValueError, match="no finished run"):
        collect(federations="own-corpus")
