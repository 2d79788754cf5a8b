"""The user's names for a model's outputs, checked against it."""

from collections.abc import Sequence

from fltom.belief.inspection import Inspection
from fltom.belief.probes import ClassificationProbe, RegressionProbe, SegmentationProbe, TokensProbe


def names_of_classes(names: Sequence[str], model: Inspection) -> list[str]:
    """A name for each of the probes' classes, or none. A wrong count suggests that the wrong output is read."""
    kind, width = model.kind, model.width
    if not names:
        return []
    if kind is RegressionProbe and len(names) == width:
        return [f"{side} {name}" for name in names for side in ("low", "high")]
    has_one_logit = width == 1 and kind in (ClassificationProbe, TokensProbe, SegmentationProbe)
    if has_one_logit and len(names) == 1:
        return [f"not {names[0]}", names[0]]
    classes = 2 * width if has_one_logit or kind is RegressionProbe else width
    # A language model's outputs are often padded beyond its tokenizer's vocabulary, and at times fall short of it.
    is_vocabulary = kind is TokensProbe and width / 2 <= len(names) <= 2 * width
    if len(names) != classes and not is_vocabulary:
        raise ValueError(
            f"there are {len(names)} class_names, and the model's output has {width} values for them: "
            "give a name for each, or choose another of its outputs with `output`"
        )
    return list(names)
