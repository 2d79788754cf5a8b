"""Images of coloured squares, saved in each layout."""

import json
import random
from pathlib import Path

from PIL import Image, ImageDraw

NAMES = ["pedestrian", "people", "bicycle"]  # VisDrone's first three
COLOURS = ["#f03030", "#30f030", "#3050f0"]
WIDTH, HEIGHT = 112, 64


def scenes(count):
    """Each image, and its boxes as class, left, top, right and bottom."""
    draw = random.Random(0)
    for _ in range(count):
        image, boxes = Image.new("RGB", (WIDTH, HEIGHT), (draw.randint(40, 90),) * 3), []
        for left in (draw.randint(2, 16), draw.randint(66, 80)):
            label, top, side = draw.randrange(3), draw.randint(2, 30), draw.randint(18, 30)
            ImageDraw.Draw(image).rectangle([left, top, left + side - 1, top + side - 1], COLOURS[label])
            boxes.append((label, left, top, left + side, top + side))
        yield image, boxes


def put(path, content):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    content.save(path) if isinstance(content, Image.Image) else path.write_text(content, "utf-8")
    return path


def voc_xml(boxes, size=(WIDTH, HEIGHT)):
    objects = "".join(
        f"<object><name>{NAMES[label]}</name><bndbox>\n<xmin>{a}</xmin><ymin>{b}</ymin><xmax>{c}</xmax><ymax>{d}</ymax>"
        "</bndbox></object>\n"
        for label, a, b, c, d in boxes
    )
    return f"<annotation>\n<size><width>{size[0]}</width><height>{size[1]}</height></size>\n{objects}</annotation>\n"


def write(layout, root="boxes", count=8):
    root, listed, annotations = Path(root), [], []
    for number, (image, boxes) in enumerate(scenes(count)):
        name = f"{number:03}_d"
        put(root / {"voc": "JPEGImages", "yolo": "images/train"}.get(layout, "images") / f"{name}.png", image)
        if layout == "voc":
            put(root / f"Annotations/{name}.xml", voc_xml(boxes))
        elif layout == "visdrone":
            rows = [f"{a},{b},{c - a},{d - b},1,{label + 1},0,0\n" for label, a, b, c, d in boxes]
            put(root / f"annotations/{name}.txt", "".join(rows))
        elif layout == "yolo":
            rows = [
                f"{label} {(a + c) / 2 / WIDTH} {(b + d) / 2 / HEIGHT} {(c - a) / WIDTH} {(d - b) / HEIGHT}\n"
                for label, a, b, c, d in boxes
            ]
            put(root / f"labels/train/{name}.txt", "".join(rows))
        listed.append({"id": number, "file_name": f"{name}.png", "width": WIDTH, "height": HEIGHT})
        annotations += [
            {"image_id": number, "category_id": 10 + label, "bbox": [a, b, c - a, d - b]} for label, a, b, c, d in boxes
        ]
    if layout == "yolo":
        put(root / "data.yaml", f"path: /on/another/machine\ntrain: images/train\nval: images/val\nnames: {NAMES}\n")
    if layout == "coco":
        categories = [{"id": 10 + label, "name": name} for label, name in enumerate(NAMES)]
        content = {"images": listed, "annotations": annotations, "categories": categories}
        put(root / "annotations/instances.json", json.dumps(content, indent=1))
    return root
