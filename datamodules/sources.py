"""The built-in data sets: where their files come from, and how they are read."""

import gzip
import math
import shutil
import tarfile
import tempfile
import urllib.request
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from hashlib import file_digest
from http.client import HTTPException
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits

Arrays = tuple[np.ndarray, np.ndarray]  # images (count, channels, height, width) and labels, both uint8


@dataclass(frozen=True)
class Source:
    """A data set's files, which lie in `folder` under the data root, or in the root itself.

    Attributes:
        white: The value of the brightest pixel.
        downloads: The MD5 that its makers publish for each file under `url`.
        official_test: How many samples, the last, are its makers' test set.
    """

    read: Callable[[list[Path]], Arrays]
    folder: str = ""
    files: tuple[str, ...] = ()
    white: int = 255
    classes: tuple[str, ...] = tuple("0123456789")
    url: str = ""
    downloads: dict[str, str] = field(default_factory=dict)
    official_test: int = 0

    def labels_of(self, names: Sequence[str] | None) -> list[int]:
        """The labels of these classes, by default of all."""
        names = self.classes if names is None else names
        if not 2 <= len(names) == len(set(names).intersection(self.classes)):
            raise ValueError(f"data.classes must be two or more of {', '.join(self.classes)}, not {names}")
        return [self.classes.index(name) for name in names]

    def find(self, root: Path) -> list[Path] | None:
        for folder in (root / self.folder, root):
            if all((folder / name).is_file() for name in self.files):
                return [folder / name for name in self.files]
        return None

    def load(self, root: Path) -> Arrays:
        paths = self.find(root)
        if paths is None:
            folder = root if (root / self.files[0]).is_file() else root / self.folder
            missing = next(folder / name for name in self.files if not (folder / name).is_file())
            raise FileNotFoundError(
                f"{missing} is missing: point --data.root at the data, or fetch it with --data.download true"
            )
        return self.read(paths)

    def download(self, root: Path) -> None:
        """Fetch the files. Only whole ones with the right sum get their final name."""
        folder = root / self.folder
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            for name, md5 in self.downloads.items():
                fetched = Path(scratch) / name
                _fetch(self.url + name, fetched, md5)
                if name.endswith(".tar.gz"):
                    with tarfile.open(fetched) as archive:
                        archive.extractall(scratch, filter="data")
            for name in self.files:
                next(Path(scratch).rglob(name)).replace(folder / name)


def _fetch(url: str, path: Path, md5: str) -> None:
    with path.open("w+b") as file:
        try:
            with urllib.request.urlopen(url, timeout=60) as response:
                shutil.copyfileobj(response, file)
        except (OSError, HTTPException) as error:
            raise OSError(f"could not download {url}: {error}") from error
        file.seek(0)
        if (found := file_digest(file, "md5").hexdigest()) != md5:
            raise ValueError(f"{url} has the checksum {found}, not {md5}: the download is damaged, and was discarded")


def _ten_classes(labels: np.ndarray, path: Path) -> np.ndarray:
    if labels.max(initial=0) > 9:
        raise ValueError(f"{path} is damaged: it holds the label {labels.max()}, and there are ten classes")
    return labels


def _read_digits(paths: list[Path]) -> Arrays:
    digits = load_digits()
    return digits.images[:, None].astype(np.uint8), digits.target.astype(np.uint8)


def _read_idx(path: Path, dimensions: int) -> np.ndarray:
    try:
        content = gzip.decompress(path.read_bytes())
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise ValueError(f"{path} is cut off or damaged: {error}") from error
    start = 4 + 4 * dimensions
    shape = [int.from_bytes(content[at : at + 4], "big") for at in range(4, start, 4)]
    if content[:4] != bytes([0, 0, 8, dimensions]) or len(content) != start + math.prod(shape):
        raise ValueError(f"{path} is cut off, or is not an IDX file of {dimensions} dimensions")
    return np.frombuffer(content, np.uint8, offset=start).reshape(shape)


def _read_mnist(paths: list[Path]) -> Arrays:
    images = [_read_idx(path, 3) for path in paths[::2]]
    labels = [_ten_classes(_read_idx(path, 1), path) for path in paths[1::2]]
    for some, theirs, path in zip(images, labels, paths[1::2], strict=True):
        if len(some) != len(theirs):
            raise ValueError(f"{path} holds {len(theirs)} labels for {len(some)} images")
    return np.concatenate(images)[:, None], np.concatenate(labels)


CIFAR_BATCH = 10_000  # records in each file: a label, then 3 x 32 x 32 pixels


def _read_cifar10(paths: list[Path]) -> Arrays:
    batches, size = [], CIFAR_BATCH * 3073
    for path in paths:
        if path.stat().st_size != size:
            raise ValueError(f"{path} is cut off or damaged: it has {path.stat().st_size:,} bytes, not {size:,}")
        batches.append(np.fromfile(path, np.uint8).reshape(CIFAR_BATCH, -1))
        _ten_classes(batches[-1][:, 0], path)
    records = np.concatenate(batches)
    return records[:, 1:].reshape(-1, 3, 32, 32), records[:, 0]


_FASHION_SUMS = {
    "train-images-idx3-ubyte.gz": "8d4fb7e6c68d591d4c3dfef9ec88bf0d",
    "train-labels-idx1-ubyte.gz": "25c81989df183df01b3e8a0aad5dffbe",
    "t10k-images-idx3-ubyte.gz": "bef4ecab320f06d8554ea6380940ec79",
    "t10k-labels-idx1-ubyte.gz": "bb300cfdad3c16e7a12a480ee83cd310",
}
_MNIST_SUMS = {
    "train-images-idx3-ubyte.gz": "f68b3c2dcbeaaa9fbdd348bbdeb94873",
    "train-labels-idx1-ubyte.gz": "d53e105ee54ea40749a09fcbcd1e9432",
    "t10k-images-idx3-ubyte.gz": "9fb629c4189551a2d022fa330f9573f3",
    "t10k-labels-idx1-ubyte.gz": "ec29112dd5afa0611ce80d1b7f02629c",
}

SOURCES = {
    "digits": Source(_read_digits, white=16),
    "mnist": Source(
        _read_mnist,
        folder="mnist",
        files=tuple(_MNIST_SUMS),
        url="https://ossci-datasets.s3.amazonaws.com/mnist/",
        downloads=_MNIST_SUMS,
        official_test=10_000,
    ),
    "fashion-mnist": Source(
        _read_mnist,
        folder="fashion-mnist",
        files=tuple(_FASHION_SUMS),
        url="http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",
        downloads=_FASHION_SUMS,
        official_test=10_000,
        classes=("top", "trouser", "pullover", "dress", "coat", "sandal", "shirt", "sneaker", "bag", "ankle boot"),
    ),
    "cifar10": Source(
        _read_cifar10,
        folder="cifar-10-batches-bin",
        files=(*(f"data_batch_{number}.bin" for number in range(1, 6)), "test_batch.bin"),
        url="https://www.cs.toronto.edu/~kriz/",
        downloads={"cifar-10-binary.tar.gz": "c32a1d4ab5d03f1284b67883e8d87530"},
        official_test=CIFAR_BATCH,
        classes=("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"),
    ),
}
