"""Tables, as people save them."""

import json
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import loaded, summary

from fltom.cli import run
from fltom.datamodules.federated import FederatedData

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
    parts = [(samples.inputs.tolist(), samples.targets.tolist()) for samples in (*data.shards, data.test)]
    return parts, data.description()


def test_text_and_missing_values_become_inputs():
    data = loaded(saved(), **OPTIONS)
    about = data.description()
    assert about["columns"] == ["age", "dose", "dose is missing", "ward=a", "ward=b"]
    assert (about["clients"], about["classes"]) == (["Bern", "Nyon", "Zürich"], ["None", "mild"])
    for client, shard in zip(about["clients"], data.shards, strict=True):
        values = shard.inputs * torch.tensor(about["std"]) + torch.tensor(about["mean"])
        for row, found, label in zip(
            (ROWS[number] for number in shard.ids), values.tolist(), shard.targets, strict=True
        ):
            expected = [float(row[1]), float(row[2] or about["mean"][1]), not row[2], row[3] == "a", row[3] == "b"]
            assert found == pytest.approx(list(map(float, expected)), abs=1e-3) and (row[0], row[4]) == (
                client,
                about["classes"][label],
            )
    assert data.own.splits["train"].inputs.mean(0).abs().max() < 1e-5


@pytest.mark.parametrize(
    "form",
    [
        {"delimiter": ";", "rows": with_dose(lambda cell: cell.replace(".", ",")), "top": "\ufeff", "end": "\r\n"},
        {
            "delimiter": ";",
            "rows": with_dose(lambda cell: cell and f"1.{cell[1:].replace('.', ',')} €"),
            "top": "sep=;\n",
        },
        {"delimiter": "\t", "name": "sites.tsv", "rows": with_dose(lambda cell: cell or "?")},
        {"delimiter": ", ", "rows": with_dose(lambda cell: cell or "N/A"), "end": "\r"},
        {"rows": with_dose(lambda cell: cell and f'"{float(cell):,}"')},
        {"top": "Trial 7,,,,\n,,,,\n", "rows": [*ROWS[:30], [""] * 5, HEADER, *ROWS[30:]]},
        {"delimiter": "\t", "rows": [[f'"{i}"', *row] for i, row in enumerate(ROWS)], "top": "# from R\n"},
        {"top": "Trial 7, Bern\nExported;today\n\n", "delimiter": ";"},
        {"header": ["Unnamed: 0", *HEADER], "rows": [[str(i), *row] for i, row in enumerate(ROWS)]},
        {"header": ["", "Unnamed: 0", *HEADER], "rows": [[str(i), str(i), *row] for i, row in enumerate(ROWS)]},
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
    assert all(torch.equal(shard.targets, (shard.ids % 5 > 0).long()) for shard in data.shards)


def test_files_may_order_their_columns_differently_and_name_a_test_split():
    saved(ROWS[:40], name="parts/train.csv")
    saved([row[::-1] for row in ROWS[40:]], [heading.title() for heading in HEADER[::-1]], ";", "parts/test.csv")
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
        ({"rows": with_dose(lambda cell: cell if cell.endswith("0") else "<0.5")}, {}, "'<0.5' in the column 'dose'"),
        ({"rows": [], "header": []}, {}, "empty"),
        ({"name": "sites.xlsx"}, {}, "not an .xlsx workbook"),
        ({"name": "sites.parquet"}, {}, "not a Parquet file"),
        ({"name": "sites.xls"}, {}, "save it as CSV, .xlsx or Parquet"),
        ({"rows": [*ROWS, ["Total", "", "9", "", "mild"]]}, {}, "line 62: the row 'Total' sums up"),
        ({"rows": [*ROWS, ["Nyon average", "1", "2", "", "-"], ["Mean:", "1", "2", "", "-"]]}, {}, "line 63: the row"),
        ({"rows": [*ROWS, ["Gesamt", "2970", "55386.5", "", "mild"]]}, {}, "line 62: the row 'Gesamt' sums up"),
        ({"rows": [*ROWS[:9], ["Bern", "18", "a", "mild"], *ROWS[9:]]}, {}, "line 11: it lacks a cell"),
        ({"rows": [*ROWS, ["Bern", "18", "a", "mild"]], "end": ",\n"}, {}, "line 62: it lacks a cell"),
        ({"rows": with_dose(lambda dose: dose and f"{dose} mg")}, {}, "line 3: '1001.5 mg' in the column 'dose'.*unit"),
        ({"rows": with_dose(lambda dose: dose and f"{dose}°C")}, {}, "'dose' is a number with a unit"),
        ({"rows": with_dose(lambda _: '"1,567"')}, {}, "line 2: '1,567' in the column 'dose'.*--data.decimal"),
        ({"rows": with_dose(lambda _: "1.567"), "delimiter": ";"}, {}, "--data.decimal"),
        ({"rows": [[*row[:3], '"', row[4]] for row in ROWS]}, {}, "line 2: a cell opens"),
        ({"header": [*HEADER[:2], "", *HEADER[3:]]}, {}, "'1001.5' in the column 'Unnamed: 2' has no heading"),
        ({"rows": [[row[0] * (i % 10 == 0), *row[1:]] for i, row in enumerate(ROWS)]}, {}, "line 3: .* is no client"),
        ({"rows": [[*row[:4], "01O"[i % 2 + (i == 7)]] for i, row in enumerate(ROWS)]}, {}, "line 9: 'O' in the"),
        ({"delimiter": " "}, {}, "give --data.separator"),
        ({}, {"separator": "::"}, "one character"),
        ({}, {"encoding": "klingon"}, "a name such as cp1250"),
    ],
)
@pytest.mark.filterwarnings("ignore:rows without")
def test_a_bad_table_is_named(form, options, message):
    with pytest.raises(ValueError, match=message):
        loaded(saved(**form), **OPTIONS | options)


