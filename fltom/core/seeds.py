"""Random streams named by their purpose, so that no draw depends on what was drawn before it."""

import hashlib
import secrets
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch

_GLOBAL_GENERATOR = threading.RLock()


def derive(*key: int | str) -> int:
    """A 63-bit seed that depends on the key alone."""
    plain = tuple(part if isinstance(part, str) else int(part) for part in key)  # a NumPy integer prints otherwise
    return int.from_bytes(hashlib.blake2b(repr(plain).encode(), digest_size=8).digest(), "big") >> 1


def secret_seed() -> int:
    return secrets.randbits(128)


def stream(*key: int | str) -> torch.Generator:
    return torch.Generator().manual_seed(derive(*key))


def normal_like(tensor: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
    """Standard normal values, the same on every device."""
    return torch.randn(tensor.shape, generator=generator).to(tensor)


@contextmanager
def seeded(*key: int | str, device: torch.device | None = None) -> Iterator[None]:
    """Seed the global generator, which dropout and initialisers use, and put it back. One thread at a time."""
    gpus = [device.index or 0] if device is not None and device.type == "cuda" else []
    with _GLOBAL_GENERATOR, torch.random.fork_rng(devices=gpus):
        for generator in [torch.default_generator, *(torch.cuda.default_generators[gpu] for gpu in gpus)]:
            generator.manual_seed(derive(*key))
        yield


def draws(work: Callable[[], object]) -> bool:
    """Do the work, and say whether it drew from the CPU's global generator."""
    before = torch.get_rng_state()
    work()
    return not torch.equal(before, torch.get_rng_state())
