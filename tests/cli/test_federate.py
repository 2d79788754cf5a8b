import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
import yaml
from helpers import TINY, code_blocks, exported, federate, python, same_state, summary, table
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from fltom.cli import run
from fltom.cli.collect import collect
from fltom.cli.federate import Federate, split_names
from fltom.pretraining.corpus import load_corpus

LIE = "fltom.attacks.colluding.LittleIsEnough"


def test_a_runs_folder():
    folder = federate("--attack", "LIE", "--attack.z", 2, "--attack.noise", 0.5, "--seed_everything", 5)
    config = yaml.safe_load((folder / "config.yaml").read_text())
    assert config["format_version"] == 2
    assert config["attack"] == {"class_path": LIE, "init_args": {"z": 2, "base": "mean", "noise": 0.5}}
    verdicts, rounds, found = table(folder / "verdicts.csv"), table(folder / "rounds.csv"), summary(folder)
    assert list(verdicts[0]) == ["round", "client", "score", "intention", "admitted", "truth"] and len(verdicts) == 14
    attackers = [row["admitted"] == "False" for row in verdicts if row["truth"] == "byzantine"]
    honest = [row["admitted"] == "False" for row in verdicts if row["truth"] == "benign"]
    assert (found["true_positive_rate"], found["false_positive_rate"]) == (sum(attackers) / 2, sum(honest) / 12)
    assert found["accuracy"] == pytest.approx(sum(float(row["accuracy"]) for row in rounds) / 2)
    assert (found["format_version"], found["rounds"], found["attack_success_rate"]) == (1, 2, None)
    tags = EventAccumulator(str(folder)).Reload().Tags()
    assert tags["images"] == ["scores"]
    assert set(tags["scalars"]) >= {
        *("model/accuracy", "model/loss", "verdicts/benign", "verdicts/blend", "seconds/training", "seconds/defense"),
        *(
            f"filter/{name}"
            for name in ("share_filtered", "true_positive_rate", "false_positive_rate", "attacker_share_after")
        ),
    }
    before = {path: path.read_bytes() for path in folder.rglob("*.*")}
    run("federate", ["--config", str(folder / "config.yaml")])
    same_state(exported(Path("runs/version_1")), exported(folder))
    assert {path: path.read_bytes() for path in folder.rglob("*.*")} == before


@pytest.mark.parametrize(
    ("config", "flags"),
    [
        ("{}", ["--attack.z=2", "--attack", "Lie"]),
        ("{}", ["--attack", LIE, "--attack.init_args.z", "2"]),
        ("{}", ["--attack", "{name: lie, z: 2}"]),
        ("attack: LIE", ["--attack.z", "2"]),
        ("attack: lie\nattack.z: 2", []),
        ("attack: {class_path: lie, init_args: {z: 2}}", []),
        (f"attack: {{class_path: {LIE}, init_args: {{z: 2}}}}", ["--attack", "lie"]),
        ("attack: {name: rnp, std: 3}", ["--attack", "lie", "--attack.z", "2"]),
        ("\ufeff# saved on Windows\r\nattack:\r\n  name: lie\r\n  z: 2\r\n", []),
    ],
)
def test_every_way_to_name_an_attack(config, flags):
    Path("quickstart.yaml").write_bytes(config.encode())  # it wins over the bundled one
    assert split_names(["-c", "quickstart.yaml", *flags])[1]["attack"] == {"class_path": LIE, "init_args": {"z": 2}}


@pytest.mark.parametrize("config", ["quickstart.yaml", "fashion-mnist.yaml", "cifar10-small.yaml"])
def test_the_bundled_configs_print(config, capsys):
    with pytest.raises(SystemExit) as exit:
        run("federate", ["--config", config, "--defense", "fltom+nnm", "--defense.f", "2", "--print_config"])
    stages = yaml.safe_load(capsys.readouterr().out)["defense"]["init_args"]["stages"]
    assert not exit.value.code and stages[1]["init_args"] == {"f": 2}


