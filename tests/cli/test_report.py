import base64
import csv
import re
import shutil
import subprocess
from itertools import pairwise
from pathlib import Path

import pytest
from helpers import code_blocks, federate
from lxml import html

from fltom.cli import run
from fltom.core.storage import read_csv, write_csv
from fltom.report import charts

ODD = "=<script>alert(1)</script> | $x_1$ & 50%"


def report(folder, *flags):
    run("report", [str(folder), *flags])
    return html.fromstring((Path(folder) / "report.html").read_text("utf-8"))


def cells(page, name):
    return [[cell.text_content() for cell in row] for row in page.get_element_by_id(name).iter("tr")]


def sweep(*runs):
    """A sweep's table, from each run's attack, defense, seed, and accuracy or status."""
    rows = [
        {"attack": attack, "defense": defense, "seed_everything": seed, "trainer.max_epochs": 5}
        | ({"status": result} if isinstance(result, str) else {"status": "done", "accuracy": result})
        | {"format_version": 1}
        for attack, defense, seed, result in runs
    ]
    columns = ["attack", "defense", "seed_everything", "trainer.max_epochs", "status", "accuracy", "format_version"]
    write_csv(Path("results.csv"), columns, rows)
    return report(".")


def test_gaps_are_taken_seed_by_seed_from_any_oracle_with_the_same_attackers():
    oracle = [("ls", "oracle", 1, 0.5), ("ls", "oracle", 2, 0.7), ("none", "fedavg", 1, 0.9)]
    median = [
        ("ls", "median", 1, 0.49),
        ("ls", "median", 2, 0.67),
        ("+rn", "median", 1, 0.3),
        ("none", "median", 1, 0.8),
    ]
    page = sweep(*oracle, *median)
    assert [row[-1] for row in cells(page, "gap")] == ["median", "-2.0 ± 1.4", "-10.0", "-20.0"]
    assert cells(page, "accuracy")[1] == ["ls", "60.0 ± 14.1", "", "58.0 ± 12.7"]
    assert cells(page, "worst-case")[-1] == ["median", "-20.0", "+rn", "3 of 3"]


def test_a_backdoors_gain_can_be_the_worst_case():
    figures = [("sig", "oracle", 0.8, 0.05), ("sig", "median", 0.8, 0.95), ("ls", "median", 0.6, "")]
    columns = ["attack", "defense", "accuracy", "attack_success_rate"]
    rows = [dict(zip(columns, own, strict=True)) | {"status": "done", "format_version": 1} for own in figures]
    write_csv(Path("results.csv"), [*columns[:2], "status", *columns[2:], "format_version"], rows)
    assert cells(report("."), "worst-case")[-1] == ["median", "-90.0", "sig", "2 of 2"]


def test_an_unfinished_sweep_has_its_gaps_marked():
    page = sweep(("ls", "oracle", 1, 0.5), ("ls", "oracle", 2, "pending"), ("ls", "median", 1, "failed"))
    assert cells(page, "accuracy")[1] == ["ls", "50.0 (1 of 2)", "failed"]
    assert [row[3] for row in cells(page, "missing")[1:]] == ["pending", "failed"]
    assert page.xpath("//section/@id")[-1] == "missing" and page.xpath("//a/@href") == ["#missing"]


def test_a_gap_without_its_oracle_is_marked():
    done = [("ls", "oracle", 1, 0.5), ("ls", "median", 1, 0.4), ("ls", "median", 2, 0.4), ("none", "median", 1, 0.6)]
    page = sweep(*done, ("ls", "oracle", 2, "pending"))
    assert [row[-1] for row in cells(page, "gap")[1:]] == ["-10.0 (1 of 2)", "no oracle"]
    assert "-10.0*" in base64.b64decode(page.xpath("//img/@src")[0].partition(",")[2]).decode()
    page = sweep(("ls", "oracle", 1, 0.5), ("ls", "median", 1, "pending"))
    assert page.xpath("//*[@id='heat-map']/h2/text()") == ["Accuracy at a glance"]


