import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from drawn import HEIGHT, NAMES, WIDTH, put, scenes, voc_xml, write
from PIL import Image, ImageOps

from fltom.datamodules.detection import images
from fltom.datamodules.detection.folders import read_collection
from fltom.datamodules.federated import FederatedData
from fltom.tasks.detection.boxes import IGNORED

LAYOUTS = ["visdrone", "voc", "yolo", "coco"]
EXPECTED = [[(NAMES[label], *corners) for label, *corners in boxes] for _, boxes in scenes(8)]
REAL = Path(os.environ.get("FLTOM_REAL_DATA", "absent")).resolve()
real_data = pytest.mark.skipif(not REAL.is_dir(), reason="FLTOM_REAL_DATA names no folder of real annotations")


def boxes_of(root, keep=None):
    found = read_collection(Path(root), keep)
    return [
        [(found.names[int(label)] if label >= 0 else None, *np.round(corners, 2)) for label, *corners in image.boxes]
        for image in found.images
    ]


def first(root, suffix):
    return min(Path(root).rglob(f"*{suffix}"))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_is_recognised_and_gives_the_same_boxes(layout):
    root = write(layout)
    assert read_collection(root).layout.lower() == layout and boxes_of(root) == EXPECTED


@pytest.mark.parametrize("layout", LAYOUTS)
def test_files_as_people_save_them_read_the_same(layout):
    root = write(layout, "my données/trainset")
    for path in [path for path in root.rglob("*.*") if path.is_file()]:
        if path.suffix != ".png":
            text = path.read_text()
            text = text.replace("\n", ",\n") if path.suffix == ".txt" else text
            path.write_bytes(b"\xef\xbb\xbf" + (text + "\n").replace("\n", "\r\n").replace(".png", ".PNG").encode())
        path.with_name(f"._{path.name}").write_bytes(b"\0\5\26\7")
        path.rename(path.with_suffix(path.suffix.upper()))
    put(root / "README.txt", "Notes")
    assert boxes_of(root.parent) == EXPECTED


@pytest.mark.parametrize("layout", LAYOUTS[:3])
def test_empty_and_missing_annotations_are_background_and_strays_are_reported(layout):
    root = write(layout)
    empty, missing, orphan = sorted(root.rglob("*.xml" if layout == "voc" else "*.txt"))[:3]
    empty.write_text("")
    missing.unlink()
    shutil.copy(orphan, orphan.with_stem("stray"))
    with pytest.warns(UserWarning, match="no image, skipped: 1; images with no annotation, kept as background: 1"):
        assert boxes_of(root) == [[], [], *EXPECTED[2:]]


def test_a_folder_without_annotations_is_background_only_if_it_is_named_so():
    write("voc", "boxes/train")
    shutil.copytree("boxes/train/JPEGImages", "boxes/test/JPEGImages")
    with pytest.warns(UserWarning, match="folder with no annotations, skipped: 8"):
        assert boxes_of("boxes") == EXPECTED
    Path("boxes/test").rename("boxes/negatives")
    with pytest.warns(UserWarning, match="kept as background: 8"):
        assert boxes_of("boxes") == [[]] * 8 + EXPECTED


def test_two_spellings_of_an_accent_are_one_class():
    for path, name in zip(write("voc").rglob("*.xml"), ["v\u00e9lo", "ve\u0301lo"] * 4, strict=True):
        put(path, voc_xml([(2, 1, 1, 9, 9)]).replace("bicycle", name))
    assert read_collection(Path("boxes")).names == ["vélo"]


def test_boxes_that_would_be_lost_are_refused():
    for path in sorted(write("voc").rglob("*.xml"))[1:]:
        path.write_text(voc_xml([(0, 50, 40, 20, 20)]))  # a width and a height, in place of a corner
    with pytest.raises(ValueError, match=r"most boxes .* have no area"):
        read_collection(Path("boxes"))
    path = first(write("coco", "twice"), ".json")
    shutil.copy(path, path.with_stem("same"))
    assert boxes_of("twice") == EXPECTED
    content = json.loads(path.read_text())
    path.write_text(json.dumps(content | {"annotations": content["annotations"][1:]}))
    with pytest.raises(ValueError, match=r"same\.json gives .* other boxes"):
        read_collection(Path("twice"))


def test_black_strokes_on_a_transparent_ground_lie_on_white():
    drawing = Image.new("RGBA", (8, 4))
    drawing.paste("black", (0, 0, 1, 4))
    path = put("drawing.png", drawing)
    assert images.pixels(path, images.frame(path, None))[0, :2].tolist() == [[0, 0, 0], [255, 255, 255]]


