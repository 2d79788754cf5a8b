"""All that is read of the updates themselves, in one pass, so that they need not be held together."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import groupby
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from fltom.core.rules.geometry import dots, finite_rows, norms
from fltom.core.seeds import stream
from fltom.filter.batch import Batch
from fltom.filter.duplicates import sample_of
from fltom.filter.layers import watched_layers
from fltom.filter.lora import Product, products

SAMPLE = 2048  # coordinates, for the features that compare updates


class Measures(NamedTuple):
    """On the CPU, with a row for each upload. From `relative` on, a LoRA adapter counts as its product.

    Attributes:
        lengths: Of the updates as they are averaged.
        evenly: Evenly spaced coordinates, by which duplicates are found.
        relative: See `Updates.lengths`, and likewise the rest.
    """

    finite: Tensor
    lengths: Tensor
    evenly: Tensor
    relative: Tensor
    towards_model: Tensor
    shared: Tensor
    samples: Tensor
    layers: Sequence[Tensor]


@dataclass(frozen=True, eq=False)
class _Plain:
    """Parameters that lie side by side, and their place in an update if they are in it. It answers as `Product`."""

    start: Tensor
    place: slice | None

    @property
    def size(self) -> int:
        return len(self.start)

    @cached_property
    def square(self) -> Tensor:
        return norms(self.start[None])[0].square()

    def squares(self, updates: Tensor) -> Tensor:
        return norms(updates[:, self.place or slice(0)]).square()

    def dots(self, updates: Tensor) -> Tensor:
        return dots(updates[:, self.place], self.start)

    def moves(self, updates: Tensor, columns: Tensor) -> Tensor:
        return updates[:, self.place][:, columns] if self.place else torch.zeros(len(updates), len(columns))

    def values(self, columns: Tensor) -> Tensor:
        return self.start[columns]


_Part = _Plain | Product


def _parts(batch: Batch, model: nn.Module) -> tuple[list[_Part], list[_Part]]:
    """The trained parameters, and those of them that several clients changed."""
    state, places = model.state_dict() | batch.layout.views(batch.broadcast), batch.layout.places()
    adapters, parts, common = products(model, state, places), list[_Part](), list[_Part]()

    def kind(name: str) -> tuple[Product | None, bool, bool]:
        return adapters.get(name), name in places, name in (batch.common or places)

    for (adapter, sent, several), group in groupby(batch.trained or places, kind):
        names = list(group)
        if adapter:
            own: list[_Part] = [adapter]
        elif sent:
            place = slice(places[names[0]].start, places[names[-1]].stop)
            own = [_Plain(batch.broadcast.parameters[place], place)]
        else:
            own = [_Plain(state[name].reshape(-1), None) for name in names]
        parts += own
        common += own * several
    return list(dict.fromkeys(parts)), list(dict.fromkeys(common))


@lru_cache(8)
def columns(size: int) -> Tensor:
    """Which coordinates are sampled. Evenly spaced ones would fall on the same few inputs of each layer."""
    if size <= SAMPLE:
        return torch.arange(size)
    return torch.randint(size, (SAMPLE,), generator=stream("trail")).unique()


def _sampled(parts: Sequence[_Part]) -> list[tuple[_Part, Tensor]]:
    """Each part's share of the coordinates that are sampled from all of them. No upload has a say in those."""
    wanted, found = columns(sum(part.size for part in parts)), []
    for part in parts:
        found.append((part, wanted[(wanted >= 0) & (wanted < part.size)]))
        wanted = wanted - part.size
    return found


def measure(batch: Batch, model: nn.Module, seed: int | None) -> tuple[Measures, Tensor]:
    """The measures, and `Updates.weights`. `model` holds the global state wherever the batch has nothing.

    `seed` decides the layers' sketches. With none there are none.
    """
    parts, common = _parts(batch, model)
    samples = [_sampled(parts)] + [_sampled(common)] * (common != parts)
    size = torch.stack([part.square.cpu() for part in common]).sum().sqrt().clamp_min(1e-12)
    layers = [] if seed is None else watched_layers(batch, model)
    has_adapters = any(isinstance(part, Product) for part in parts)

    def of(updates: Tensor, _: slice) -> Measures:
        lengths = norms(updates).cpu()
        moved = torch.stack([part.squares(updates).cpu() for part in parts]).sum(0).sqrt() if has_adapters else lengths
        along = torch.stack([part.dots(updates).cpu() for part in common]).sum(0)
        moves = [torch.cat([part.moves(updates, own).cpu().float() for part, own in sample], 1) for sample in samples]
        return Measures(
            finite=finite_rows(updates).cpu(),
            lengths=lengths,
            evenly=sample_of(updates),
            relative=(moved / size).nan_to_num(1e12).clamp(1e-12, 1e12),
            towards_model=(along / (moved * size)).nan_to_num(0, 0, 0),
            shared=moves[-1].nan_to_num(0),
            samples=moves[0].nan_to_num(0),
            layers=[layer.sketch(updates, seed or 0) for layer in layers],
        )

    weights = torch.cat([part.values(own).cpu().float() for part, own in samples[0]])
    *fields, sketches = zip(*batch.blocks(of), strict=True)
    joined: list[Any] = [*map(torch.cat, fields), list(map(torch.cat, zip(*sketches, strict=True)))]
    return Measures(*joined), weights
