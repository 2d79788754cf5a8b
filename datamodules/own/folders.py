"""Images in folders: `CLASS/`, or `CLIENT/CLASS/`, with or without `train/` and `test/` above the classes."""

import unicodedata
import warnings
from collections import Counter
from pathlib import Path

import numpy as np

from fltom.datamodules.own.images import images_under, read_images
from fltom.datamodules.own.listing import SPLITS, Labels, Listing
from fltom.tasks.models.classifiers import Shape


def list_folder(root: Path, shape: Shape) -> Listing:
    places, splits = {}, {}
    for path in images_under(root):
        folders = [unicodedata.normalize("NFC", name) for name in path.relative_to(root).parts[:-1]]
        splits[path] = next((SPLITS[name.lower()] for name in folders[:-1] if name.lower() in SPLITS), "")
        places[path] = [name for name in folders[:-1] if name.lower() not in SPLITS] + folders[-1:]
    depths = Counter(len(place) for place in places.values() if place)
    if not depths:
        raise ValueError(f"the images lie in {root} itself: put each in a folder that is named for its class")
    depth = depths.most_common(1)[0][0]
    if any(splits.values()):  # images that lie in `test/` itself have no class
        places = {path: [] if place[-1:] and place[-1].lower() in SPLITS else place for path, place in places.items()}
    paths = [path for path, place in places.items() if len(place) >= depth]
    if stray := [path for path, place in places.items() if len(place) < depth]:
        warnings.warn(f"images in no class's folder are skipped: {len(stray):,}, such as {stray[0]}", stacklevel=1)
    owners = ["/".join(places[path][: depth - 1]) for path in paths]
    return Listing(
        lambda _: read_images(paths, shape),
        lambda: Labels(np.array([places[path][depth - 1] for path in paths])),
        [splits[path] for path in paths],
        owners if len(set(owners)) > 1 else [],
    )
