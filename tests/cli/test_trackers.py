"""One run with four trackers, offline and with their reporting off, on a network that holds nothing but loopback."""

import json
import os
import subprocess
import sys

import pytest
import yaml
from helpers import TINY, federate, isolated, summary, table
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams.metadata import SESSION_START_INFO_TAG, parse_session_start_info_plugin_data

OFF = {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "MLFLOW_DISABLE_TELEMETRY": "true"}
OFF |= {"DO_NOT_TRACK": "1", "MLFLOW_ALLOW_FILE_STORE": "true"}
PROGRAM = """
import atexit, functools, json, sys
from pathlib import Path
import wandb as wandb_library
from fltom.cli import run as run_command
from fltom.cli.federate import Federate
from fltom.cli.workers import in_parallel
command = Federate(sys.argv[1:])
command.start()
_, mlflow, wandb = command.trainer.loggers
data, run = mlflow.experiment.get_run(mlflow.run_id).data, wandb.experiment
found = {"mlflow": [data.params, data.metrics], "wandb": [dict(run.config), {k: run.summary[k] for k in data.metrics}]}
Path("found.json").write_text(json.dumps(found))
run.finish()
wandb_library.teardown()

again = {"class_path": "MLFlowLogger", "init_args": {"save_dir": mlflow.save_dir, "run_id": mlflow.run_id}}
resumed = ["--ckpt_path", "runs/version_0/last.ckpt", "--trainer.max_epochs", "3"]
Federate([*sys.argv[1:], *resumed, "--trainer.logger", json.dumps([again])]).start()
data = mlflow.experiment.get_run(mlflow.run_id).data
Path("resumed.json").write_text(json.dumps([data.params, data.tags, data.metrics]))

run_command("sweep", ["sweep.yaml", "--out", "sweep"])
list(in_parallel(functools.partial(atexit.register, print), ["an exit hook ran"], workers=1))
"""


def test_tensorboard_gets_the_settings_beside_the_final_metrics():
    folder = federate("--attack", "lie", "--attack.z", 1.25)
    events = EventAccumulator(str(folder)).Reload()
    settings = parse_session_start_info_plugin_data(
        events.PluginTagToContent("hparams")[SESSION_START_INFO_TAG]
    ).hparams
    assert settings["attack.z"].number_value == 1.25 and settings["defense"].string_value.endswith("FLToM")
    assert yaml.safe_load((folder / "hparams.yaml").read_bytes())["attack.z"] == 1.25
    assert events.Scalars("final/accuracy")[0].value == pytest.approx(summary(folder)["accuracy"])
    for column, values in (
        (name, [row[name] for row in table(folder / "rounds.csv")]) for name in table(folder / "rounds.csv")[0]
    ):
        if f"filter/{column}" in events.Tags()["scalars"]:  # one name, one meaning
            assert [event.value for event in events.Scalars(f"filter/{column}")] == pytest.approx(
                list(map(float, values))
            )


@pytest.fixture(scope="module")
def tracked(tmp_path_factory):
    """The folder of a run with three trackers, its resume under MLflow, and a sweep of one cell under W&B."""
    folder = tmp_path_factory.mktemp("tracked")
    loggers = [
        {"class_path": "CSVLogger", "init_args": {"save_dir": "csv"}},
        {"class_path": "MLFlowLogger", "init_args": {"save_dir": str(folder / "mlflow")}},
        {"class_path": "WandbLogger", "init_args": {"offline": True}},
    ]
    offline = {"class_path": "WandbLogger", "init_args": {"offline": True, "save_dir": str(folder / "sweep")}}
    grid = {"data.clients": [7], "trainer.max_epochs": [1], "defense": ["fedavg"], "trainer.logger": [[offline]]}
    (folder / "sweep.yaml").write_text(yaml.safe_dump({"config": "quickstart.yaml", "grid": grid}))
    flags = [*TINY, "--trainer.logger", json.dumps(loggers), "--trainer.default_root_dir", "runs"]
    environment = os.environ | OFF | {f"WANDB_{kind}_DIR": str(folder) for kind in ("CONFIG", "CACHE", "DATA")}
    command = [*isolated(), sys.executable, "-c", PROGRAM, *flags]
    result = subprocess.run(command, env=environment, cwd=folder, capture_output=True, text=True, timeout=400)
    assert result.returncode == 0, result.stderr
    (folder / "printed.txt").write_text(result.stdout)
    return folder


def test_csv_mlflow_and_wandb_get_them_too(tracked):
    (own,), found = (tracked / "csv").glob("*/version_0"), json.loads((tracked / "found.json").read_bytes())
    found["csv"] = yaml.safe_load((own / "hparams.yaml").read_bytes()), table(own / "metrics.csv")[-1]
    for settings, metrics in found.values():
        assert int(settings["data.clients"]) == 7 and settings["defense"].endswith("FLToM")
        assert float(metrics["final/accuracy"]) == pytest.approx(summary(tracked / "runs/version_0")["accuracy"])


def test_an_mlflow_run_goes_on_with_more_rounds(tracked):
    parameters, tags, metrics = json.loads((tracked / "resumed.json").read_bytes())
    assert (parameters["trainer.max_epochs"], tags["trainer.max_epochs"]) == ("2", "3") and "data.clients" not in tags
    assert metrics["final/accuracy"] == pytest.approx(summary(tracked / "runs/version_1")["accuracy"])


def test_a_sweeps_offline_wandb_run_is_whole(tracked):
    (run,) = (tracked / "sweep").glob("wandb/offline-run-*/*.wandb")
    assert b"final/accuracy" in run.read_bytes()


def test_a_worker_runs_the_exit_hooks_that_other_trackers_rely_on(tracked):
    assert "an exit hook ran" in (tracked / "printed.txt").read_text()
