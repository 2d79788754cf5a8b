"""A probe for each kind of output."""

from fltom.belief.probes.base import Probe
from fltom.belief.probes.classification import ClassificationProbe
from fltom.belief.probes.detection import DetectionProbe
from fltom.belief.probes.multi_label import MultiLabelProbe
from fltom.belief.probes.positions import SegmentationProbe, TokensProbe
from fltom.belief.probes.regression import RegressionProbe

KINDS: dict[str, type[Probe]] = {
    "classification": ClassificationProbe,
    "detection": DetectionProbe,
    "multi-label": MultiLabelProbe,
    "regression": RegressionProbe,
    "tokens": TokensProbe,
    "segmentation": SegmentationProbe,
}
