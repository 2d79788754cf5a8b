"""The sweep files of the docs and of the paper, and the programs that read their results."""

import importlib
import shutil
from collections import Counter
from pathlib import Path

import pytest
from helpers import REPOSITORY, code_blocks

from fltom.cli.parser import find_config, read_yaml
from fltom.core.storage import read_csv, write_csv
from fltom.pretraining.corpus import RecordedRun, run_files
from fltom.reasoner.store import load_reasoner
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


@pytest.mark.parametrize(
    "name",
    [
        *(f"{name}/sweep.yaml" for name in ("field", "repair", "rounds", "secure")),
        "leaderboard/cases.yaml",
        "real-table.yaml",
        "karimireddy-table.yaml",
        "resnet34-table.yaml",
    ],
)
def test_the_benchmarks_sweeps_name_real_files(name, monkeypatch):
    monkeypatch.chdir(REPOSITORY)
    sweep = read_yaml(REPOSITORY / "benchmarks" / name)
    for config in {cell.get("config") or sweep["config"] for cell in cells(sweep)}:
        assert "data" in read_yaml(find_config(config))


def test_the_committed_tables_are_those_of_the_committed_runs(benchmark_module):
    assert benchmark_module("write_tables").outdated() == [], "run `make tables`"


DONE = {"status": "done", "cost": "2", "success": ""}


def test_the_leaderboard_counts_a_backdoor_as_a_loss_and_a_refused_case_as_fedavgs(benchmark_module):
    figures = {  # the score and the success: with no attack, under label shift, and under a backdoor
        "oracle": [None, ("80", ""), ("80", "2")],
        "fedavg": [("82", ""), ("70", ""), ("80", "92")],
        "strict": [("76", ""), ("77", ""), ("75", "3")],
        "partial": [("82", ""), ("", ""), "refused"],
    }
    rows = [
        {"defense": defense, "case": case, "seed": "1"}
        | ({"status": "refused", "cost": ""} if it == "refused" else DONE | {"score": it[0], "success": it[1]})
        for defense, own in figures.items()
        for case, it in zip(("none", "ls", "badnets"), own, strict=True)
        if it
    ]
    assert benchmark_module("leaderboard.ranking").standings(rows) == [
        (("strict", 5, "badnets", 4, 6, 2, 0, 1), 1, 1),
        (("fedavg", 90, "badnets", 50, 0, 2, 0, 1), 2, 2),
        (("partial", 90, "badnets", 85, 0, 2, 1, 1), 2, 3),
    ]


def test_the_leaderboard_takes_each_loss_within_a_seed_and_gives_the_upper_half_every_seed(benchmark_module):
    board = benchmark_module("leaderboard.__main__")
    scores = {"oracle": [90, 50, 70], "fedavg": [60, 20, 40], "good": [88, 44], "fair": [70], "poor": [10]}
    rows = [
        DONE | {"defense": defense, "case": case, "seed": seed, "score": str(score)}
        for defense, own in scores.items()
        for seed, score in zip(board.SEEDS, own, strict=False)
        for case in ("ls", "none")[: 1 if defense == "oracle" else 2]
    ]
    assert [(it.defense, it.worst, it.seeds) for it, *_ in board.standings(rows)][:2] == [
        ("good", 4, 2),
        ("fair", 20, 1),
    ]
    assert board.unplayed([*scores, "new"], rows) == [("new", "202")]
    assert board.unplayed(list(scores), rows) == [("good", "204"), ("fair", "203"), ("fair", "204")]


def test_the_committed_leaderboard_has_every_defense_in_every_case(benchmark_module):
    board = benchmark_module("leaderboard.__main__")
    rows = read_csv(board.COMMITTED)
    assert board.unplayed(list(board.DEFENSES), rows) == []
    played = Counter((it["defense"], it["seed"]) for it in rows if it["defense"] != "oracle")
    assert set(played.values()) == {len(cells(read_yaml(board.CASES)))}


def test_the_leaderboard_plays_an_own_defense_and_reuses_the_rest(benchmark_module, monkeypatch, capsys):
    board = benchmark_module("leaderboard.__main__")
    Path("ranked.py").write_text(code_blocks("docs/extending.md", "python")[1])
    Path("cases.yaml").write_text(
        "grid: {config: quickstart.yaml, attack: [none, ls], malicious: 0.2, trainer.max_epochs: 1}"
    )
    cases = [("fedavg", "none"), ("fedavg", "ls"), ("oracle", "ls")]
    stored = DONE | {"seed": "202", "score": 99}
    rows = [{"defense": defense, "case": f"quickstart: {attack} by 20%"} | stored for defense, attack in cases]
    write_csv(Path("committed.csv"), list(rows[0]), rows)
    for name, value in {"CASES": Path("cases.yaml"), "COMMITTED": Path("committed.csv"), "DEFENSES": []}.items():
        monkeypatch.setattr(board, name, value)
    monkeypatch.setattr(board, "SEEDS", ["202"])
    board.main(["--defense", "ranked.DropLongest", "--out", "board"])
    shown = capsys.readouterr().out
    assert "| 1 | `fedavg` | 1 | 0.0 (1) |" in shown and "| 2 | `ranked.DropLongest` |" in shown
    assert [it["status"] for it in read_csv(Path("board/leaderboard.csv"))] == ["done"] * 5
    assert Path("board/leaderboard.png").is_file()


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
    page = scores.markdown([[scores.Result.of("a", *case, name) for name in ("fltom", "fedavg")] for case in cases])
    assert "| With the weights | 3.00 | 55.0 |" in page and "| From beliefs alone | 0.00 | -30.0 |" in page
    assert "| a | patch | 80.0 | 80.0 | 20.0 | 60.0 | 10.0 |" in page
