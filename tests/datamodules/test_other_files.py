"""Arrays for the other tasks, text, masks, and images of more than 8 bits."""

import json
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from drawn import put, write
from helpers import loaded, simulate
from PIL import Image
from sklearn.datasets import load_diabetes
from torch import nn

from fltom.datamodules.detection.tiling import Tiling
from fltom.datamodules.federated import FederatedData

RANDOM = np.random.default_rng(0)
IDS, SERIES = RANDOM.integers(0, 12, (300, 6)), RANDOM.normal(size=(300, 7, 3))


def from_arrays(options=None, **arrays):
    np.savez("mine.npz", **arrays)
    return loaded("mine.npz", **{"clients": 3, "alpha": "iid"} | (options or {}))


def joined(data):
    """The inputs and the targets, in the order of the files."""
    parts = data.own.splits.values()
    order = torch.cat([part.ids for part in parts]).argsort()
    return [torch.cat([getattr(part, name) for part in parts])[order] for name in ("inputs", "targets")]


@pytest.mark.parametrize(
    ("arrays", "task"),
    [
        ({"x": RANDOM.normal(size=(600, 5)), "y": RANDOM.integers(0, 2, (600, 4))}, "multi-label"),
        (dict(zip("xy", load_diabetes(return_X_y=True), strict=True)), "regression"),
        ({"x": RANDOM.normal(size=(60, 5)), "y": RANDOM.normal(size=(60, 2))}, "regression"),
        ({"x": IDS, "y": IDS % 3}, "tokens"),
    ],
)
def test_labels_that_are_no_classes_point_to_their_task(arrays, task):
    with pytest.raises(ValueError, match=f"--data.task {task}"):
        from_arrays(**arrays)
    assert from_arrays({"task": task}, **arrays).task.name == task


def test_many_classes_stay_classes_if_they_are_numbered_in_a_row_or_named_so():
    x, y = load_diabetes(return_X_y=True)
    assert from_arrays({"task": "classification"}, x=x, y=y).task.classes == 214
    assert from_arrays(x=x, y=np.arange(442) % 214).task.classes == 214


class Bag(nn.Sequential):
    def __init__(self, vocab_size=12):
        super().__init__(nn.Embedding(vocab_size, 4), nn.Flatten(), nn.Linear(24, 2))


class Reader(nn.Module):
    def __init__(self, input_size=3):
        super().__init__()
        self.lstm, self.head = nn.LSTM(input_size, 8, batch_first=True), nn.Linear(8, 2)

    def forward(self, steps):
        return self.head(self.lstm(steps)[0][:, -1])


@pytest.mark.parametrize(("network", "x", "y"), [(Bag, IDS, IDS[:, 0] > 5), (Reader, SERIES, SERIES[:, -1, 0] > 0)])
def test_token_ids_and_sequences_train_raw_and_the_error_names_that_flag(network, x, y, monkeypatch):
    monkeypatch.setattr("helpers.Own", network, raising=False)
    model = {"network": "helpers.Own", "optimizer": "adam", "lr": 0.03, "steps": 8}
    with pytest.raises(ValueError, match=r"--data\.inputs raw"):
        simulate(datamodule=from_arrays(x=x, y=y), model=model)
    data = from_arrays({"inputs": "raw"}, x=x, y=y)
    assert np.allclose(joined(data)[0], x)
    assert simulate("none", "fltom", rounds=6, datamodule=data, model=model).records.rounds[-1]["accuracy"] > 0.85
    assert simulate(datamodule=data, model={"network": data.task.usual_network}).summary["loss"] < 1


def test_ids_alone_are_a_language_models_data_and_a_negative_label_is_none():
    inputs, targets = joined(from_arrays({"task": "tokens"}, x=IDS))
    assert np.array_equal(inputs, IDS[:, :-1]) and np.array_equal(targets, IDS[:, 1:])
    data = from_arrays({"task": "tokens"}, x=IDS, y=IDS % 3 - 1)
    assert (data.task.classes, data.task.vocabulary) == (2, 12) and joined(data)[1].unique().tolist() == [-100, 0, 1]


def test_a_size_that_cannot_fit_is_refused():
    with pytest.raises(ValueError, match="must be below 10,000,000"):
        from_arrays({"task": "tokens"}, x=IDS, y=IDS * 10**9)
    masked(("images/{0}.png", "masks/{0}.png"), Image.fromarray)
    with pytest.raises(ValueError, match=r"lower data\.shape"):
        loaded("mine", task="segmentation", shape=(3, 10**10, 10**10))