def test_visdrones_flat_box_is_counted_and_pedestrian_and_motor_remain():
    root = write("visdrone")
    rows = ["10,10,5,0,1,4", "1,1,9,9,0,0", "2,2,9,9,1,1", "3,3,9,9,1,10", "3,3,9,9,1,10", "4,4,200,9,0,11"]
    first(root, ".txt").write_text("".join(f"{row},0,0\n" for row in rows))
    with pytest.warns(UserWarning, match="no area, dropped: 1; repeated boxes, dropped: 1"):
        found = boxes_of(root)[0]
    assert found == [(None, 1, 1, 10, 10), ("pedestrian", 2, 2, 11, 11), ("motor", 3, 3, 12, 12), (None, 4, 4, 112, 13)]


def test_a_voc_size_of_zero_gives_way_to_the_images_and_difficult_objects_are_ignored():
    root = write("voc")
    text = voc_xml([(0, 1, 2, 300, 40), (1, 5, 5, 9, 9)], (0, 0))
    first(root, ".xml").write_text(text.replace("people</name>", "people</name><difficult>1</difficult>"))
    assert boxes_of(root)[0] == [("pedestrian", 1, 2, WIDTH, 40), (None, 5, 5, 9, 9)]


def test_splits_that_reuse_names_keep_their_own_boxes():
    write("voc", "boxes/train"), write("voc", "boxes/val")
    first("boxes/val", ".xml").write_text(voc_xml([(2, 1, 1, 9, 9)]))
    assert boxes_of("boxes") == [*EXPECTED, [("bicycle", 1, 1, 9, 9)], *EXPECTED[1:]]


def test_a_yolo_export_with_dotted_paths_numbered_names_and_polygons():
    root = write("yolo")
    for kind in ("images", "labels"):
        (root / "train").mkdir(exist_ok=True)
        (root / kind / "train").rename(root / "train" / kind)
    put(root / "data.yaml", f"train: ../train/images\ntest: ../test/images\nnames: {dict(enumerate(NAMES))}")
    first(root, ".txt").write_text("1 0.25 0.25 0.5 0.25 0.375 0.75")
    assert boxes_of(root) == [[("people", 28, 16, 56, 48)], *EXPECTED[1:]]


def test_a_coco_crowd_is_an_ignored_region():
    path = first(write("coco"), ".json")
    content = json.loads(path.read_text())
    content["annotations"][0]["iscrowd"] = 1
    path.write_text(json.dumps(content))
    assert boxes_of("boxes")[0] == [(None, *EXPECTED[0][0][1:]), EXPECTED[0][1]]


def test_keeping_classes_makes_the_others_ignored_regions():
    root = write("voc")
    kept = [[(name if name == "people" else None, *rest) for name, *rest in boxes] for boxes in EXPECTED]
    assert boxes_of(root, ["people"]) == kept
    with pytest.raises(ValueError, match="'peple'"):
        read_collection(root, ["peple"])
    first(root, ".xml").write_text(voc_xml([(0, 1, 1, 9, 9)]).replace("pedestrian", "expressway-toll-station"))
    assert len(read_collection(root, "vdzs").names) == 16
    assert boxes_of(root, "vdzs")[0] == [("Expressway-toll-station", 1, 1, 9, 9)]


@pytest.mark.parametrize("mode", ["L", "RGBA", "P", "I;16"])
def test_every_colour_mode_becomes_rgb(mode):
    image = Image.new("I;16", (8, 4), 100 * 257) if mode == "I;16" else Image.new("L", (8, 4), 100).convert(mode)
    path = put("image.png", image)
    assert np.array_equal(images.pixels(path, images.frame(path, None)), np.full((4, 8, 3), 100))


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".webp"])
def test_exif_rotation_is_applied_unless_the_annotation_states_the_stored_size(suffix):
    (upright, _), exif, path = next(scenes(1)), Image.Exif(), Path(f"image{suffix}")
    exif[274] = 6
    stored = upright.rotate(90, expand=True)
    stored.save(path, exif=exif)
    for stated, expected in [(None, upright), ((WIDTH, HEIGHT), upright), ((HEIGHT, WIDTH), stored)]:
        if expected is upright or suffix != ".tif":  # every TIFF reader applies the rotation
            found = images.pixels(path, images.frame(path, stated))
            assert np.abs(found - np.asarray(expected, float)).mean() < 4


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp"])
def test_every_exif_orientation_is_shown_as_pillow_shows_it(suffix):
    (stored, _), exif, path = next(scenes(1)), Image.Exif(), Path(f"image{suffix}")
    for orientation in range(10):  # 0 and 9 mean nothing
        exif[274] = orientation
        stored.save(path, exif=exif)
        with Image.open(path) as image:
            expected = np.asarray(ImageOps.exif_transpose(image), float)
        assert np.abs(images.pixels(path, images.frame(path, None)) - expected).mean() < 1


