"""Writes the suite's data into `data/suite`.

The images are Fashion-MNIST's test split, which is in no corpus and no reported table. The rest is drawn at random.
"""

import json
from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.datasets import make_classification, make_friedman1
from torch.nn import functional as F

from fltom.datamodules.partition import load_splits
from fltom.tasks.samples import Samples

FOLDER = Path("data/suite")
CANVAS, ITEM = 64, 28  # pixels


def write_clothes(clothes: Samples) -> None:
    """At 14 x 14."""
    images, labels = F.avg_pool2d(clothes.inputs, 2)[:, 0], clothes.targets
    train = {"x_train": images[2000:], "y_train": labels[2000:]}
    np.savez(FOLDER / "clothes", **train, x_test=images[:2000], y_test=labels[:2000])


def write_scenes(clothes: Samples, random: np.random.Generator) -> None:
    """In COCO's layout: two items of four kinds on each canvas, one in each half."""
    items = clothes[clothes.targets < 4]
    (FOLDER / "scenes").mkdir(exist_ok=True)
    images, boxes = [], []
    for number in range(600):
        canvas = np.zeros((CANVAS, CANVAS), np.uint8)
        for half in range(2):
            row = 2 * number + half
            left = half * CANVAS // 2 + int(random.integers(CANVAS // 2 - ITEM))
            top = int(random.integers(CANVAS - ITEM))
            canvas[top : top + ITEM, left : left + ITEM] = 255 * items.inputs[row, 0].numpy()
            box = {"bbox": [left, top, ITEM, ITEM], "category_id": int(items.targets[row])}
            boxes.append({"id": row, "image_id": number} | box)
        Image.fromarray(canvas).convert("RGB").save(FOLDER / f"scenes/{number}.png")
        images.append({"id": number, "file_name": f"{number}.png", "width": CANVAS, "height": CANVAS})
    kinds = [{"id": number, "name": name} for number, name in enumerate(["top", "trouser", "pullover", "dress"])]
    annotations = {"images": images, "annotations": boxes, "categories": kinds}
    (FOLDER / "scenes/annotations.json").write_text(json.dumps(annotations))


def write_clinics(random: np.random.Generator) -> None:
    """A diagnosis in four clinics, which differ in size, in how many are ill, and in their instruments' zeros."""
    inputs, ill = make_classification(6000, 12, n_informative=6, flip_y=0.15, random_state=0)
    sizes, prevalences = [450, 430, 180, 300], [0.45, 0.35, 0.9, 0.75]
    unused = [list(np.flatnonzero(ill == state)) for state in (0, 1)]
    clinics = np.repeat(np.arange(4), sizes)
    rows = [unused[int(random.random() < prevalences[clinic])].pop() for clinic in clinics]
    zeros = 0.4 * random.standard_normal((4, 12))
    np.savez(FOLDER / "clinics", x=inputs[rows] + zeros[clinics], y=ill[rows], clients=clinics)


def write_levels(random: np.random.Generator) -> None:
    """A regression on 30 subjects, each with a level of its own in the inputs and in the target."""
    inputs, targets = make_friedman1(4200, noise=1, random_state=0)
    subjects = np.arange(len(targets)) % 30
    inputs += 0.2 * random.standard_normal((30, inputs.shape[1]))[subjects]
    targets += targets.std() * random.standard_normal(30)[subjects]
    np.savez(FOLDER / "levels", x=inputs, y=targets, clients=subjects)


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    (test,) = load_splits("fashion-mnist", FOLDER.parent, "test")
    generator = np.random.default_rng(0)
    write_clothes(test)
    write_scenes(test, generator)
    write_clinics(generator)
    write_levels(generator)
