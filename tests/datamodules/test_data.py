import gzip
import hashlib
import io
import math
import tarfile
import threading
from dataclasses import replace
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from fltom.datamodules import sources
from fltom.datamodules.federated import FederatedData
from fltom.datamodules.partition import partition, split_ids
from fltom.pretraining.data.varied import VariedData

IMAGES = np.random.default_rng(0).integers(0, 256, (42, 3, 32, 32), dtype=np.uint8)
LABELS = (np.arange(42) % 10).astype(np.uint8)


def prepared(**options):
    data = FederatedData(**options)
    data.prepare_data()
    data.setup("fit")
    return data


def official_files(dataset):
    """Small files in the data set's real format."""
    if dataset == "fashion-mnist":
        arrays = [IMAGES[:30, 0], LABELS[:30], IMAGES[30:, 0], LABELS[30:]]
        contents = [bytes([0, 0, 8, a.ndim]) + np.array(a.shape, ">u4").tobytes() + a.tobytes() for a in arrays]
        return dict(zip(sources.SOURCES[dataset].files, map(gzip.compress, contents), strict=True))
    packed, records = io.BytesIO(), np.column_stack([LABELS, IMAGES.reshape(42, -1)])
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for name, part in zip(sources.SOURCES[dataset].files, np.split(records, 6), strict=True):
            member = tarfile.TarInfo(f"cifar-10-batches-bin/{name}")
            member.size = part.nbytes
            archive.addfile(member, io.BytesIO(part.tobytes()))
    return {"cifar-10-binary.tar.gz": packed.getvalue()}


@pytest.fixture(params=["fashion-mnist", "cifar10"])
def served(request, tmp_path, monkeypatch):
    """A data set whose official files are on a server on this machine."""
    files = official_files(request.param)
    (folder := tmp_path / "served").mkdir()
    for name, content in files.items():
        (folder / name).write_bytes(content)
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        sums = {name: hashlib.md5(content).hexdigest() for name, content in files.items()}
        source = replace(sources.SOURCES[request.param], url=f"http://127.0.0.1:{server.server_port}/", downloads=sums)
        monkeypatch.setitem(sources.SOURCES, request.param, source)
        monkeypatch.setattr(sources, "CIFAR_BATCH", 7)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield request.param
        server.shutdown()


def stored():
    return sorted(path for path in Path("data").rglob("*") if path.is_file())


def test_a_download_is_read_correctly_and_made_once(served):
    test = prepared(dataset=served, download=True, clients=3).test
    expected = torch.from_numpy(IMAGES[test.ids, : test.inputs.shape[1]]) / 255
    assert torch.equal(test.inputs, expected) and test.targets.tolist() == LABELS[test.ids].tolist()
    for path in Path("served").iterdir():
        path.unlink()
    assert torch.equal(prepared(dataset=served, download=True, clients=3).test.inputs, expected)
    assert torch.equal(prepared(dataset=served, root=str(stored()[0].parent), clients=3).test.inputs, expected)


@pytest.mark.parametrize(
    ("damage", "message"), [(lambda path: path.write_bytes(b"x"), "checksum"), (Path.unlink, "404")]
)
def test_a_bad_download_leaves_nothing(served, damage, message):
    damage(min(Path("served").iterdir()))
    with pytest.raises((ValueError, OSError), match=message):
        prepared(dataset=served, download=True)
    assert stored() == []


def test_missing_data_names_the_flag_and_a_cut_file_is_named(served):
    with pytest.raises(FileNotFoundError, match=r"--data\.download true"):
        prepared(dataset=served)
    prepared(dataset=served, download=True, clients=3)
    path = stored()[0]
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(ValueError, match=f"{path.name} is cut off"):
        prepared(dataset=served)


def test_the_splits_are_five_to_one_to_one_and_all_uses_are_disjoint():
    splits = split_ids(1797)
    assert [len(splits[name]) for name in ("train", "test", "pretrain")] == [1285, 256, 256]
    data = prepared(seed=3, trusted=64)
    assert torch.equal(data.proxy_inputs, data.trusted_samples.inputs) and len(data.proxy_inputs) == 1285 // 20
    used = torch.cat([part.ids for part in (data.test, data.trusted_samples, *data.shards)]).tolist()
    assert sorted(used + splits["pretrain"].tolist()) == list(range(1797))


def test_kept_classes_are_numbered_in_the_order_given():
    whole, two = prepared().test, prepared(classes=["7", "3"], clients=4)
    assert two.task.classes == 2 and torch.cat([shard.targets for shard in two.shards]).unique().tolist() == [0, 1]
    for label, digit in enumerate((7, 3)):
        assert torch.equal(two.test.inputs[two.test.targets == label], whole.inputs[whole.targets == digit])


