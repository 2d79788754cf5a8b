"""CSV and TSV files, as people save them."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import loaded, summary

from fltom.cli import run

HEADER = ["site", "age", "dose", "ward", "outcome"]
ROWS = [
    [
        ["Bern", "Zürich", "Nyon"][i % 3],
        str(20 + i),
        "" if i % 9 == 0 else f"{1000 + 1.5 * i}",
        "ab"[i % 2],
        ["None", "mild"][i % 2],
    ]
    for i in range(60)
]
OPTIONS = {"label_column": "outcome", "client_column": "site"}


def saved(rows=ROWS, header=HEADER, delimiter=",", name="sites.csv", end="\n", top=""):
    Path(name).parent.mkdir(exist_ok=True)
    lines = [delimiter.join(row) for row in filter(None, [header, *rows])]
    Path(name).write_bytes((top + end.join(lines) + end).encode())
    return name


def with_dose(change):
    return [[*row[:2], change(row[2]), *row[3:]] for row in ROWS]


def everything(data):
    parts = [(it.inputs.tolist(), it.targets.tolist()) for it in (*data.shards, data.test)]
    return parts, data.description()


def test_text_and_missing_values_become_inputs():
    data = loaded(saved(), **OPTIONS)
    about = data.description()
    assert about["columns"] == ["age", "dose", "dose is missing", "ward=a", "ward=b"]
    assert (about["clients"], about["classes"]) == (["Bern", "Nyon", "Zürich"], ["None", "mild"])
    for client, shard in zip(about["clients"], data.shards, strict=True):
        values = shard.inputs * torch.tensor(about["std"]) + torch.tensor(about["mean"])
        for row, found, label in zip((ROWS[it] for it in shard.ids), values.tolist(), shard.targets, strict=True):
            expected = [float(row[1]), float(row[2] or about["mean"][1]), not row[2], row[3] == "a", row[3] == "b"]
            assert found == pytest.approx(list(map(float, expected)), abs=1e-3) and (row[0], row[4]) == (
                client,
                about["classes"][label],
            )
    assert data.own.splits["train"].inputs.mean(0).abs().max() < 1e-5


@pytest.mark.parametrize(
    "form",
    [
        {"delimiter": ";", "rows": with_dose(lambda it: it.replace(".", ",")), "top": "\ufeff", "end": "\r\n"},
        {"delimiter": ";", "rows": with_dose(lambda it: it and f"1.{it[1:].replace('.', ',')} €"), "top": "sep=;\n"},
        {"delimiter": "\t", "name": "sites.tsv", "rows": with_dose(lambda it: it or "?")},
        {"delimiter": ", ", "rows": with_dose(lambda it: it or "N/A"), "end": "\r"},
        {"rows": with_dose(lambda it: it and f'"{float(it):,}"')},
        {"top": "Trial 7,,,,\n,,,,\n", "rows": [*ROWS[:30], [""] * 5, HEADER, *ROWS[30:]]},
        {"delimiter": "\t", "rows": [[f'"{i}"', *row] for i, row in enumerate(ROWS)], "top": "# from R\n"},
        {"header": ["", *HEADER], "rows": [[str(i), *row] for i, row in enumerate(ROWS)]},
        {"rows": [*ROWS[:9], *([row[0].upper(), *row[1:4], f"{row[4].swapcase()} "] for row in ROWS[9:])]},
    ],
)
def test_a_spreadsheets_file_gives_what_the_clean_one_does(form):
    expected = everything(loaded(saved(), **OPTIONS))
    assert everything(loaded(saved(**form), **OPTIONS)) == expected


def test_a_file_for_each_site_with_no_header():
    for site in ("north", "south"):
        saved([[row[1], row[2] or "?", str(i % 5)] for i, row in enumerate(ROWS)], [], name=f"sites/{site}.data")
    data = loaded("sites", label_column=3, label_threshold=0)
    assert data.own.clients == ["north", "south"] and sum(map(len, data.own.splits.values())) == 120
    assert all(torch.equal(it.targets, (it.ids % 5 > 0).long()) for it in data.shards)


def test_files_may_order_their_columns_differently_and_name_a_test_split():
    saved(ROWS[:40], name="parts/train.csv")
    saved([row[::-1] for row in ROWS[40:]], [it.title() for it in HEADER[::-1]], ";", "parts/test.csv")
    data = loaded("parts", **OPTIONS, ignore_columns="dose")
    about = data.description()
    ages = (data.test.inputs * torch.tensor(about["std"]) + torch.tensor(about["mean"]))[
        :, about["columns"].index("Age")
    ]
    assert ages.tolist() == pytest.approx(list(range(60, 80))) and data.task.shape == (3,)


def test_rows_without_a_label_and_a_column_of_names_are_skipped_with_a_word():
    rows = [[f"patient {i}", *row[:4], row[4] if i != 5 else "NA"] for i, row in enumerate(ROWS)]
    with pytest.warns(UserWarning) as said:
        data = loaded(saved(rows, ["name", *HEADER]), **OPTIONS)
    assert "1, such as line 7" in str(said[0].message) and "'name' is skipped" in str(said[1].message)
    assert sum(map(len, data.own.splits.values())) == 59 and data.task.shape == (5,)


@pytest.mark.parametrize(
    ("form", "options", "message"),
    [
        ({}, {"label_column": None}, "--data.label_column; the columns are site, age"),
        ({}, {"label_column": "result"}, "'result', and the columns of sites.csv are site"),
        ({}, {"label_column": "dose"}, "--data.task regression"),
        ({}, {"task": "regression"}, "line 2: 'None' in the column 'outcome' is not a number"),
        ({}, {"inputs": "raw"}, "inputs would have no effect on a table"),
        ({}, {"label_threshold": 0}, "not for text"),
        ({}, {"min_samples": 21}, "no client"),
        ({"header": [*HEADER[:3], "Age", "outcome"]}, {}, "two columns named 'age'"),
        ({"rows": [*ROWS, ["Bern", "<18", "1", "a", "mild"]]}, {}, "line 62: '<18' in the column 'age'"),
        ({"rows": [*ROWS, ["Bern", "18", "1", "5", "a", "mild"]]}, {}, "line 62: it has more than 5 cells"),
        ({"rows": with_dose(lambda _: "1,234"), "delimiter": "\t"}, {}, "decimals or thousands"),
        ({"rows": [[*row[:3], '"5 nail', row[4]] for row in ROWS]}, {}, "line 2: a cell opens"),
        ({"rows": with_dose(lambda it: it if it.endswith("0") else "<0.5")}, {}, "'<0.5' in the column 'dose'"),
        ({"rows": [], "header": []}, {}, "empty"),
        ({"name": "sites.xlsx"}, {}, "CSV UTF-8"),
    ],
)
@pytest.mark.filterwarnings("ignore:rows without")
def test_a_bad_table_is_named(form, options, message):
    with pytest.raises(ValueError, match=message):
        loaded(saved(**form), **OPTIONS | options)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_named(encoding):
    Path(saved()).write_text(Path("sites.csv").read_text("utf-8"), encoding)
    with pytest.raises(ValueError, match="not UTF-8"):
        loaded("sites.csv", **OPTIONS)


def test_a_cell_may_begin_with_a_hash_and_a_files_name_may_end_in_its_split():
    rows = [[f"# {i % 3}", row[4]] for i, row in enumerate(ROWS)]
    for name in ("a_train", "a_test", "b_train", "c-test"):
        saved(rows, ["# of room", "outcome"], name=f"sites/{name}.csv")
    data = loaded("sites", label_column="outcome")
    assert data.own.clients == ["a", "b"] and len(data.test) == 120 and data.task.shape == (3,)


def test_several_label_columns():
    rows = [[row[1], ["no", "Yes"][i % 2], str(int(i % 3 == 0))] for i, row in enumerate(ROWS)]
    data = loaded(saved(rows, ["age", "cough", "fever"]), label_column=["cough", "fever"], task="multi-label")
    expected = np.stack([data.test.ids % 2 == 1, data.test.ids % 3 == 0], 1)
    assert data.own.classes == ["cough", "fever"] and np.array_equal(data.test.targets, expected)


def test_three_flags_train_a_table_and_an_own_model_gets_its_width(capsys):
    flags = ["--data.root", saved(), "--data.label_column", "outcome", "--data.client_column", "site"]
    run("federate", [*flags, "--trainer.max_epochs", "8"])
    folder = Path("runs/federate/version_0")
    assert summary(folder)["accuracy"] > 0.9 and "network: mlp" in (folder / "config.yaml").read_text()
    assert json.loads((folder / "data.json").read_text())["clients"][2] == "Zürich"
    run("federate", ["--ckpt_path", str(folder / "last.ckpt"), "--trainer.max_epochs", "9"])
    run("explain", [str(folder), "--client", "Bern", "--round", "8"])
    Path("table_net.py").write_text(
        "from torch import nn\nNet = lambda num_classes, in_features=99: nn.Linear(in_features, num_classes)"
    )
    run("federate", [*flags, "--trainer.max_epochs", "1", "--model.network", "table_net.Net"])
    assert summary(folder.with_name("version_2"))["rounds"] == 1 and "The plot is" in capsys.readouterr().out
