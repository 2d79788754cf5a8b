"""Claims of belief version 1, as 7aee0fa and 7186f06 wrote them.

One is 256 probes x 4 channels of little-endian float32. The second channel is a length, so its sign bits are free, and
hold the header. The table that the channels came from is lost, so no server can check such a claim any more.
"""

import struct

import numpy as np
import torch
from torch import Tensor

_HEADER = struct.Struct("<4sHQ18x")  # the mark, the version and the seed


def read_earlier_claim(content: bytes) -> tuple[Tensor, int, int]:
    """The values, the seed and the version in these 4,096 bytes."""
    values = np.frombuffer(content, "<f4").reshape(256, 4).astype(np.float32)
    mark, version, seed = _HEADER.unpack(np.packbits(np.signbit(values[:, 1])).tobytes())
    if (mark, version) != (b"FLTM", 1):
        raise ValueError("these bytes are not a belief")
    values[:, 1] = np.abs(values[:, 1])
    return torch.from_numpy(values), seed, version
