"""Drawings on a transparent ground, which may have the colour of their strokes."""

import numpy as np
from PIL import Image

_LOST_SHARE = 0.25  # of what a viewer sees


def on_backdrop(image: Image.Image, tolerance: int = 16) -> Image.Image | None:
    """The image on white or on black, if its strokes would vanish without the transparency; or else None.

    Args:
        tolerance: Colours that differ by no more than this, of 255, look alike.
    """
    if not image.has_transparency_data or image.mode[0] in "IF":
        return None
    layer = image.convert("RGBA")
    values = np.asarray(layer)
    colours, alpha = values[..., :3], values[..., 3]
    visible = alpha > (int(alpha.min()) + int(alpha.max())) / 2
    if not visible.any():
        return None
    ground = np.median(colours[~visible], axis=0).astype(np.int16)
    if (np.abs(colours[visible] - ground).max(axis=1) <= tolerance).mean() < _LOST_SHARE:
        return None
    backdrop = Image.new("RGBA", image.size, "white" if ground.mean() < 128 else "black")
    return Image.alpha_composite(backdrop, layer).convert("RGB")