def test_runs_that_were_never_scored_leave_no_blank_row():
    page = sweep(("rates-only", "median", 1, None), ("ls", "median", 1, 0.5), ("ls", "fedavg", 1, 0.4))
    assert cells(page, "accuracy")[1:] == [["ls", "50.0", "40.0"]]
    assert page.xpath("//*[@id='accuracy']//b/text()") == ["50.0"]
    assert "rates-only" not in base64.b64decode(page.xpath("//img/@src")[0].partition(",")[2]).decode()


def test_long_names_under_a_narrow_heat_map_stay_apart(monkeypatch):
    figures, draw = [], charts.heat_map
    monkeypatch.setattr(charts, "heat_map", lambda *args: figures.append(draw(*args)) or figures[-1])
    attacks = [f"lie(noise=0.{digit}), trainer.max_epochs=20, malicious=0.033" for digit in range(9)]
    sweep(*((attack, defense, 1, 0.5) for attack in attacks for defense in ("fedavg", "median")))
    report(".", "--width", "column")
    figure = figures[-1]
    figure.draw_without_rendering()
    boxes = [text.get_window_extent() for text in figure.axes[0].get_xticklabels()]
    assert len(boxes) == 9 and all(left.x1 <= right.x0 for left, right in pairwise(boxes))
    assert min(box.y0 for box in boxes) >= 0


def test_a_later_report_removes_its_outdated_files_and_no_others():
    sweep(("ls", "median", 1, "pending"))
    Path("report/notes.md").write_text("mine")
    assert Path("report/missing.md").exists()
    sweep(("ls", "median", 1, 0.5))
    assert {path.stem for path in Path("report").iterdir()} == {
        "accuracy",
        "accuracy-float",
        "all",
        "by-run",
        "by-round",
        "notes",
    }


def test_a_sweep_is_read_with_its_configs_attack_and_its_first_finished_seed():
    folder = federate("--attack", "rnp", "--defense", "fltom")
    row = {"defense": "fltom", "seed_everything": 1, "status": "pending", "format_version": 1}
    done = row | {"seed_everything": 2, "status": "done", "run": folder}
    write_csv(Path("results.csv"), list(done), [row, done])
    assert report(".").xpath("//*[@id='verdicts-1']/h2/text()") == ["Verdicts of fltom under rnp, seed 2"]


def test_names_stay_text_in_every_format():
    page = sweep((ODD, "oracle", 1, 0.5), (ODD, ODD, 1, 0.4))
    assert cells(page, "gap")[1] == [ODD, "0.0", "-10.0"] and not page.xpath("//script")
    with Path("report/gap.csv").open(encoding="utf-8-sig") as file:
        assert list(csv.reader(file))[1] == [f"'{ODD}", "0.0", "-10.0"]
    assert r"=\<script\>alert(1)\</script\> \| \$x\_1\$ \& 50%" in Path("report/gap.md").read_text("utf-8")
    assert r"\textbar{} \$x\_1\$ \& 50\% & 0.0" in Path("report/gap.tex").read_text("utf-8")
    image = base64.b64decode(page.xpath("//img/@src")[0].partition(",")[2]).decode()
    assert "$x_1$ &amp; 50%" in " ".join(re.findall(r">([^<]*)</text>", image)) and "<script" not in image


def test_a_run_gets_a_page_that_needs_no_other_file():
    folder = federate("--attack", "rnp,ls", "--malicious", 0.3, "--defense", "fltom+nnm")
    page = report(folder.parent)
    assert cells(page, "accuracy")[0] == ["Attack", "fltom+nnm"] and cells(page, "accuracy")[1][0] == "rnp,ls"
    assert sum(int(count) for row in cells(page, "intentions-1")[1:] for count in row[1:]) == 7 * 2
    assert {path.stem for path in folder.parent.glob("report/*.pdf")} == {
        "accuracy-by-round",
        "roc",
        "verdicts-1",
        "time",
    }
    assert all(re.match("data:", link) for link in page.xpath("//@src | //@href"))
    assert f"The run is {folder.name}" in page.text_content()
    (folder / "summary.json").unlink()
    assert cells(report(folder), "missing")[1][3] == "unfinished"


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (None, "holds no run"),
        ("a,b\n1,2\n", "not a table that"),
        ("attack,status,format_version\nls,done,2\n", "format version 2"),
        ("attack,status,accuracy,format_version\nls,done,high,1\n", "line 2"),
    ],
)
def test_a_folder_that_is_no_result_is_refused(table, message, capsys):
    if table:
        Path("results.csv").write_text(table)
    with pytest.raises(SystemExit) as stopped:
        report(".")
    assert message in str(stopped.value) + capsys.readouterr().err


