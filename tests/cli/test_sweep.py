import multiprocessing
import shutil
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
import torch
import yaml
from helpers import REPOSITORY, exported, federate, same_state, table

from fltom.cli import run, sweep
from fltom.cli.federate import split_names
from fltom.cli.parser import find_config, read_yaml
from fltom.cli.workers import in_parallel
from fltom.reasoner.store import reasoner_path
from fltom.sweep import code
from fltom.sweep.grid import cells, shard

SMALL = {"data.clients": 7, "model.steps": 2, "trainer.max_epochs": 2}


def write_grid(grid, **more):
    Path("grid.yaml").write_text(yaml.safe_dump({"config": "quickstart.yaml", "grid": SMALL | grid, **more}))


def test_a_failed_cell_is_listed_and_the_others_finish(capsys):
    attacks = ["+rn", {"name": "lie", "z": 2}]
    write_grid({"attack": attacks, "defense": ["median", "=1+1"]}, exclude=[{"attack": "lie", "defense": "=1+1"}])
    run("sweep", ["grid.yaml", "--out", "out", "--dry-run"])
    assert "3 cells, 3 to run" in capsys.readouterr().out and not Path("out").exists()
    with pytest.raises(SystemExit):
        run("sweep", ["grid.yaml", "--out", "out"])
    assert "failed: attack=+rn" in capsys.readouterr().out
    rows = table(Path("out/results.csv"))
    expected = [("'+rn", "median", "done"), ("'+rn", "'=1+1", "failed"), ("lie(z=2)", "median", "done")]
    assert [(row["attack"], row["defense"], row["status"]) for row in rows] == expected
    assert "unknown defense" in rows[1]["error"] and 0 < float(rows[2]["accuracy"]) < 1
    alone = federate("--attack", "lie", "--attack.z", 2, "--defense", "median")
    same_state(exported(Path("out", rows[2]["run"])), exported(alone))


def test_a_killed_sweep_runs_no_cell_twice_and_misses_none():
    write_grid({"seed_everything": [1, 2, 3, 4], "defense": "median", "trainer.max_epochs": 12})

    def files(name):
        return {path: path.stat().st_mtime_ns for path in Path("out").glob(f"runs/*/*/{name}")}

    with subprocess.Popen(
        [sys.executable, "-m", "fltom", "sweep", "grid.yaml", "--out", "out", "--workers", "1"]
    ) as it:
        while len(files("last.ckpt")) < 3 and it.poll() is None:
            time.sleep(0.005)
        workers = psutil.Process(it.pid).children(recursive=True)
        it.kill()
    psutil.wait_procs(workers, timeout=3)
    finished = files("summary.json")
    assert len(finished) == 2
    for part in ("1/2", "2/2"):
        run("sweep", ["grid.yaml", "--out", "out", "--shard", part])
    rows = table(Path("out/results.csv"))
    assert [row["rounds"] for row in rows] == ["12"] * 4 and rows[2]["run"].startswith("runs/median-seed-3-")
    assert len(files("summary.json")) == 4 and finished.items() <= files("summary.json").items()
    assert not list(Path("out").glob("results-*.csv"))
    # The cell that was cut off went on from its checkpoint: its first round was not timed anew.
    first, second = (
        table(path / "rounds.csv") for path in sorted(Path("out", rows[2]["run"]).parent.glob("version_*"))
    )
    assert first[0] == second[0]


def test_a_run_is_reused_only_with_the_same_settings_code_and_reasoner(monkeypatch):
    shutil.copy(reasoner_path(None), "own.safetensors")
    Path("base.yaml").write_text("malicious: 0.2")
    Path("own_helper.py").write_text("FACTOR = 2")
    Path("own_attack.py").write_text(
        "from own_helper import FACTOR\nfrom fltom.attacks import Attack\nclass A(Attack): ..."
    )

    def folder(**more):
        code.users_code.cache_clear()
        cell = {"attack": "own_attack.A", "defense": "fltom+nnm", "defense.reasoner": "own.safetensors", **more}
        return sweep._job(cell, Path("base.yaml"), Path("out"), sweep.data_digests).folder

    folders = [folder(), folder(seed_everything=2)]
    assert folder() == folders[0]
    for change in (
        lambda: Path("base.yaml").write_text("malicious: 0.3"),
        lambda: shutil.copy(reasoner_path("zero-shot-binary"), "own.safetensors"),
        lambda: Path("own_helper.py").write_text("FACTOR = 3"),
        lambda: monkeypatch.setattr(sweep, "own_code", lambda: ["another release"]),
    ):
        change()
        folders.append(folder())
    assert len(set(folders)) == 6


def test_each_worker_gets_its_own_gpu(monkeypatch):
    given = []
    monkeypatch.setattr(sweep, "Federate", lambda args: given.extend(args) or type("Run", (), {"start": list}))
    sweep._run(sweep._job({}, None, Path("out"), sweep.data_digests), slot=1, gpus=[4, 6])
    assert given[-2:] == ["--trainer.accelerator=gpu", "--trainer.devices=[6]"]


def test_shards_cover_every_cell_once_counting_from_either_end():
    for first in (0, 1):
        assert sorted(cell for i in range(first, first + 3) for cell in shard(f"{i}/3", 10)) == list(range(10))


@pytest.mark.parametrize(
    ("text", "args", "cause"),
    [
        ("grids: {}", [], "not 'grids'"),
        ("grid: {attack: []}", [], "no values for attack"),
        ("grid: {attack: ls}\nexclude: [{atack: ls}]", [], "not in the grid"),
        ("grid: {trainer.devices: [1, 2]}", [], "the sweep sets it"),
        ("", [], "is empty"),
        ("grid: [", [], "not valid YAML"),
        ("grid: {attack: ls}", ["--shard", "3/2"], "--shard"),
        ("grid: {attack: ls}", ["--devices", "0-99"], "names GPU 99"),
    ],
)
def test_a_bad_sweep_is_refused_at_once(text, args, cause, capsys):
    Path("grid.yaml").write_text(text)
    with pytest.raises(SystemExit):
        run("sweep", ["grid.yaml", *args])
    assert cause in capsys.readouterr().err and not Path("runs").exists()


CONFIGS = REPOSITORY / "configs"
SWEEPS = [path.relative_to(CONFIGS).as_posix() for path in sorted(CONFIGS.rglob("*.yaml")) if "grid" in read_yaml(path)]


@pytest.mark.parametrize("name", SWEEPS)
def test_the_bundled_sweeps_name_real_things(name, capsys):
    run("sweep", [name, "--dry-run"])
    listed = capsys.readouterr().out
    assert "will fail" not in listed and listed.count("pending") == len(cells(read_yaml(find_config(name))))


def test_workers_are_not_forked_where_there_is_cuda(monkeypatch):
    asked, get_context = [], multiprocessing.get_context
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(multiprocessing, "get_context", lambda method: asked.append(method) or get_context(method))
    assert list(in_parallel(pow, [2], workers=1)) == [(2, None)] and asked == ["spawn"]


def test_a_config_in_the_grid_does_not_overrule_the_keys_before_it():
    job = sweep._job({"defense": "median", "config": "quickstart.yaml"}, None, Path("out"), lambda *_: [])
    assert split_names(job.args)[1]["defense"]["class_path"].endswith("Median")
