"""Writes two proxies of pure noise into `data/rounds`. That of the hospitals has each column's mean and spread."""

from pathlib import Path

import numpy as np

from fltom.datamodules.federated import FederatedData

FOLDER, INPUTS = Path("data/rounds"), 256

if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    random = np.random.default_rng(0)
    with np.load("data/field/mnist.npz") as mnist:
        like = mnist["x_train"]
    np.savez(FOLDER / "noise-mnist", x=(like.max() * random.random((INPUTS, *like.shape[1:]))).astype(like.dtype))
    hospitals = FederatedData(dataset="own", root="data/heart-disease", label_column=14, label_threshold=0)
    hospitals.setup("fit")
    about = hospitals.description()
    np.savez(FOLDER / "noise-hospitals", x=random.normal(about["mean"], about["std"], (INPUTS, len(about["mean"]))))
