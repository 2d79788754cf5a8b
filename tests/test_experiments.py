"""The sweep files of the docs and of the paper, and the programs that read their results."""

import importlib

import pytest
from helpers import REPOSITORY

from fltom.cli.parser import find_config, read_yaml
from fltom.core.storage import write_csv
from fltom.sweep.grid import cells, label


@pytest.fixture
def benchmark_module(monkeypatch):
    monkeypatch.syspath_prepend(REPOSITORY / "benchmarks")
    return importlib.import_module


def test_the_small_sweeps_hold_a_cell_for_every_claim(benchmark_module, tmp_path, capsys):
    claims = benchmark_module("claims")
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
    outcome = benchmark_module("convergence").descend(27, "fixed")
    assert outcome.last == pytest.approx(0.9**2) and outcome.mean <= outcome.proved < outcome.stated


def test_the_ablation_has_a_row_for_each_group_of_inputs(benchmark_module, corpus, capsys):
    benchmark_module("ablation").main(corpus)
    rows = {line.split(" | ")[0]: line for line in capsys.readouterr().out.splitlines()[2:]}
    assert len(rows) == len(benchmark_module("ablation").ROWS) and "| `pairs`" in rows


def test_the_published_table_marks_a_miss(benchmark_module):
    cell = benchmark_module("karimireddy").cell
    assert [cell([it - 1, it + 1], 50, spread).endswith("miss") for it, spread in ((47, 0), (46, 0), (46, 2))] == [
        False,
        True,
        False,
    ]


def test_the_field_table_takes_each_gap_within_a_seed(benchmark_module, capsys):
    scores = {("oracle", "1"): 90, ("oracle", "2"): 50, ("fltom", "1"): 87, ("fedavg", "1"): 70, ("fedavg", "2"): 40}
    shared = {"federation": "a", "attack": "ls", "caught": "80", "dropped": "1", "most_missed": "", "sole_recall": ""}
    rows = [shared | {"defense": defense, "seed": seed, "score": str(it)} for (defense, seed), it in scores.items()]
    benchmark_module("field.table").print_table([*rows, rows[0] | {"defense": "fltom(trusted=2)"}])
    shown = capsys.readouterr().out
    assert "| a | `ls` | 2, `fltom` 1 | 70.0 | -3.0 | -15.0 | 80.0 | 1.0 |" in shown
    assert "| a | `ls`, `fltom(trusted=2)` | 2, `fltom` 1 | 70.0 | +0.0 | -15.0 |" in shown


@pytest.mark.parametrize("name", ["field/sweep.yaml", "real-table.yaml", "karimireddy-table.yaml"])
def test_the_benchmarks_sweeps_name_real_files(name, monkeypatch):
    monkeypatch.chdir(REPOSITORY)
    sweep = read_yaml(REPOSITORY / "benchmarks" / name)
    for config in {cell.get("config") or sweep["config"] for cell in cells(sweep)}:
        assert "data" in read_yaml(find_config(config))


def test_the_committed_tables_are_those_of_the_committed_runs(benchmark_module):
    assert benchmark_module("write_tables").outdated() == [], "run `make tables`"