def recoded(encoding, city="Zürich"):
    Path(saved()).write_bytes(Path("sites.csv").read_text("utf-8").replace("Zürich", city).encode(encoding))
    return "sites.csv"


@pytest.mark.parametrize("city", ["Zürich", "São Paulo", "Genève"])
def test_what_excel_saves_on_windows_is_read_and_the_encoding_is_named(city):
    expected = everything(loaded(recoded("utf-8", city), **OPTIONS))
    assert everything(loaded(recoded("utf-16", city), **OPTIONS)) == expected
    with pytest.warns(UserWarning, match="Windows-1252.*--data.encoding"):
        assert everything(loaded(recoded("cp1252", city), **OPTIONS)) == expected


@pytest.mark.parametrize(("encoding", "city"), [("cp1250", "Łódź"), ("gbk", "北京"), ("latin-1", "Genève")])
@pytest.mark.filterwarnings("error::UserWarning")
def test_the_encoding_that_is_given_holds_for_files_that_are_not_unicode(encoding, city):
    for stored_as in (encoding, "utf-8"):
        assert city in loaded(recoded(stored_as, city), **OPTIONS, encoding=encoding).own.clients


@pytest.mark.parametrize(("decimal", "dose"), [(".", 1567), (",", 1.567)])
def test_an_option_settles_an_ambiguous_number(decimal, dose):
    about = loaded(saved(with_dose(lambda _: '"1,567"')), **OPTIONS, decimal=decimal).description()
    assert about["mean"][about["columns"].index("dose")] == pytest.approx(dose)


def test_options_name_the_separator_and_a_header_of_years():
    expected = everything(loaded(saved(), **OPTIONS))
    assert everything(loaded(saved(delimiter=":"), **OPTIONS, separator=":")) == expected
    years = saved(header=["site", "2020", "2021", "ward", "outcome"])
    assert everything(loaded(years, label_column=5, client_column=1, header=True))[0] == expected[0]


def test_a_second_separator_that_fits_is_named():
    rows = [[row[1], f"{i},5", row[4]] for i, row in enumerate(ROWS)]
    with pytest.warns(UserWarning, match="read with ';'.*',' would also fit"):
        assert loaded(saved(rows, [], ";"), label_column=3).description()["columns"] == ["1", "2"]


def test_a_table_of_words_with_no_header_keeps_its_first_row():
    data = loaded(saved([[row[0], *row[3:]] for row in ROWS], []), label_column=3)
    assert sum(map(len, data.own.splits.values())) == 60


def test_a_short_table_may_have_a_title_and_a_footnote():
    expected = everything(loaded(saved(ROWS[:15]), **OPTIONS))
    with pytest.warns(UserWarning, match="only a remark.*line 18"):
        data = loaded(saved([*ROWS[:15], ["Source: Smith", "Jones"]], top="Trial 7, Bern\n"), **OPTIONS)
    assert everything(data) == expected


def frame():
    return pd.read_csv(saved(), keep_default_na=False, na_values=[""])


def workbook(**sheets):
    with pd.ExcelWriter("sites.xlsx") as writer:
        for name, table in sheets.items():
            table.to_excel(writer, sheet_name=name, index=False, startrow=2, startcol=1)
            writer.sheets[name]["A1"] = "Trial 7"
    return "sites.xlsx"


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("sites.parquet", lambda table: table.to_parquet("sites.parquet")),
        (
            "sites.parquet",
            lambda table: table.astype({"ward": "category"}).set_index("site").to_parquet("sites.parquet"),
        ),
        ("sites.xlsx", lambda table: table.to_excel("sites.xlsx")),
        ("sites.xlsx", lambda table: workbook(about=pd.DataFrame({"note": ["by Ann"]}), data=table)),
    ],
)
def test_parquet_and_workbooks_give_what_the_clean_file_does(name, save):
    save(frame())
    assert everything(loaded(name, **OPTIONS)) == everything(loaded("sites.csv", **OPTIONS))