def refused(capsys, *args):
    with pytest.raises(SystemExit) as exit:
        federate(*args)
    message = capsys.readouterr().err
    assert exit.value.code == 1 and len(message.splitlines()) <= 5
    return message


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        ("--attack signflip", "did you mean sign-flip"),
        ("--attack lie --attack.zz 1", "no option 'zz'"),
        ("--attack lie --attack.z many", "many"),
        ("--defense nowhere.Rule", "cannot load the defense"),
        ("--defense pathlib.Path", "not a subclass"),
        ("--defense median+nnm", "ends the round"),
        ("--defense.reasoner absent.safetensors", "no reasoner file"),
        ("--malicious 1.5", "malicious must be a fraction"),
        ("--data.alpha -1", "data.alpha"),
        ("--data.dataset cifar10", "--data.download true"),
        ("--data.clients 5000", "too few"),
        ("--data.colour red", "data.colour"),
        ("--model.network resnet", "unknown network"),
        ("--config absent.yaml", "no config file"),
        ("--ckpt_path absent.ckpt", "no checkpoint"),
        ("--trainer.precision 64", "precision 64-true is not supported"),
        ("--defense fltrust --data.trusted 0", "needs labelled samples"),
        ("--attack badnets --attack.target 12", "there are 10 classes"),
        ("--attack mirror", "is for regression"),
        ("--data.dataset regression", "give --data.task regression"),
        ("--quirks [{share:0.5,epoch:1}]", "quirks"),
        ('--quirks [{"bits":32}]', "from 2 to 16"),
        ("--trainer.gradient_clip_val 1", "--model.clip_norm"),
        ("--trainer.accumulate_grad_batches 2", "--model.batch_size"),
        ("--trainer.strategy fsdp", "the whole model"),
        ("--trainer.log_every_n_steps 5", "every round is logged"),
        ("--trainer.limit_train_batches 0", "a round is one batch"),
        ("--trainer.val_check_interval 0.5", "--trainer.check_val_every_n_epoch"),
        ("--model.epochs 1", "model.steps would have no effect"),
    ],
)
def test_bad_input_is_named_in_five_lines(args, cause, capsys):
    assert cause in refused(capsys, *args.split())


def test_a_resume_with_other_settings_or_a_foreign_checkpoint_is_refused(capsys):
    checkpoint = federate("--attack", "lie") / "last.ckpt"
    resume = ["--attack", "lie", "--trainer.max_epochs", 3, "--ckpt_path"]
    assert "attack.z = 1.5" in refused(capsys, *resume, checkpoint, "--attack.z", 2)
    assert "model.network = mlp" in refused(capsys, *resume, checkpoint, "--model.network", "small-cnn")
    assert "data.proxy = None" in refused(capsys, *resume, checkpoint, "--data.proxy", 200)
    Path("cut.ckpt").write_bytes(checkpoint.read_bytes()[:5000])
    assert "cut off" in refused(capsys, *resume, "cut.ckpt")
    torch.save({"state_dict": {}}, "other.ckpt")
    assert "not a checkpoint of `fltom federate`" in refused(capsys, *resume, "other.ckpt")
    torch.save({"fltom": Path("x")}, "pickled.ckpt")
    assert "plain tensors" in refused(capsys, *resume, "pickled.ckpt")
    assert len(list(Path("runs").iterdir())) == 1


def test_a_resume_with_a_longer_chain_is_refused(capsys):
    checkpoint = federate("--defense", "arc+nnm") / "last.ckpt"
    assert "stages.count = 2" in refused(capsys, "--defense", "arc+nnm+median", "--ckpt_path", checkpoint)


def test_a_resume_after_the_last_round_gives_a_whole_folder():
    first = federate("--defense", "fedknn")
    second = federate("--defense", "fedknn", "--ckpt_path", first / "last.ckpt")
    for name in ("summary.json", "rounds.csv", "verdicts.csv", "model.safetensors", "clients.safetensors"):
        assert (second / name).read_bytes() == (first / name).read_bytes()


def test_a_killed_run_resumes_to_the_same_weights_and_verdicts():
    args = ["--attack", "ls", "--trainer.max_epochs", "25"]
    command = [sys.executable, "-m", "fltom.federate", *TINY, *args, "--trainer.default_root_dir", "killed"]
    checkpoint = Path("killed/version_0/last.ckpt")
    with subprocess.Popen(command) as process:
        while not checkpoint.exists() and process.poll() is None:
            time.sleep(0.005)
        process.kill()
    assert not checkpoint.with_name("summary.json").exists()
    before = checkpoint.read_bytes()
    run("federate", ["--ckpt_path", str(checkpoint)])
    whole, resumed = federate(*args), Path("killed/version_1")
    same_state(exported(resumed), exported(whole))
    assert table(resumed / "verdicts.csv") == table(whole / "verdicts.csv") and checkpoint.read_bytes() == before


