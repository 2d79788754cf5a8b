"""Each client's data: its share of the samples, and what its quirks make of them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from fltom.core.seeds import stream
from fltom.datamodules.partition import partition
from fltom.simulation.quirks import Quirk, attack_order
from fltom.tasks.base import Task
from fltom.tasks.samples import Samples


def deal_samples(labels: Tensor, quirks: Sequence[Quirk], alpha: float, sybils: int, seed: int) -> list[Tensor]:
    """Each client's positions. A sybil holds none of its own, but as many random ones as the average client."""
    extra = set(attack_order(len(quirks), seed)[:sybils])
    real = [client for client in range(len(quirks)) if client not in extra]
    spreads = torch.tensor([quirks[client].size_spread or 0.0 for client in real], dtype=torch.float64)
    sizes = (spreads * torch.randn(len(real), generator=stream(seed, "sizes"))).softmax(0).clamp_min(1e-12)
    holders, classes = [client for client in real if quirks[client].sole_class], labels.unique()
    if len(holders) >= len(classes):
        raise ValueError(
            f"{len(holders)} clients cannot each hold one of {len(classes)} classes alone: lower the share"
        )
    kept = classes[torch.randperm(len(classes), generator=stream(seed, "sole classes"))[: len(holders)]]
    shared = (~torch.isin(labels, kept)).nonzero()[:, 0]
    parts = partition(labels[shared], len(real), alpha, seed, np.asarray(sizes) if spreads.any() else None)
    owned = {client: shared[part] for client, part in zip(real, parts, strict=True)}
    for client, label in zip(holders, kept, strict=True):
        owned[client] = torch.cat([owned[client], (labels == label).nonzero()[:, 0]])
    for client in extra:
        drawn = torch.randperm(len(shared), generator=stream(seed, "sybil", client))
        owned[client] = shared[drawn[: len(labels) // len(real)]]
    return [owned[client] for client in range(len(quirks))]


def shifted(inputs: Tensor, strength: float, generator: torch.Generator) -> Tensor:
    """Images by a camera with its own colours, contrast and softness; other values with their own scale and zero."""

    def drawn(*shape: int) -> Tensor:
        return strength * torch.randn(shape, generator=generator)

    if inputs.ndim < 4:
        std, mean = torch.std_mean(inputs.flatten(0, -2), 0, correction=0)
        return mean + (inputs - mean) * (0.3 * drawn(len(mean))).exp() + 0.5 * std * drawn(len(mean))
    images, channels = inputs / 255 if inputs.dtype == torch.uint8 else inputs, inputs.shape[1]
    soft = images.lerp(F.avg_pool2d(images, 3, 1, 1, count_include_pad=False), float(drawn().abs().clamp_max(1)))
    seen = 0.5 + (soft - 0.5) * (0.3 * drawn() + 0.15 * drawn(channels, 1, 1)).exp() + 0.15 * drawn(channels, 1, 1)
    seen = seen.clamp(min(0, float(images.min())), max(1, float(images.max())))
    return (255 * seen).round().byte() if inputs.dtype == torch.uint8 else seen


def with_quirks(samples: Samples, quirk: Quirk, task: Task, generator: torch.Generator) -> Samples:
    if quirk.input_shift:
        if task.vocabulary:
            raise ValueError("a quirk's input_shift is for images and numbers, and the inputs are token ids")
        samples = replace(samples, inputs=shifted(samples.inputs, quirk.input_shift, generator))
    return task.mislabelled(samples, quirk.label_noise, generator) if quirk.label_noise else samples
