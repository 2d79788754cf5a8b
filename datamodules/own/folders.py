"""Images in folders: `CLASS/`, or `CLIENT/CLASS/`, with or without `train/` and `test/` above the classes."""

import unicodedata
import warnings
from collections import Counter
from pathlib import Path

import numpy as np

from fltom.datamodules.own.images import images_under, read_images
from fltom.datamodules.own.listing import SPLITS, Labels, Listing
from fltom.tasks.models.classifiers import Shape

_FEW = 2  # images in a folder that is no class's, such as a site's logo
_TABLES = ("metadata.csv", "labels.csv")
_ADVICE = "put each image in a folder that is named for its class, or give --data.label_column of a table beside them"


def list_folder(root: Path, shape: Shape) -> Listing:
    places, splits = {}, {}
    for path in images_under(root):
        folders = [unicodedata.normalize("NFC", name) for name in path.relative_to(root).parts[:-1]]
        splits[path] = next((SPLITS[name.lower()] for name in folders[:-1] if name.lower() in SPLITS), "")
        places[path] = [name for name in folders[:-1] if name.lower() not in SPLITS] + folders[-1:]
    depths = Counter(len(place) for place in places.values() if place)
    if not depths:
        raise ValueError(f"the images lie in {root} itself: {_ADVICE}")
    depth = depths.most_common(1)[0][0]
    if any(splits.values()):  # images that lie in `test/` itself have no class
        places = {path: [] if place[-1:] and place[-1].lower() in SPLITS else place for path, place in places.items()}
    paths = [path for path, place in places.items() if len(place) >= depth]
    if stray := [path for path, place in places.items() if len(place) < depth]:
        crowded = Counter(path.parent for path in stray if places[path]).most_common(1)
        if crowded and crowded[0][1] > _FEW:
            raise ValueError(f"the images in {crowded[0][0]} lie less deep than most: give each class the same depth")
        warnings.warn(f"images in no class's folder are skipped: {len(stray):,}, such as {stray[0]}", stacklevel=1)
    classes = [places[path][depth - 1] for path in paths]
    have_tables = all(any((folder / name).exists() for name in _TABLES) for folder in {path.parent for path in paths})
    if have_tables or all(name.lower() in (*SPLITS, "images") for name in set(classes)):
        raise ValueError(f"the folders in {root} are not named for classes: {_ADVICE}")
    owners = ["/".join(places[path][: depth - 1]) for path in paths]
    return Listing(
        lambda _: read_images(paths, shape),
        lambda: Labels(np.array(classes)),
        [splits[path] for path in paths],
        owners if len(set(owners)) > 1 else [],
    )
