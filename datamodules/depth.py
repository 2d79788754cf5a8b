"""Images with more than 8 bits, of which scanners mostly use only 10 or 12."""

import math

from PIL import ImageFile


def raw_mode(image: ImageFile.ImageFile) -> str:
    """How the file stores its pixels, such as `RGB;16B`. It is known until they are loaded."""
    arguments = image.tile[0][3] if image.tile else None
    return str(arguments[0] if isinstance(arguments, tuple) else arguments)


def is_deep(image: ImageFile.ImageFile) -> bool:
    return image.mode[0] in "IF" or raw_mode(image).endswith((";16B", ";16L", ";16N"))


def black_and_white(low: float, high: float) -> tuple[float, float]:
    """The values that become 0 and 1, for a whole set of images, so that a dark one stays darker than a bright one.

    >>> black_and_white(3, 3000), black_and_white(0.1, 0.9), black_and_white(-1000, 400)
    ((0, 4095), (0, 1), (-1000, 400))
    """
    if not math.isfinite(low + high):
        raise ValueError("an image holds a value that is not finite")
    if low < 0:
        return low, max(high, low + 1e-6)
    return 0, 1 if high <= 1 else max(255, 2 ** math.ceil(math.log2(high + 1)) - 1)