def test_a_parquet_folder_is_one_table():
    frame().to_parquet("sites.parquet", partition_cols=["site"])
    data = loaded("sites.parquet", **OPTIONS)
    assert data.own.clients == ["Bern", "Nyon", "Zürich"] and sum(map(len, data.own.splits.values())) == 60


def test_a_number_that_a_workbook_stores_has_no_decimal_mark_to_doubt():
    about = loaded(workbook(data=frame().assign(dose=1.567, age="2,5")), **OPTIONS).description()
    assert about["mean"][:2] == pytest.approx([2.5, 1.567])


def test_of_several_sheets_that_fit_one_must_be_chosen():
    workbook(first=frame(), second=frame()[:30])
    for sheet, message in [(None, "sheets first, second: choose"), ("third", "are first, second")]:
        with pytest.raises(ValueError, match=message):
            loaded("sites.xlsx", **OPTIONS, sheet=sheet)
    for sheet in ("Second", 2):
        assert sum(map(len, loaded("sites.xlsx", **OPTIONS, sheet=sheet).own.splits.values())) == 30


def test_a_column_of_lists_is_named():
    frame().assign(embedding=[[1.0, 2.0]] * 60).to_parquet("sites.parquet")
    with pytest.raises(ValueError, match="'embedding' holds several values"):
        loaded("sites.parquet", **OPTIONS)
    assert loaded("sites.parquet", **OPTIONS, ignore_columns="embedding").task.shape == (5,)


@pytest.mark.parametrize("place", [0, 2, 5])
def test_a_quoted_note_may_hold_commas_and_line_breaks(place):
    table = frame()
    table.insert(place, "note", ['pale, tired, weak, "sad", cold, slow\nate, slept, walked, read, sang, left'] * 60)
    table.to_csv("notes.csv")
    assert everything(loaded("notes.csv", **OPTIONS, ignore_columns="note")) == everything(
        loaded("sites.csv", **OPTIONS)
    )


def test_text_columns_take_little_more_memory_than_their_inputs():
    rows = np.random.default_rng(0).integers(100, size=(2000, 10))
    saved([[*(f"w{word}" for word in row), "ab"[row[0] % 2]] for row in rows], [*"abcdefghij", "outcome"])
    own = FederatedData(root="sites.csv", label_column="outcome").own
    tracemalloc.start()
    width = own.task.shape[0]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert width == 1000 and peak < 1.5 * 4 * 2000 * width


def test_every_sites_file_is_read_whatever_its_kind():
    table = frame().drop(columns="site")
    for site in "abcde":
        saved([row[1:] for row in ROWS], HEADER[1:], name=f"clean/{site}.csv")
    for site in "ab":
        saved([row[1:] for row in ROWS], HEADER[1:], name=f"mixed/{site}.csv")
    table.to_csv("mixed/c.txt", sep="\t", index=False, encoding="utf-16")
    for name in ("d", "a", "~$d", "codebook"):  # a site, a copy, Excel's lock and a description
        table.to_excel(f"mixed/{name}.xlsx", index=False)
    table.to_parquet("mixed/e.parquet")
    Path("mixed/study.txt").write_text("The sites sent these in May, and we checked them.\n")
    with pytest.warns(UserWarning, match="not read as tables: a.xlsx, codebook.xlsx, study.txt"):
        data = loaded("mixed", label_column="outcome")
    assert everything(data) == everything(loaded("clean", label_column="outcome")) and data.clients == 5


@pytest.mark.parametrize("name", ["b.xls", "b.ods", "b.csv.gz"])
def test_a_site_that_cannot_be_read_is_named(name):
    Path(saved(name="sites/a.csv")).with_name(name).write_bytes(b"\0")
    with pytest.raises(ValueError, match=f"{name} cannot be read"):
        loaded("sites", label_column="outcome")


@pytest.mark.parametrize(
    ("names", "clients", "has_test_file"),
    [
        ("a val_verde", ["a", "val_verde"], False),
        ("a test-valley del_val", ["a", "del_val", "test-valley"], False),
        ("train_a test_a val_verde", ["a", "val_verde"], True),
        ("a b val_b", ["a", "b"], True),
        ("a b test_set", ["a", "b"], True),
        ("train_a train_b test_c", ["a", "b"], True),
    ],
)
@pytest.mark.filterwarnings("ignore:.*is read as the site")
def test_a_sites_name_may_hold_a_splits(names, clients, has_test_file):
    for name in names.split():
        saved(name=f"sites/{name}.csv")
    data = loaded("sites", label_column="outcome")
    assert data.own.clients == clients and (len(data.test) == len(ROWS)) == has_test_file


def test_a_table_is_not_learned_as_text():
    with pytest.raises(ValueError, match=r"looks like a table: give --data\.label_column"):
        loaded(saved(delimiter="\t", name="sites.txt"))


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
