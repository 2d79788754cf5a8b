import json
import unicodedata
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import exported, federate, summary
from PIL import Image
from sklearn.datasets import load_breast_cancer

from fltom.datamodules.federated import FederatedData
from fltom.datamodules.own.images import read_images

COLOURS = {"rot": (250, 0, 0), "grün": (0, 250, 0), "青": (0, 0, 250)}
NETS = """
from types import SimpleNamespace
from torch import nn

class Net(nn.Module):
    def __init__(self, num_classes, width=4):
        super().__init__()
        self.conv, self.drop, self.out = nn.Conv2d(3, width, 5, 4), nn.Dropout(0.1), nn.LazyLinear(num_classes)

    def forward(self, x):
        return SimpleNamespace(logits=self.out(self.drop(self.conv(x).view(len(x), -1))))
"""


def draw(folder, count=14, names=COLOURS):
    for name in names:
        (place := Path(folder, name)).mkdir(parents=True, exist_ok=True)
        for number in range(count):
            mode, suffix = [("RGB", ".JPG"), ("RGBA", ".png"), ("P", ".gif"), ("CMYK", ".tif")][number % 4]
            image = Image.new("RGB", (20 + number, 50 - number), COLOURS[unicodedata.normalize("NFC", name)])
            image.convert(mode).save(place / f"bild é {number}{suffix}")


def load(root="mine", **options):
    data = FederatedData(dataset="classification", root=str(root), **options)
    data.setup("fit")
    return data


def assert_colours_match(data):
    for samples in (*data.shards, data.test):
        expected = torch.tensor([COLOURS[data.own.classes[label]] for label in samples.targets]) / 255
        torch.testing.assert_close(samples.inputs.mean((2, 3)), expected, atol=0.05, rtol=0)


def run(*args):
    own = ["--data.root", "mine", "--data.clients", 3, "--trainer.max_epochs", 3, "--trainer.default_root_dir", "runs"]
    return federate("--config", "classification.yaml", *own, *args)


def test_a_folder_by_class_with_strays_and_mixed_images():
    draw("mine")
    for stray in ("Thumbs.db", "rot/notes.txt", "rot/._bild.jpg", ".ipynb_checkpoints/a.png", "__MACOSX/rot/a.png"):
        Path("mine", stray).parent.mkdir(parents=True, exist_ok=True)
        Path("mine", stray).write_text("no image")
    Image.new("L", (9, 9)).save("mine/cover.png")
    with pytest.warns(UserWarning, match="skipped: 1, such as mine/cover.png"):
        data = load()
    assert data.own.classes == sorted(COLOURS) and (data.clients, data.task.shape) == (10, (3, 32, 32))
    assert sum(map(len, data.own.splits.values())) == 42
    assert_colours_match(data)


def test_grey_sixteen_bit_and_rotated_images():
    draw("mine")
    Path("mine/x").mkdir()
    Image.new("I;16", (8, 8), 32768).save("mine/x/deep.png")
    exif, half = Image.Exif(), Image.new("L", (8, 8))
    exif[274] = 3
    half.paste(255, (0, 0, 8, 4))
    half.save("mine/x/turned.png", exif=exif)
    splits = load(shape=(1, 8, 8)).own.splits.values()
    found = {int(id): image for samples in splits for id, image in zip(samples.ids, samples.inputs, strict=True)}
    assert found[28].mean() == pytest.approx(0.5, abs=0.01) and found[29][0, :, 0].tolist() == [0] * 4 + [1] * 4


def test_one_folder_for_each_client():
    draw("mine/Zürich")
    draw("mine/b", names=[unicodedata.normalize("NFD", "grün")])
    draw("mine/c", count=1, names=["rot"])
    data = load()
    assert data.own.clients == ["Zürich", "b", "c"] and len(data.own.classes) == 3 and len(data.shards[2]) == 1
    assert data.shards[1].targets.unique().tolist() == [0]
    assert_colours_match(data)
    with pytest.raises(ValueError, match="among 3 clients"):
        load(clients=5)