@pytest.mark.parametrize("classes", [["7"], ["7", "7"], ["7", "cat"], "vdzs"])
def test_classes_that_the_data_set_lacks_are_refused(classes):
    with pytest.raises(ValueError, match="two or more of 0, 1, 2"):
        FederatedData(classes=classes)


def test_a_noisy_or_foreign_proxy_changes_nothing_else(served):
    plain, noisy = prepared(), prepared(proxy_noise=0.1)
    foreign = prepared(proxy_dataset=served, download=True)
    assert (noisy.proxy_inputs - plain.proxy_inputs).std() == pytest.approx(0.1, abs=0.01)
    assert foreign.proxy_inputs.shape == (30, 1, 8, 8) and foreign.proxy_inputs.mean() == pytest.approx(0.5, abs=0.02)
    for other in (noisy, foreign):
        assert all(
            torch.equal(own.inputs, theirs.inputs) for own, theirs in zip(plain.shards, other.shards, strict=True)
        )
    with pytest.raises(ValueError, match="must be two of"):
        FederatedData(proxy_dataset="digits")


@pytest.mark.parametrize("classes", [2, 7, 40])
def test_corpus_tasks_use_only_the_pre_training_split(classes):
    data = VariedData(
        classes=classes, samples=900, difficulty=1.0, label_noise=0.1, form="pictures", task="classification", clients=5
    )
    data.setup("fit")
    assert set(torch.cat([shard.ids for shard in data.shards]).tolist()) <= set(split_ids(1797)["pretrain"].tolist())
    assert torch.cat([shard.targets for shard in data.shards]).unique().tolist() == list(range(classes))


@pytest.mark.parametrize("alpha", [0.01, 100, math.inf])
@pytest.mark.parametrize("seed", range(3))
def test_forty_samples_give_thirty_disjoint_non_empty_parts(alpha, seed):
    parts = partition(torch.arange(40) % 10, 30, alpha, seed)
    assert len(parts) == 30 and min(map(len, parts)) > 0 and sorted(torch.cat(parts).tolist()) == list(range(40))
    with pytest.raises(ValueError, match="too few for 41 clients"):
        partition(torch.arange(40) % 10, 41, alpha, seed)


def test_a_smaller_alpha_gives_more_skew():
    labels = torch.arange(5000) % 10

    def largest_share(alpha):
        return np.mean([labels[part].bincount().max() / len(part) for part in partition(labels, 10, alpha, 0)])

    assert largest_share(0.1) > 0.45 > largest_share(1) > 0.15 > largest_share(math.inf)


@pytest.mark.parametrize("root", ["photos", "nowhere", "sites.parquet", "sites.sav", "sites.bin", "SITES"])
def test_a_root_that_is_not_read_never_gives_digits(root):
    Path("photos/cats").mkdir(parents=True)
    for name in ("sites.parquet", "sites.sav", "sites.bin", "SITES"):
        Path(name).write_bytes(b"x")
    with pytest.raises(ValueError, match=root):
        prepared(root=root)


def test_the_usual_root_may_stand_beside_digits():
    assert torch.equal(prepared(dataset="digits", root="./data/").test.inputs, prepared().test.inputs)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"clients": 10**9}, "at most 1,000,000"),
        ({"sybils": 10**9}, "fewer than the 30"),
        ({"clients_per_round": 10**9}, "from 1 to 30"),
        ({"proxy": 10**9}, "must be below"),
        ({"trusted": 10**9}, "must be below"),
        ({"clients": 10**6, "sybils": 10**6 - 1}, "lower data.sybils"),
    ],
)
def test_a_count_past_its_limit_is_refused(options, message, monkeypatch):
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=10**10))
    with pytest.raises(ValueError, match=message):
        prepared(**options)


def test_sampling_reaches_everyone_in_time():
    data = FederatedData(clients_per_round=4)
    cohorts = [data.cohort(round) for round in range(1, 80)]
    assert {len(set(cohort)) for cohort in cohorts} == {4} and len(set().union(*cohorts)) == 30


def test_the_official_split_tests_on_the_makers_test_file(served, monkeypatch):
    held_out = {"fashion-mnist": 12, "cifar10": 7}[served]
    monkeypatch.setitem(sources.SOURCES, served, replace(sources.SOURCES[served], official_test=held_out))
    data = prepared(dataset=served, download=True, clients=3, official_split=True)
    assert data.test.ids.tolist() == list(range(42 - held_out, 42))
    trained = torch.cat([samples.ids for samples in (*data.shards, data.trusted_samples)])
    assert sorted(trained.tolist()) == list(range(42 - held_out))
    with pytest.raises(ValueError, match="head_start"):
        data.pretraining_samples()
    with pytest.raises(ValueError, match="is for mnist, fashion-mnist, cifar10, and not for digits"):
        FederatedData(official_split=True)
