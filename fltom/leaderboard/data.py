"""The cases' data: finding it, and making the small form of MNIST that most of them read."""

from collections.abc import Collection
from pathlib import Path

import numpy as np
from torch.nn import functional as F

from fltom.core.storage import replacing
from fltom.datamodules.partition import load_splits
from fltom.datamodules.sources import SOURCES

TRAIN, TEST = 12_000, 3_000  # images of MNIST
_HOSPITALS = [f"processed.{name}.data" for name in ("cleveland", "hungarian", "switzerland", "va")]
_TABLES = {  # the files in the folder of that name, and whose they are
    "heart-disease": (_HOSPITALS, "UCI's Heart Disease"),
    "parkinsons": (["parkinsons_updrs.data"], "UCI's Parkinsons Telemonitoring"),
}


def _lack(name: str, root: Path) -> str | None:
    if name in SOURCES:
        found = SOURCES[name].find(root)
        return None if found else f"{root / SOURCES[name].folder}, which --data.download true fetches"
    files, origin = _TABLES[name]
    if all((root / name / file).is_file() for file in files):
        return None
    return f"{root / name}, with just {', '.join(files)} of {origin}"


def _small_mnist(root: Path, path: Path) -> Path:
    """Part of it, at 14 x 14."""
    if not path.exists():
        train, test = load_splits("mnist", root, "train", "test")
        arrays = {}
        for name, samples in (("train", train[:TRAIN]), ("test", test[:TEST])):
            arrays[f"x_{name}"] = F.avg_pool2d(samples.inputs, 2)[:, 0].numpy()
            arrays[f"y_{name}"] = samples.targets.numpy()
        with replacing(path) as partial, partial.open("wb") as file:
            np.savez(file, **arrays)  # type: ignore[arg-type]
    return path


def prepare(names: Collection[str], root: Path, out: Path, *, download: bool) -> dict[str, Path]:
    """The `data.root` of each data set. One error names all that are missing."""
    for name in names:
        if download and name in SOURCES and _lack(name, root):
            SOURCES[name].download(root)
    if missing := [lack for name in sorted(names) if (lack := _lack(name, root))]:
        raise FileNotFoundError(f"the leaderboard needs {'; '.join(missing)}. Or name another folder with --data.root")
    out.mkdir(parents=True, exist_ok=True)
    roots = {name: root if name in SOURCES else root / name for name in names}
    if "mnist" in names:
        roots["mnist"] = _small_mnist(root, out / "mnist-14.npz")
    return roots
