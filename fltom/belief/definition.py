"""The belief: 256 probes x 4 channels that say how a client's model differs from the broadcast one.

`docs/method.md` gives the definition. Any change to it raises `BELIEF_VERSION`.
"""

import math
import struct
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

BELIEF_VERSION = 1
PROBES = 256
CHANNELS = 4
LIMIT = 1e12  # on logits and beliefs, so that their squares add up within float32
EPSILON = 1e-12
_HEADER, _MARK = struct.Struct("<4sHQ18x"), b"FLTM"  # 256 bits: the mark, the version and the seed
BOX_WEIGHT = 5.0  # log distances move on a smaller scale than logits


@dataclass(frozen=True)
class Belief:
    """What a client claims about its model.

    Attributes:
        values: 256 probes x 4 channels of float32: 4 KB.
        seed: The challenge that chose the probes.
        version: The version of the belief's definition.
    """

    values: Tensor
    seed: int
    version: int = BELIEF_VERSION

    def to_bytes(self) -> bytes:
        """4,096 bytes of little-endian float32. Channel 2 is a length, so its signs can hold version and seed."""
        values = self.values.detach().float().cpu().numpy().astype("<f4")
        header = np.frombuffer(_HEADER.pack(_MARK, self.version, self.seed), np.uint8)
        values[:, 1] = np.copysign(values[:, 1], 0.5 - np.unpackbits(header))
        return values.tobytes()

    @classmethod
    def from_bytes(cls, content: bytes) -> "Belief":
        if len(content) != 4 * PROBES * CHANNELS:
            raise ValueError(f"a belief has {4 * PROBES * CHANNELS} bytes, not {len(content)}")
        values = np.frombuffer(content, "<f4").reshape(PROBES, CHANNELS).astype(np.float32)
        mark, version, seed = _HEADER.unpack(np.packbits(np.signbit(values[:, 1])).tobytes())
        if mark != _MARK:
            raise ValueError("these bytes are not a belief")
        check_belief_version("this belief", version)
        values[:, 1] = np.abs(values[:, 1])
        return cls(torch.from_numpy(values), seed, version)


def check_belief_version(source: object, found: object) -> None:
    if found != BELIEF_VERSION:
        raise ValueError(f"{source} was made for belief version {found}, and this release has {BELIEF_VERSION}")


def _centred(matrix: Tensor, dim: int) -> Tensor:
    return matrix - matrix.mean(dim, keepdim=True)


def _opinion(logits: Tensor) -> Tensor:
    """One name holds each stage in turn, since with a large vocabulary each is 100 MB."""
    values = _centred(logits.double(), -1)
    values -= values.mean(-2, keepdim=True)
    spread = values.std() + 1e-8
    values = values.mul_(3).div_(spread).softmax(-1)
    values -= values.mean(-1, keepdim=True)
    return F.normalize(values, dim=-1, eps=1e-6).float()


def belief_from_logits(client: Tensor, broadcast: Tensor) -> Tensor:
    """The beliefs `(..., probes, 4)` of models whose logits are `client`, `(..., probes, classes)`.

    >>> belief_from_logits(torch.ones(256, 10), torch.ones(256, 10)).abs().max().item()
    0.0
    """
    opinion, change = _opinion(broadcast), _centred(client - broadcast, -1)
    prior = change.mean(-2, keepdim=True)
    particular = change.sub_(prior)
    channels = [
        (particular * opinion).sum(-1),
        particular.norm(dim=-1) / math.sqrt(client.shape[-1]),
        (particular * F.normalize(prior, dim=-1, eps=EPSILON)).sum(-1),
        (prior * opinion).sum(-1),
    ]
    return torch.stack(channels, -1)


def with_boxes(beliefs: Tensor, change: Tensor) -> Tensor:
    """A detector's beliefs: the second channel also counts `change`, that of each probe's four log distances."""
    moved = BOX_WEIGHT * change.square().mean(-1).sqrt()
    return torch.cat([beliefs[..., :1], beliefs[..., 1].hypot(moved)[..., None], beliefs[..., 2:]], -1)


def is_forged(claim: Tensor, verified: Tensor) -> bool:
    """Whether a claim is further off than rounding could take it."""
    return bool((claim - verified).norm() > 0.1 * verified.norm())


def with_rounding_noise(beliefs: Tensor, level: float, generator: torch.Generator) -> Tensor:
    """Beliefs as other hardware would compute them: off by about `level` of their RMS."""
    size = beliefs.square().mean((-2, -1), keepdim=True).sqrt()
    return beliefs + level * size * torch.randn(beliefs.shape, generator=generator).to(beliefs)