def test_the_users_test_split_is_kept():
    draw("mine/train")
    draw("mine/Test", count=3)
    data = load()
    assert len(data.test) == 9 and not data.own.clients
    assert_colours_match(data)


@pytest.mark.parametrize(
    "arrays",
    [
        lambda x, y: {"x": x, "y": y},
        lambda x, y: {"images": x.transpose(0, 3, 1, 2) / 255, "labels": np.eye(3)[y], "about": {"never": "read"}},
        lambda x, y: {"X": x.astype(float), "y": np.array(["a", "b", "ç"])[y], "clients": np.arange(60) % 4},
        lambda x, y: {"x_train": x[:51], "y_train": 5 + y[:51, None], "x_test": x[51:], "y_test": 5 + y[51:, None]},
        lambda x, y: {"train_images": x[:51], "train_labels": y[:51], "val_images": x[51:], "val_labels": y[51:]},
        lambda x, y: {"arr_0": x, "arr_1": 1.0 * y},
    ],
)
def test_npz_files(arrays):
    labels = np.arange(60) % 3
    np.savez("mine.npz", **arrays(np.tile(255 * np.eye(3, dtype=np.uint8)[labels, None, None], (1, 9, 8, 1)), labels))
    data = load("mine.npz")
    assert data.task.shape == (3, 9, 8) and data.task.classes == 3
    for samples in (*data.shards, data.test):
        assert torch.equal(samples.inputs[:, :, 0, 0], torch.eye(3)[samples.targets])


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"a": np.ones(3)}, "must hold the arrays"),
        ({"x": np.ones((30, 2)), "y": np.arange(29)}, "a label"),
        ({"x": np.ones((30, 2)), "y": np.ones(30)}, "two classes"),
        ({"x": np.ones((30, 2)), "y": np.linspace(0, 1, 30)}, "whole numbers"),
        ({"x": np.full((30, 2), np.nan), "y": np.arange(30) % 2}, "input 0.* not finite"),
        ({"x": np.ones((30, 2)), "y": np.array([{}] * 30)}, "nothing is unpickled"),
        ({"x": np.ones((200, 2)), "y": 40 + np.arange(200) % 30}, "as a quantity does"),
        ({"x_train": np.ones((30, 2)), "y_train": np.arange(30) % 2, "clients": np.arange(30) % 3}, "clients belongs"),
        ({"x": np.ones((30, 2)), "y": np.arange(30) % 2, "x_valid": np.ones((9, 2))}, "x_valid belongs"),
    ],
)
def test_bad_arrays_are_named(arrays, message):
    np.savez("mine.npz", **arrays)
    with pytest.raises(ValueError, match=message):
        load("mine.npz")


def described(folder, spell="{name}.png".format, table="metadata.csv"):
    """Images of one colour each, and a table that names them."""
    Path(folder, "images").mkdir(parents=True)
    lines = ["file_name,size,label"]
    for number, label in enumerate([*COLOURS] * 10):
        Image.new("RGB", (9, 9), COLOURS[label]).save(f"{folder}/images/{30 - number}.png")
        lines.append(f"{spell(name=30 - number)},{number % 7}.5,{label}")
    Path(folder, table).write_text("\n".join(lines), "utf-8")


@pytest.mark.parametrize("spelling", ["{name}.png", "{name}", "images/{name}.png", ".\\images\\{name}.png"])
def test_a_table_beside_images_labels_them(spelling):
    described("mine", spelling.format)
    data = load(label_column="label", shape=(3, 8, 8), clients=2)
    assert data.task.shape == (3, 8, 8) and sum(map(len, data.own.splits.values())) == 30
    assert_colours_match(data)


def test_each_splits_table_names_the_images_in_its_own_folder():
    described("mine/train")
    described("mine/test")
    data = load(label_column="label", clients=2)
    assert len(data.test) == 30
    assert_colours_match(data)


