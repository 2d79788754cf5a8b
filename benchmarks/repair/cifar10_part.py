"""Writes `data/cifar10-part.npz`: the first 14,000 training and 2,000 test images of CIFAR-10 in `data`."""

from pathlib import Path

import numpy as np

from fltom.datamodules.sources import SOURCES

source, arrays = SOURCES["cifar10"], {}
*train, test = (Path("data", source.folder, name) for name in source.files)
for split, paths, count in (("train", train, 14_000), ("test", [test], 2_000)):
    images, labels = source.read(paths)
    arrays |= {f"x_{split}": images[:count].transpose(0, 2, 3, 1), f"y_{split}": labels[:count]}
np.savez_compressed("data/cifar10-part.npz", **arrays)
