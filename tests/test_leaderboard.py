from itertools import product
from pathlib import Path

import pytest
from helpers import code_blocks

from fltom.cli import leaderboard, run
from fltom.cli.names import ATTACK
from fltom.cli.parser import read_yaml
from fltom.leaderboard import cases, data
from fltom.leaderboard.losses import Loss, measure, read_losses, write_losses
from fltom.leaderboard.ranking import standings
from fltom.report.comparison import Comparison
from fltom.report.layout import Layout
from fltom.report.runs import Run


def played(defense, accuracy=None, success=None, **others):
    figures = {"accuracy": accuracy, "attack_success_rate": success, "seconds_per_round": 2}
    summary = {name: value for name, value in figures.items() if value is not None}
    return Run("badnets", defense, seed="1", summary=summary, **others)


def test_a_loss_is_the_score_or_a_backdoors_gain_and_a_refused_case_is_fedavgs():
    fedavg, oracle = played("fedavg", 0.8, 0.9), played("oracle", 0.8, 0.02)
    runs = [played("a", 0.75, 0.03), played("a", 0.8, 0.5), played("a", status="failed")]
    losses = [measure("case", own, fedavg, oracle) for own in runs]
    assert [(loss.column, loss.points, loss.cost) for loss in losses] == [
        ("backdoor", 5, 1),
        ("backdoor", 48, 1),
        ("backdoor", 88, None),
    ]
    clean = played("fedavg", 0.8)
    assert measure("case", played("diverged"), clean, clean)[3:5] == ("clean", 80)


def test_a_repaired_run_is_compared_with_the_yardsticks_last_round_here_and_in_a_report():
    for name, repaired in (("oracle", ""), ("repaired", 1)):
        Path(name).mkdir()
        Path(name, "rounds.csv").write_text(f"accuracy,attack_success_rate,repaired\n0.6,0.3,{repaired}\n0.8,0.1,\n")
    oracle = played("oracle", 0.7, 0.2, folder=Path("oracle"))
    plain, repaired = played("plain", 0.75, 0.2), played("repaired", 0.75, 0.2, folder=Path("repaired"))
    assert [measure("case", run, oracle, oracle).points for run in (plain, repaired)] == [0, 10]
    report = Comparison([oracle, plain, repaired], Layout())
    assert [report.value(run, "gap") for run in (plain, repaired)] == pytest.approx([0.05, -0.05])
    assert report.value(repaired, "worst gap") == pytest.approx(-0.1)


def losses_of(points):
    """From each defense's points in a clean, an untargeted and a backdoored case, on two seeds."""
    return [
        Loss(defense, column, seed, column, by_seed[seed], 0, 1)
        for defense, own in points.items()
        for column, by_seed in zip(("clean", "untargeted", "backdoor"), own, strict=True)
        for seed in (0, 1)
    ]


def test_all_three_columns_count_and_harm_counts_double():
    points = {"harmful": [(10, 10), (10, 10), (10, 10)], "gentle": [(0, 0), (2, 6), (30, 30)]}
    gentle, harmful = standings(losses_of(points))
    assert (gentle.defense, gentle.expected, gentle.interval) == ("gentle", 8.5, (8, 9))
    assert (gentle.first, gentle.above_next, gentle.worst, gentle.worst_case) == (1, 1, 30, "backdoor")
    assert (harmful.expected, harmful.first, harmful.above_next) == (10, 0, None)


def test_a_lead_that_depends_on_the_seed_holds_in_only_some_draws():
    lucky, steady = standings(losses_of({"steady": [(3, 3)] * 3, "lucky": [(0, 4)] * 3}))
    assert lucky.first == lucky.above_next == pytest.approx(0.75, abs=0.04)
    assert steady.first == pytest.approx(0.25, abs=0.04)


def test_the_cases_name_real_things_and_every_shipped_row_has_them_all():
    listed = cases.standard_cases()
    for case in listed:
        ATTACK.resolve(case.flags["attack"])
        assert "model" in read_yaml(Path(case.cell("fedavg", 1, {case.data: Path()})["config"]))
    shipped = read_losses(cases.FOLDER / "losses.csv")
    defenses = {loss.defense for loss in shipped}
    assert defenses <= set(leaderboard.ENTRANTS)
    wanted = product(defenses, (case.name for case in listed), cases.SEEDS)
    assert sorted(loss[:3] for loss in shipped) == sorted(wanted)


def test_all_missing_data_is_named_before_anything_is_played(capsys):
    with pytest.raises(SystemExit):
        run("leaderboard", ["--defense", "median"])
    shown = capsys.readouterr().err
    assert all(name in shown for name in ("cifar-10", "mnist", "processed.va.data", "parkinsons_updrs", "download"))
    assert not Path("runs").exists()


def test_an_own_defense_and_attack_are_played_and_the_shipped_rows_are_not(monkeypatch, capsys):
    attack, defense = code_blocks("docs/extending.md", "python")
    Path("ranked.py").write_text(attack + defense)
    Path("board/federations").mkdir(parents=True)
    Path("board/federations/tiny.yaml").write_text("{data: {clients: 5}, trainer: {max_epochs: 1}}")
    Path("board/cases.yaml").write_text("tiny: {data: digits, attacks: [{attack: badnets}]}")
    shipped = [
        Loss("fedavg", "tiny: none", 1, "clean", 0, 0, 1),
        Loss("fedavg", "tiny: badnets", 1, "backdoor", 999, 0, 1),
    ]
    outdated = [loss._replace(defense="fltom", reasoner="another") for loss in shipped]
    write_losses(Path("board/losses.csv"), shipped + outdated)
    monkeypatch.setattr(cases, "FOLDER", Path("board"))
    monkeypatch.setattr(cases, "SEEDS", [1])
    monkeypatch.setattr(data, "prepare", lambda *_, **__: {"digits": Path("data")})
    run("leaderboard", ["--defense", "ranked.DropLongest", "--attack", "ranked.FlipLabels"])
    shown = capsys.readouterr().out
    assert "| 1. ranked.DropLongest |" in shown and "| 999.0, tiny: badnets |" in shown and "fltom |" not in shown
    assert len(read_losses(Path("runs/leaderboard/losses.csv"))) == 6
    assert "Not played yet: fltom, " in Path("runs/leaderboard/leaderboard.html").read_text("utf-8")
