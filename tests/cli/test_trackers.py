"""One run with four trackers, offline and with their reporting off, on a network that holds nothing but loopback."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from helpers import TINY, federate, isolated, summary, table
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams.metadata import SESSION_START_INFO_TAG, parse_session_start_info_plugin_data

OFF = {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "MLFLOW_DISABLE_TELEMETRY": "true"}
OFF |= {"DO_NOT_TRACK": "1", "MLFLOW_ALLOW_FILE_STORE": "true"}
PROGRAM = """
import json, sys
from pathlib import Path
from fltom.cli.federate import Federate
command = Federate(sys.argv[1:])
command.start()
_, mlflow, wandb = command.trainer.loggers
data, run = mlflow.experiment.get_run(mlflow.run_id).data, wandb.experiment
found = {"mlflow": [data.params, data.metrics], "wandb": [dict(run.config), {k: run.summary[k] for k in data.metrics}]}
Path("found.json").write_text(json.dumps(found))
run.finish()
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
        (it, [row[it] for row in table(folder / "rounds.csv")]) for it in table(folder / "rounds.csv")[0]
    ):
        if f"filter/{column}" in events.Tags()["scalars"]:  # one name, one meaning
            assert [it.value for it in events.Scalars(f"filter/{column}")] == pytest.approx(list(map(float, values)))


def test_csv_mlflow_and_wandb_get_them_too(tmp_path):
    loggers = [
        {"class_path": "CSVLogger", "init_args": {"save_dir": "csv"}},
        {"class_path": "MLFlowLogger", "init_args": {"save_dir": str(tmp_path / "mlflow")}},
        {"class_path": "WandbLogger", "init_args": {"offline": True}},
    ]
    flags = [*TINY, "--trainer.logger", json.dumps(loggers), "--trainer.default_root_dir", "runs"]
    folders = {f"WANDB_{it}_DIR": str(tmp_path) for it in ("CONFIG", "CACHE", "DATA")}
    command = [*isolated(), sys.executable, "-c", PROGRAM, *flags]
    result = subprocess.run(command, env=os.environ | OFF | folders, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    (own,), found = Path("csv").glob("*/version_0"), json.loads(Path("found.json").read_bytes())
    found["csv"] = yaml.safe_load((own / "hparams.yaml").read_bytes()), table(own / "metrics.csv")[-1]
    for settings, metrics in found.values():
        assert int(settings["data.clients"]) == 7 and settings["defense"].endswith("FLToM")
        assert float(metrics["final/accuracy"]) == pytest.approx(summary(Path("runs/version_0"))["accuracy"])