@pytest.mark.parametrize(
    ("layout", "suffix", "content", "message"),
    [
        ("visdrone", ".txt", "1,1,9,9,1,1,0,0\n\n1,x,9,9,1,1,0,0", "line 3: 'x' is not a number"),
        ("visdrone", ".txt", "1,1,9,9,1,12,0,0", "line 1: .* from 0 to 11"),
        ("visdrone", ".txt", "1,1,nan,9,1,1,0,0", "line 1: 'nan'"),
        ("yolo", ".txt", "0 .5 .5 .1 .1\n7 .5 .5 .1 .1", "line 2: the class 7"),
        ("yolo", ".txt", "0 50 50 10 10", "line 1: .* shares"),
        ("yolo", ".yaml", "names: [a\ntrain: b", "not valid YAML.* line 2"),
        ("voc", ".xml", "<annotation>\n<object>\n</annotation>", "line 3"),
        ("voc", ".xml", voc_xml([(0, "x", 1, 2, 2)]), "line 4: 'x'"),
        ("voc", ".xml", "<annotation>\n<object><name>a</name></object></annotation>", "line 2: .*xmin"),
        ("voc", ".xml", '<!DOCTYPE a [<!ENTITY e "b">]><annotation>&e;</annotation>', "entities"),
        ("coco", ".json", '{"images": [\n}', "line 2"),
        ("coco", ".json", '{"images": [], "categories": [], "annotations": [{}]}', "annotation 1"),
        ("coco", ".json", '{"images": [{}], "categories": [], "annotations": []}', "'id'"),
        ("coco", ".png", "text", "not an image"),
    ],
)
def test_a_broken_file_is_named_with_its_line(layout, suffix, content, message):
    path = put(first(write(layout), suffix).with_suffix(".tmp"), content)
    path = path.replace(path.with_suffix(suffix))
    with pytest.raises(ValueError, match=f"{path.name}.*{message}"):
        read_collection(Path("boxes"))


@pytest.mark.parametrize("suffix", [".jpg", ".png"])
def test_an_image_that_is_cut_off_is_refused(suffix):
    path = put(f"image{suffix}", Image.effect_noise((200, 200), 50))
    path.write_bytes(path.read_bytes()[:5000])
    with pytest.raises(ValueError, match=f"{path} is .*damaged"):
        images.pixels(path, images.frame(path, None))


@pytest.mark.parametrize("side", [9_000, 15_000])
def test_a_huge_image_is_refused_from_its_header(side):
    with pytest.raises(ValueError, match="more than 80,000,000 pixels"):
        images.frame(put("huge.png", Image.new("1", (side, side))), None)


def test_an_unknown_layout_and_a_missing_extra_say_what_to_do(monkeypatch):
    put("boxes/image.png", Image.new("L", (4, 4)))
    with pytest.raises(ValueError, match="no layout"):
        read_collection(Path("boxes"))
    monkeypatch.setattr("fltom.tasks.detection.find_spec", lambda name: None)
    with pytest.raises(ValueError, match=r'pip install "\.\[detection\]"'):
        FederatedData(dataset="detection").setup("fit")


@real_data
@pytest.mark.filterwarnings("ignore:in .*dropped")
@pytest.mark.parametrize(
    ("name", "objects", "ignored", "flat"),
    [
        ("dior/04137.xml", 58, 0, 1),
        ("dior/05195.xml", 125, 0, 0),
        ("dior/07007.xml", 118, 0, 1),
        ("visdrone/9999974_00000_d_0000053.txt", 34, 0, 0),
        ("visdrone/9999985_00000_d_0000020.txt", 28, 1, 1),
    ],
)
def test_real_odd_annotations(name, objects, ignored, flat):
    size = (800, 800) if name.endswith(".xml") else (1920, 1080)
    put(f"boxes/images/{Path(name).stem}.png", Image.new("1", size))
    Path("boxes/annotations").mkdir()
    shutil.copy(REAL / "odd-annotations" / name, "boxes/annotations")
    found = read_collection(Path("boxes"))
    boxes = found.images[0].boxes
    assert ((boxes[:, 0] >= 0).sum(), (boxes[:, 0] == IGNORED).sum()) == (objects, ignored)
    assert found.remarks["boxes with no area, dropped"] == flat and (boxes[:, 3:] <= size).all()


@real_data
def test_real_folders():
    nwpu, drones = (read_collection(REAL / name) for name in ("nwpu-voc", "visdrone"))
    assert len(nwpu.images) == 650 and sum(len(image.boxes) for image in nwpu.images) + nwpu.remarks.total() == 3896
    assert len(drones.images) == 102 and len({image.scene for image in drones.images}) == 48
    assert [len(image.boxes) > 0 for image in read_collection(REAL / "dior", "vdzs").images] == [True, True]