def test_images_that_a_table_names_are_not_passed_over():
    described("mine/a")
    described("mine/b")
    with pytest.raises(ValueError, match=r"not named for classes.*--data\.label_column"):
        load()
    with pytest.raises(ValueError, match="'file_name' is an image"):
        load("mine/a/metadata.csv", label_column="label")
    assert load("mine/a", label_column="label", ignore_columns="file_name", clients=2).task.shape == (1,)
    Path("mine/a/images/29.png").unlink()
    with pytest.raises(ValueError, match=r"line 3: '29\.png' .* names no image"):
        load("mine/a", label_column="label")


@pytest.mark.parametrize(
    ("mode", "ground", "stroke", "expected"),
    [
        ("RGBA", (0, 0, 0, 0), (0, 0, 0, 255), [1, 0]),
        ("RGBA", (255, 255, 255, 0), (255, 255, 255, 255), [0, 1]),
        ("RGBA", (0, 0, 0, 0), (255, 255, 255, 255), [0, 1]),
        ("RGBA", (0, 0, 0, 0), (0, 0, 0, 102), [1, 0.6]),
        ("LA", (0, 0, 0, 0), (0, 0, 0, 255), [1, 0]),
        ("P", (0, 0, 0, 0), (0, 0, 0, 255), [1, 0]),
    ],
)
def test_strokes_on_a_transparent_ground_show(mode, ground, stroke, expected):
    drawing = Image.new("RGBA", (8, 8), ground)
    drawing.paste(stroke, (4, 0, 5, 8))
    drawing.convert(mode).save("drawing.png")
    assert read_images([Path("drawing.png")], (1, 8, 8)).values[0, 0, 0, [0, 4]].tolist() == pytest.approx(expected)


def test_a_class_or_an_image_that_would_be_lost_is_named():
    draw("mine/animals", names=["rot", "grün"])
    draw("mine", names=["青"])
    with pytest.raises(ValueError, match="青 lie less deep"):
        load()
    Path("mine/animals/rot/phone.HEIC").write_bytes(b"x")
    with pytest.raises(ValueError, match=r"phone\.HEIC cannot be read"):
        load("mine/animals")


def test_a_broken_image_is_named():
    draw("mine")
    Path("mine/rot/cut.png").write_bytes(Path("mine/rot/bild é 1.png").read_bytes()[:60])
    with pytest.raises(ValueError, match=r"cut\.png is damaged"):
        load()


def test_the_users_model_and_proxy_from_the_command_line(capsys):
    draw("mine")
    draw("elsewhere/deep", count=2)
    Path("my_nets.py").write_text(NETS)
    network = json.dumps({"class_path": "my_nets.Net", "init_args": {"width": 6}})
    flags = ["--model.network", network, "--data.proxy_root", "elsewhere", "--data.alpha", "iid"]
    folder = run(*flags)
    assert summary(folder)["accuracy"] > 0.9 and exported(folder)["conv.bias"].shape == (6,)
    assert json.loads((folder / "data.json").read_text())["classes"] == sorted(COLOURS)
    assert len(load(proxy_root="elsewhere").proxy_inputs) == 6
    assert summary(run(*flags, "--ckpt_path", folder / "last.ckpt", "--trainer.max_epochs", 4))["rounds"] == 4
    draw("mine", count=15)
    for args, message in [
        ([*flags, "--ckpt_path", folder / "last.ckpt"], "data's checksum"),
        (["--model.network", "my_nets.Net", "--data.shape", "[1, 32, 32]"], "see data.shape"),
        (["--model.network", "my_nets.Other"], "cannot load"),
        (["--model.network", "torch.nn.Bilinear"], "init_args"),
    ]:
        with pytest.raises(SystemExit):
            run(*args)
        assert message in capsys.readouterr().err


def test_a_table():
    np.savez("mine.npz", *load_breast_cancer(return_X_y=True))
    folder = run("--data.root", "mine.npz", "--model.network", "mlp", "--data.alpha", "iid", "--trainer.max_epochs", 12)
    assert summary(folder)["accuracy"] > 0.9 and len(json.loads((folder / "data.json").read_text())["mean"]) == 30