def leaf(name, users, count, sample):
    """A file of LEAF's, in which a user's label is its position."""
    data = {user: {"x": [sample(label)] * count, "y": [label] * count} for label, user in enumerate(users)}
    put(f"leaf/{name}.json", json.dumps({"users": list(users), "num_samples": [count] * len(users), "user_data": data}))


@pytest.mark.parametrize(
    ("sample", "shape"),
    [
        (lambda label: [label / 2] * 784, (1, 28, 28)),
        (lambda label: [label - 0.5, 1.5], (2,)),
        (lambda label: "to be " + "ab"[label], (7,)),
    ],
)
def test_each_user_of_leaf_is_a_client(sample, shape):
    for name, users, count in [
        ("train/0", "ab", 9),
        ("train/1", "cd", 9),
        ("test/0", "ab", 2),
        ("all_data/0", "ab", 11),
    ]:
        leaf(name, users, count, sample)
    data = loaded("leaf", dataset="own")
    assert data.own.clients == list("abcd") and data.task.shape == shape and data.test.targets.tolist() == [0, 0, 1, 1]
    assert [shard.targets.unique().tolist() for shard in data.shards] == [[0], [1], [0], [1]]
    inputs, targets = joined(data)
    assert len(inputs) == 40 and len(inputs.unique(dim=0)) == 2 and len(inputs[targets == 0].unique(dim=0)) == 1


@pytest.mark.parametrize(
    ("sample", "message"), [(lambda _: ["id", "a tweet"], "numbers, or text of one length"), (lambda _: {}, "numbers")]
)
def test_leaf_files_of_another_kind_are_named(sample, message):
    leaf("train/0", "ab", 9, sample)
    with pytest.raises(ValueError, match=message):
        loaded("leaf", dataset="own")


def test_an_empty_file_among_leafs_is_named():
    leaf("train/0", "ab", 9, lambda label: [label, 1.5])
    put("leaf/train/1.json", "")
    with pytest.raises(ValueError, match=r"1\.json is not LEAF's"):
        loaded("leaf", dataset="own")


def spoken(data):
    def text(samples):
        rows = samples[samples.ids.argsort()]
        assert torch.equal(rows.inputs[:, 1:], rows.targets[:, :-1])
        return {data.own.classes[token] for token in rows.inputs.flatten()} - {"\n"}

    return dict(zip(data.own.clients, map(text, data.shards), strict=True))


@pytest.mark.parametrize(
    "files",
    [
        {"play.txt": "Ann:\naaaaaaaa\naaaa\n\nBo Ö:\nbébébébé\n\nCy:\ncc\n\n" * 4},
        {"play.txt": "\ufeff" + "Ann: \r\naaaaaaaa\r\n\r\nBo Ö:\r\nbe\u0301bébé\r\n \r\n\r\nCy:\r\ncc\r\n\r\n" * 6},
        {"play.txt": "A talk\n" + "Ann: aaaaaaaaaaaa\nBo Ö: bébébébé\nCy: cc\n" * 4},
        {"play/Ann.txt": "a" * 50, "play/Bo Ö.txt": "bé" * 25, "play/Cy.txt": "c" * 9, "play/README.txt": "x" * 99},
        {
            f"play/{place}.txt": text
            for place, text in (("train/Ann", "a" * 50), ("Bo Ö/train", "bé" * 25), ("test/Cy", "c" * 50))
        },
    ],
)
def test_text_is_divided_by_speaker_or_by_file(files):
    for name, text in files.items():
        put(name, "").write_bytes(text.encode())
    data = loaded(next(iter(files)).split("/")[0], task="tokens", sequence_length=4, min_samples=6)
    assert data.task.name == "tokens" and spoken(data) == {"Ann": {"a"}, "Bo Ö": {"b", "é"}}


@pytest.mark.parametrize(
    ("values", "targets"), [([0.0, 255], [0, 1]), ([0, 128, 255], [0, 1, 2]), ([0, 1, 255], [0, 1, -100])]
)
def test_masks_in_arrays_are_numbered_as_those_in_files(values, targets):
    masks = np.resize(values, (20, 6, 6))
    assert np.array_equal(joined(from_arrays(x=masks / 255, y=masks))[1], np.resize(targets, masks.shape))


def test_masks_whose_palettes_differ_are_read_by_colour():
    masked(("images/{0}.png", "masks/{0}.png"), palette)
    Image.open("mine/masks/3.png").remap_palette([2, 0, 1]).save("mine/masks/3.png")
    assert len(joined(loaded("mine", dataset="own", clients=2))[1].unique(dim=0)) == 1


