import os
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
import torch
from drawn import COLOURS, put, voc_xml, write
from PIL import Image, ImageColor

from fltom.datamodules.detection import tileset
from fltom.datamodules.detection.tileset import TileSet
from fltom.datamodules.detection.tiling import Tiling
from fltom.datamodules.federated import FederatedData
from fltom.pretraining.data.tiles import turned
from fltom.tasks.detection.boxes import IGNORED, real
from fltom.tasks.detection.task import Detection

TILING = Tiling(size=64)


def cut(boxes, width=112, **options):
    tiles = Tiling(size=64, **options).tiles(width, 64, np.array(boxes, np.float32))
    return {left: own.tolist() for left, _, own in tiles}


def assert_boxes_hold_their_colour(tiles):
    assert real(tiles.targets).any()
    for image, targets in zip(tiles.decoded().inputs, tiles.targets, strict=True):
        for label, left, top, right, bottom in targets[real(targets)].round().long().tolist():
            inside = image[:, top + 1 : bottom - 1, left + 1 : right - 1].flatten(1)
            assert (inside.argmax(0) == np.argmax(ImageColor.getrgb(COLOURS[label]))).all()
            assert (inside.amax(0) > 0.6).all()


def test_boxes_are_cut_slivers_dropped_and_ignored_regions_kept():
    found = cut([[0, 50, 10, 70, 30], [1, 60, 0, 80, 9], [IGNORED, 63, 0, 90, 9]])
    assert found[0] == [[0, 50, 10, 64, 30], [IGNORED, 63, 0, 64, 9]]
    assert found[48] == [[0, 2, 10, 22, 30], [1, 12, 0, 32, 9], [IGNORED, 15, 0, 42, 9]]


def test_a_box_larger_than_a_tile_and_a_tiny_one_are_kept():
    assert all(len(own) == 1 for own in cut([[0, 0, 0, 400, 64]], width=400).values())
    assert cut([[0, 5, 5, 6, 6]])[0] == [[0, 5, 5, 6, 6]]


@pytest.mark.parametrize("length", [64, 65, 100, 333])
def test_tiles_reach_both_edges_and_overlap(length):
    starts = TILING.starts(length)
    assert starts[0] == 0 and starts[-1] + 64 == length and max(np.diff(starts), default=0) <= 0.8 * 64 + 1


@pytest.mark.parametrize("scale", [0.5, 1, 1.5])
def test_boxes_follow_the_pixels_through_scaling_turning_and_mirroring(scale):
    tiles = TileSet(write("yolo"), Tiling(size=64, scale=scale), None).samples
    assert_boxes_hold_their_colour(tiles)
    assert_boxes_hold_their_colour(turned(tiles, 3))
    assert_boxes_hold_their_colour(Detection(64, "abc").augment(tiles.decoded(), torch.Generator()))


def test_the_cache_is_used_and_never_stale(monkeypatch):
    root = write("voc")
    before = TileSet(root, TILING, None).samples
    with monkeypatch.context() as patch:
        patch.setattr(tileset, "pixels", None)
        again = TileSet(root, TILING, None).samples
    assert torch.equal(again.inputs, before.inputs) and torch.equal(again.targets, before.targets)

    put(root / "Annotations/000_d.xml", voc_xml([(0, 1, 1, 9, 9)]))
    assert (
        TileSet(root, TILING, None).samples.targets[0].tolist()
        == [[1, 1, 1, 9, 9], [-1, 0, 0, 0, 0]][: again.targets.shape[1]]
    )
    image = root / "JPEGImages/000_d.png"
    times = image.stat()
    put(image, Image.new("L", (112, 64), 7))
    os.utime(image, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert (TileSet(root, TILING, None).samples.inputs[0] == 7).all()


@pytest.mark.parametrize("skew", ["class", "scene"])
def test_no_image_is_in_two_parts_and_no_scene_in_two_splits(skew):
    root = write("visdrone", count=60)
    for path in list(root.rglob("*_d.*")):  # three frames to a scene
        path.rename(path.with_stem(f"{int(path.name[:3]) // 3}_{path.stem}"))
    data = FederatedData(dataset="detection", root=str(root), tiles=TILING, clients=4, proxy=9, trusted=9, skew=skew)
    data.setup("fit")
    images, scenes = data.tileset.images, data.tileset.scenes
    training, others = [data.trusted_samples, *data.shards], [data.test, data.pretraining_samples()]

    def apart(parts, by):
        return not any(torch.isin(by[a], by[b]).any() for a, b in combinations(parts, 2))

    assert len(data.proxy_inputs) == 9 and all(map(len, training + others))
    assert apart([part.ids for part in training + others], images)
    assert apart([torch.cat([part.ids for part in training]), *(part.ids for part in others)], scenes)
    assert apart([shard.ids for shard in data.shards], scenes) == (skew == "scene")


def test_too_few_images_and_too_many_tiles_are_refused(monkeypatch):
    with pytest.raises(ValueError, match="at least 7 scenes or images, and there are 3"):
        FederatedData(dataset="detection", root=str(write("voc", count=3))).setup("fit")
    with pytest.raises(ValueError, match=r"tiles would take at least [\d,.]+ GB"):
        TileSet(Path("boxes"), Tiling(size=32 * 20_000), None)
