"""VOC XML, as DIOR and VisDroneZSD have it: `JPEGImages/NAME.jpg` and `Annotations/NAME.xml`."""

from collections.abc import Sequence
from pathlib import Path

from lxml import etree

from fltom.datamodules.detection.annotations import Annotated, Box, Folder, class_name, numbers, paired
from fltom.datamodules.files import with_suffix


def read_boxes(path: Path) -> tuple[list[Box], tuple[float, float] | None]:
    """The boxes, and the stated size. A `difficult` object is an ignored region."""
    content = path.read_bytes().lstrip()
    if not content:
        return [], None
    try:
        root = etree.fromstring(content, etree.XMLParser(resolve_entities=False, no_network=True))
    except etree.XMLSyntaxError as error:
        raise ValueError(f"{path}, line {error.lineno}: this is not valid XML ({error.msg})") from error
    if (declared := root.getroottree().docinfo.internalDTD) is not None and declared.entities():
        raise ValueError(f"{path} declares XML entities, which are not expanded")
    if root.tag != "annotation":
        raise ValueError(f"{path}, line {root.sourceline}: a VOC file begins with <annotation>, not <{root.tag}>")
    boxes = []
    for element in root.iterfind("object"):
        name, corners = class_name(element.findtext("name", "")), []
        for tag in ("xmin", "ymin", "xmax", "ymax"):
            if (value := element.find(f"bndbox/{tag}")) is None or not name:
                raise ValueError(
                    f"{path}, line {element.sourceline}: an object needs a <name>, and <{tag}> in <bndbox>"
                )
            corners += numbers([value.text], f"{path}, line {value.sourceline}")
        boxes.append(Box(None if element.findtext("difficult", "").strip() == "1" else name, *corners))
    width, height = (root.findtext(f"size/{side}", "").strip() for side in ("width", "height"))
    return boxes, (int(width), int(height)) if width.isdecimal() and height.isdecimal() else None


def read(root: Path, files: Sequence[Path]) -> Folder | None:
    pairs, orphans = paired(files, with_suffix(files, ".xml"))
    if not any(pairs.values()):
        return None
    images = []
    for path, own in pairs.items():
        boxes, stated = read_boxes(own) if own else (None, None)
        images.append(Annotated(path, boxes, stated=stated))
    names = {box.name for image in images for box in image.boxes or () if box.name}
    return Folder("VOC", sorted(names), images, orphans)
