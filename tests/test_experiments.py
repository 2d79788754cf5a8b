"""The sweep files of the docs and of the paper, and the programs that read their results."""

import importlib
import shutil
from pathlib import Path

import pytest
from helpers import REPOSITORY

from fltom.cli.parser import find_config, read_yaml
from fltom.core.storage import write_csv
from fltom.pretraining.corpus import RecordedRun, run_files
from fltom.reasoner.store import load_reasoner
from fltom.sweep.grid import cells, label


@pytest.fixture
def benchmark_module(monkeypatch):
    monkeypatch.syspath_prepend(REPOSITORY / "benchmarks")
    return importlib.import_module


def test_the_small_sweeps_hold_a_cell_for_every_claim(benchmark_module, tmp_path, capsys):
    claims = benchmark_module("paper.claims")
    claims.main(tmp_path)
    assert "Not run" in capsys.readouterr().out
    for path in (REPOSITORY / "configs/small").iterdir():
        figures = ["accuracy", "seconds_per_round", "attack_success_rate", "true_positive_rate", "false_positive_rate"]
        rows = [
            {flag: label(value) for flag, value in cell.items()}
            | {"status": "done", **dict.fromkeys(figures, 0.4 if cell["defense"] == "fltom" else 0.3)}
            for cell in cells(read_yaml(path))
        ]
        (tmp_path / path.stem).mkdir()
        write_csv(tmp_path / path.stem / "results.csv", list({key: 0 for row in rows for key in row}), rows)
    claims.main(tmp_path)
    shown = capsys.readouterr().out
    assert "Not run" not in shown
    assert "40.0; `fedavg` 30.0 | Holds" in shown and "30.0; `fltom` 40.0 | Does not hold" in shown
    assert "| `lie`, alone" + " | 40.0 / 40.0" * 4 + " |" in shown


def test_the_mean_ends_where_the_convergence_bound_says(benchmark_module):
    outcome = benchmark_module("paper.convergence").descend(27, "fixed")
    assert outcome.last == pytest.approx(0.9**2) and outcome.mean <= outcome.proved < outcome.stated


def test_the_ablation_trains_a_reasoner_for_each_row(benchmark_module, corpus, capsys):
    ablation = benchmark_module("ablation.run")
    Path("with-weights").mkdir()
    for path in run_files(corpus):
        if RecordedRun.load(path).recipe["reads"] == "weights":
            for copy in range(2):
                shutil.copy(path, f"with-weights/{path.stem}-{copy}.safetensors")
    ablation.main(["--corpus", "with-weights", "--epochs", "1", "--only", "beliefs"])
    assert "\n| The beliefs |" in capsys.readouterr().out
    (path,) = Path("runs/ablation").glob("beliefs/*/reasoner.safetensors")
    groups = {name.partition(".")[0] for name in load_reasoner(path)[0].inputs.features}
    assert "updates" in groups and not groups & {"outputs", "labelling", "claims"}


def test_the_published_table_marks_a_miss(benchmark_module):
    cells = benchmark_module("karimireddy.table").cells
    found = [cells([ours - 1, ours + 1], 50, deviation)[1] for ours, deviation in ((47, 0), (46, 0), (46, 2))]
    assert found == ["47.0 ± 1.4", "46.0 ± 1.4, a miss", "46.0 ± 1.4"]


def test_a_cell_of_byzfls_map_is_the_worst_attack_at_its_best_round(benchmark_module, tmp_path):
    byzfl = benchmark_module("byzfl.table")

    def played(defense, attack, first, later, rounds):
        scores = [{"accuracy": first if round < 50 else later} for round in range(rounds)]
        write_csv(tmp_path / "rounds.csv", ["accuracy"], scores)
        run = {"defense": defense, "attack": attack, "data.sybils": "2", "seed_everything": "1", "rounds": rounds}
        return byzfl.by_best_round(tmp_path, run | {"run": "."} | dict.fromkeys(byzfl.RATES, ""))

    runs = [
        played("x+nnm+trimmed-mean(length=2)", "a", 0.7, 0.3, 800),
        played("x+nnm+trimmed-mean(length=2)", "b", 0.1, 0.8, 100),
        played("fltom", "a", 0.1, 0.9, 100),
    ]
    assert "| 2 | 0.61 | not run | 0.700, `a` | at least 0.900, `a` |" in byzfl.table(runs)


@pytest.mark.parametrize("path", sorted(REPOSITORY.glob("benchmarks/*/sweep.yaml")), ids=lambda path: path.parent.name)
def test_the_benchmarks_sweeps_name_real_files(path, monkeypatch):
    monkeypatch.chdir(REPOSITORY)
    sweep = read_yaml(path)
    for config in {cell.get("config") or sweep["config"] for cell in cells(sweep)}:
        assert "data" in read_yaml(find_config(config, beside=path))


def test_the_committed_tables_are_those_of_the_committed_runs(benchmark_module):
    assert benchmark_module("write_tables").outdated() == [], "run `make tables`"


def test_the_suite_scores_harm_and_defense_against_the_yardstick_of_each_case(benchmark_module):
    scores = benchmark_module("suite.scores")

    def run(accuracy, caught="", dropped="0", success=""):
        rates = {"true_positive_rate": caught, "false_positive_rate": dropped}
        return {"accuracy": accuracy, "attack_success_rate": success} | rates

    clean = {"fedavg": run("0.8"), "fltom": run("0.79", dropped="0.02")}
    backdoor = {
        "fedavg": run("0.8", success="0.9"),
        "oracle": run("0.8", success="0.1"),
        "fltom": run("0.85", "0.6", "0.1", success="0.3"),
    }
    cases = [(None, clean), ("patch", backdoor)]
    page = scores.page([[scores.Result.of("a", *case, name) for name in ("fltom", "fedavg")] for case in cases])
    assert "| With the weights | 3.00 | 55.0 |" in page and "| From beliefs alone | 0.00 | -30.0 |" in page
    assert "| a | patch | 80.0 | 80.0 | 20.0 | 60.0 | 10.0 |" in page