@pytest.fixture
def grid():
    """Two defenses and the oracle, under two attacks and two skews, with two seeds."""
    accuracy = {"oracle": 0.9, "median": 0.6, "fltom": 0.8}
    rows = [
        {"attack": attack, "defense": defense, "data.alpha": alpha, "seed_everything": seed, "status": "done"}
        | {"accuracy": score - seed / 100, "loss": score, "true_positive_rate": float(defense == "oracle")}
        | {"format_version": 1}
        for attack in ("ls", "lie(z=2)")
        for defense, score in accuracy.items()
        for alpha in (0.1, 0.5)
        for seed in (1, 2)
    ]
    write_csv(Path("results.csv"), list(rows[0]), rows)


def test_the_user_lays_out_the_table(grid):
    names = ["--names", "fltom=FLToM", "lie(z=2)=LIE", "data.alpha=Skew", "--order", "fltom", "lie(z=2)"]
    page = report(".", "--rows", "defense", "--columns", "attack", "--metric", "accuracy", "loss", *names)
    assert cells(page, "accuracy")[:2] == [["Defense", "LIE", "ls"], ["FLToM, Skew=0.1", "78.5 ± 0.7", "78.5 ± 0.7"]]
    assert page.xpath("//*[@id='accuracy']//b/text()") == ["78.5 ± 0.7"] * 4 and not page.xpath("//*[@id='gap']")
    assert page.xpath("//*[@id='loss']//b/text()") == ["0.600 ± 0.000"] * 4
    text = Path("report/accuracy-float.tex").read_text("utf-8")
    assert r"\toprule" in text and r"\bfseries\boldmath 78.5" in text and "over 2 seeds" in text
    first = read_csv(Path("report/by-run.csv"))[4]
    assert (first["defense"], first["data.alpha"], float(first["gap"])) == ("median", "0.1", pytest.approx(-0.3))


def test_a_rule_that_never_rejects_gets_a_dash_and_a_filter_that_misses_gets_zero(grid):
    assert cells(report("."), "true-positive-rate")[1][1:] == ["100.0 ± 0.0", "\N{EN DASH}", "0.0 ± 0.0"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--rows alpha", "made of attack, defense, data.alpha"),
        ("--rows attack --columns attack", "in both"),
        ("--metric f1", "they have gap, accuracy, loss"),
        ("--order medain", "no run has 'medain'"),
        ("--names fltom", "OLD=NEW"),
        ("--names fltom=median", "both be called 'median'"),
        ("--width nan", "from 2 to 50 inches"),
    ],
)
def test_a_layout_that_does_not_fit_is_refused(grid, flags, message, capsys):
    with pytest.raises(SystemExit):
        report(".", *flags.split())
    assert message in capsys.readouterr().err and not Path("report").exists()


def test_an_own_defenses_scores_give_a_curve_in_a_figure_of_one_column():
    Path("scoring.py").write_text(code_blocks("docs/extending.md", "python")[1])
    folder = federate("--attack", "rnp", "--defense", "scoring.DropLongest")
    image = report(folder, "--width", "column").xpath("//*[@id='roc']/img/@src")[0]
    image = base64.b64decode(image.partition(",")[2]).decode()
    assert "AUC 1.000" in image and 'width="237.6pt"' in image
    assert [row["round"] for row in read_csv(folder / "report/by-round.csv")] == ["1", "2"]


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="there is no pdflatex here")
def test_every_part_compiles_in_two_columns():
    sweep(("(a)", "oracle", 1, 0.5), ("(a)", ODD, 1, 0.4), ("[b]", ODD, 1, 0.4))
    result = subprocess.run(["pdflatex", "-halt-on-error", "report/all.tex"], capture_output=True, text=True)
    assert result.returncode == 0 and "Overfull" not in result.stdout, result.stdout