@pytest.mark.parametrize(("defense", "file"), [("fedavg", "last.ckpt"), ("fltom", "cases/1.safetensors")])
def test_a_disk_that_takes_no_more_is_named(defense, file):
    def limit():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    result = python("-B", "-m", "fltom.federate", *TINY, "--defense", defense, preexec_fn=limit)
    assert result.returncode == 1 and len(result.stderr.splitlines()) <= 5
    assert "File too large" in result.stderr and file in result.stderr


def test_a_users_callback_does_not_replace_the_round():
    Path("hooks.py").write_text("from lightning.pytorch.callbacks import Timer\nclass Mine(Timer): ...")
    command = Federate([*TINY, "--trainer.callbacks", "hooks.Mine"])
    command.start()
    assert "Mine" in [type(callback).__name__ for callback in command.trainer.callbacks]
    assert command.summary()["true_positive_rate"] == 1


def test_the_last_five_rounds_are_always_scored():
    rounds = table(federate("--trainer.max_epochs", 9, "--trainer.check_val_every_n_epoch", 3) / "rounds.csv")
    assert [int(row["round"]) for row in rounds if row["accuracy"]] == [3, 5, 6, 7, 8, 9]


def test_the_page_on_extending():
    Path("mine.py").write_text("\n\n".join(code_blocks("docs/extending.md", "python")))
    Path("mine.yaml").write_text(code_blocks("docs/extending.md", "yaml")[0])
    folder = federate("--config", "mine.yaml")
    assert {row["truth"] for row in table(folder / "verdicts.csv")} == {"benign", "data"}
    assert sum(row["admitted"] == "False" for row in table(folder / "verdicts.csv")) == 4
    collect(runs=1, rounds=2, attacks=("mine.FlipLabels",))
    scenario = load_corpus(Path("corpus"))[0].scenarios[-1]
    assert scenario.attack == "mine.FlipLabels" and set(scenario.truth.unique().tolist()) == {0, 3}


def test_help_loads_no_torch():
    result = python("-X", "importtime", "-m", "fltom", "--help")
    assert "federate" in result.stdout and " torch" not in result.stderr


def test_a_random_seed_is_recorded_and_gives_the_same_run_again(monkeypatch):
    monkeypatch.delenv("PL_GLOBAL_SEED", raising=False)
    first = federate("--seed_everything", "true", "--attack", "scale", "--attack.factor", "-1e1")
    same_state(exported(federate("--config", first / "config.yaml")), exported(first))


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ("model: {lr: 0.1}\nattack: ls\nmodel: {steps: 3}", "`model:` is in line 1, and again in line 3"),
        ("model:\n  lr: 0.1\n  lr: 0.2", "`lr:` is in line 2, and again in line 3"),
        ("defense:\nmalicious: 0.1", "an empty `defense:`"),
    ],
)
def test_a_repeated_or_empty_key_is_named_with_its_file(config, cause, capsys):
    Path("mine.yaml").write_text(config)
    message = refused(capsys, "--config", "mine.yaml")
    assert "mine.yaml" in message and cause in message


class Runs:
    def __reduce__(self):
        return Path.touch, (Path("ran"),)


def test_a_state_dict_from_torch_save_is_a_start_and_no_code_runs(capsys):
    first = federate()
    torch.save(exported(first), "start.pt")
    runs = [federate("--model.weights", weights) for weights in ("start.pt", first / "model.safetensors")]
    same_state(*map(exported, runs))
    torch.save({"1.weight": Runs()}, "start.pt")
    assert "holds more than tensors" in refused(capsys, "--model.weights", "start.pt") and not Path("ran").exists()


def test_a_resume_reads_its_quirks_and_refuses_others(capsys):
    first = federate("--quirks", "[{share: 0.3, joins: 3}]")
    run("federate", ["--ckpt_path", str(first / "last.ckpt"), "--trainer.max_epochs", "3"])
    assert [row["clients"] for row in table(first.with_name("version_1") / "rounds.csv")] == ["5", "5", "7"]
    assert "quirks" in refused(capsys, "--ckpt_path", first / "last.ckpt")
