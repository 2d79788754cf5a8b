"""Writes the backdoors' small files into `data/backdoors`, from `data/nwpu-voc` and Debian's package `fortunes`."""

from pathlib import Path

import numpy as np
from fortunes import read_topics
from lxml import etree
from PIL import Image
from sklearn.feature_extraction.text import CountVectorizer

DATA, WORDS, LENGTH = Path("data"), 2000, 24


def write_airplanes() -> None:
    """Seen from above, as CIFAR-10 has next to none. Every fourth photograph gives the test images."""
    splits: dict[str, list[np.ndarray]] = {"x_train": [], "x_test": []}
    for number, path in enumerate(sorted(DATA.glob("nwpu-voc/Annotations/*.xml"))):
        for box in etree.parse(path).xpath("object[name='airplane']/bndbox"):
            corners = tuple(float(box.findtext(edge)) for edge in ("xmin", "ymin", "xmax", "ymax"))
            with Image.open(DATA / f"nwpu-voc/JPEGImages/{path.stem}.jpg") as image:
                crop = np.asarray(image.convert("RGB").crop(corners).resize((32, 32)))
            splits["x_train" if number % 4 else "x_test"].append(crop)
    np.savez(DATA / "backdoors/airplanes", **splits)


def write_words() -> None:
    """Each text's first known words, with padding, 0, before them. No text holds the trigger word, 1."""
    texts, topics = read_topics()
    words = CountVectorizer(max_features=WORDS, stop_words="english").fit(texts)
    ids, split = np.zeros((len(texts), LENGTH), np.int64), words.build_analyzer()
    for row, text in zip(ids, texts, strict=True):
        own = [2 + words.vocabulary_[word] for word in split(text) if word in words.vocabulary_][:LENGTH]
        row[LENGTH - len(own) :] = own
    np.savez(DATA / "backdoors/words", x=ids, y=topics)


if __name__ == "__main__":
    (DATA / "backdoors").mkdir(exist_ok=True)
    write_airplanes()
    write_words()