def masked(layout, paint):
    """Images whose left half is class 0, with class 1 above class 2 on the right."""
    classes = np.zeros((12, 20), np.uint8)
    classes[:6, 10:], classes[6:, 10:] = 1, 2
    for number in range(14):
        image, mask = (f"mine/{pattern.format(number, 'ab'[number % 2])}" for pattern in layout)
        put(image, Image.fromarray(100 * classes))
        put(mask, paint(classes))


def palette(classes):
    image = Image.fromarray(classes).convert("P")
    image.putpalette([9, 9, 9, 200, 0, 0, 0, 200, 0])
    return image


def black_on_transparent(classes):
    return Image.fromarray(np.dstack([0 * classes, np.uint8([255, 0, 0])[classes]]))


@pytest.mark.parametrize(
    ("layout", "paint", "names", "right"),
    [
        (("images/{0}.jpg", "masks/{0}.png"), Image.fromarray, [0, 1, 2], [1, 2]),
        (("{1}/{0}.png", "{1}/{0}_mask.png"), palette, [0, 1, 2], [1, 2]),
        (("{1}/Images/{0}.png", "{1}/Labels/{0}.gif"), lambda mask: Image.fromarray(mask > 0), [0, 255], [1, 1]),
        (("img/{0}.png", "mask/{0}.png"), lambda mask: Image.fromarray(np.uint8([0, 1, 255])[mask]), [0, 1], [1, -100]),
        (("img/{0}.png", "mask/{0}.png"), lambda mask: palette(mask).convert("RGB"), [9, "#00c800", "#c80000"], [2, 1]),
        (("img/{0}.png", "mask/{0}.png"), black_on_transparent, [0, 255], [1, 1]),
    ],
)
def test_masks_beside_images(layout, paint, names, right):
    masked(layout, paint)
    data = loaded("mine", dataset="own", shape=(1, 8, 8), clients=2)
    assert data.own.classes == names and data.own.clients == (["a", "b"] if "{1}" in layout[0] else [])
    assert data.test.targets[0, [0, 0, 7], [3, 4, 4]].tolist() == [0, *right]
    assert data.test.inputs[0, 0, [0, 0, 7], [0, 7, 7]].tolist() == pytest.approx([0, 100 / 255, 200 / 255], abs=0.05)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda: Path("mine/masks/3.png").unlink(), r"3\.png has no mask"),
        (lambda: put("mine/masks/3.png", Image.new("L", (12, 20))), r"3\.png is 12 x 20"),
        (lambda: Image.new("L", (20, 12)).save("mine/masks/3.png", "JPEG"), "is a JPEG"),
    ],
)
def test_a_bad_mask_is_named(damage, message):
    masked(("images/{0}.png", "masks/{0}.png"), Image.fromarray)
    damage()
    with pytest.raises(ValueError, match=message):
        loaded("mine", task="segmentation", clients=2)


@pytest.mark.parametrize(
    ("suffix", "channels", "dtype", "zero", "unit"),
    [
        (".png", 1, np.uint16, 0, 1),
        (".png", 3, np.uint16, 0, 1),
        (".tif", 3, np.uint16, 0, 1),
        (".tif", 1, np.int16, -1024, 1),
        (".tif", 1, np.float32, 0, 1 / 4095),
    ],
)
def test_images_of_more_than_8_bits_keep_their_levels(suffix, channels, dtype, zero, unit):
    levels = [*range(0, 70, 10), *range(4035, 4105, 10)]
    for number, level in enumerate(levels):
        path = put(f"mine/{'dark' if level < 99 else 'light'}/{number:02}{suffix}", "")
        cv2.imwrite(str(path), np.full((9, 9, channels), zero + unit * level, dtype))
    inputs, _ = joined(loaded("mine", dataset="own", clients=2))
    assert (4095 * inputs.mean((1, 2, 3))).tolist() == pytest.approx(levels, abs=0.01)


def test_twelve_bits_fill_the_range_in_arrays_and_in_a_detectors_tiles():
    data = from_arrays(x=np.tile(np.uint16([100, 4095])[:, None, None], (10, 8, 8)), y=np.arange(20) % 2)
    assert joined(data)[0][:2, 0, 0, 0].tolist() == pytest.approx([100 / 4095, 1])
    options = {"dataset": "detection", "root": str(write("voc")), "tiles": Tiling(size=64)}
    expected = FederatedData(**options).tileset.samples.inputs
    for path in Path("boxes").rglob("*.png"):
        cv2.imwrite(str(path), (cv2.imread(str(path)) / 255 * 4095).round().astype(np.uint16))
    assert torch.equal(FederatedData(**options).tileset.samples.inputs, expected)
