"""Low-rank adapters. What changes the model is the product of their factors, so that is what is measured."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

_FIRST = re.compile(r"(?:(?P<layer>.*)\.)?lora_(?:embedding_)?(?P<letter>A)(?:\.(?P<adapter>[^.]+))??(?:\.weight)?")
RANK_EPSILON = 1e-5  # that AdaLoRA adds to the rank by which it divides


class Factor(NamedTuple):
    """One matrix of an adapter as it was broadcast, and its place in an update if it is in it."""

    start: Tensor
    place: slice | None

    def moves(self, updates: Tensor) -> Tensor:
        if self.place is None:
            return self.start.new_zeros(len(updates), *self.start.shape)
        return updates[:, self.place].double().unflatten(1, self.start.shape)


class Product:
    """One adapter's `scaling * B @ A`, as a part of the model. No matrix of that size is ever made.

    AdaLoRA has a third factor, the column `E`, and its product is `scaling * B @ (E * A)`.

    Attributes:
        size: How many entries it has.
        square: Of the size that a change is set against: the greatest that factors of this length can give. The
            product's own is 0 at the start, and beside the base every change would look like none.
    """

    def __init__(self, scaling: float, a: Factor, b: Factor, e: Factor | None = None) -> None:
        self._scaling, self._a, self._b, self._e = scaling, a, b, e
        self._left = b.start
        self._right = a.start if e is None else e.start * a.start
        self.size = len(self._left) * self._right.shape[1]
        squares = torch.stack([factor.start.square().sum() for factor in (a, b, e) if factor is not None])
        self.square = (scaling * squares.mean() ** (len(squares) / 2)).square()

    def _inner(self, left: Tensor, right: Tensor, other_left: Tensor, other_right: Tensor) -> Tensor:
        return self._scaling**2 * ((left.mT @ other_left) * (right @ other_right.mT)).sum((-2, -1))

    def _factors(self, updates: Tensor) -> tuple[Tensor, Tensor]:
        """Of each row's change, since `L'R' - LR = [L' - L, L] [R'; R' - R]`."""
        moved_left, moved_right = self._b.moves(updates), self._a.moves(updates)
        if self._e is not None:
            moved_right = self._e.moves(updates) * (self._a.start + moved_right) + self._e.start * moved_right
        left = torch.cat([moved_left, self._left.expand_as(moved_left)], 2)
        return left, torch.cat([self._right + moved_right, moved_right], 1)

    def _entries(self, left: Tensor, right: Tensor, columns: Tensor) -> Tensor:
        width = right.shape[-1]
        return self._scaling * (left[..., columns // width, :] * right[..., columns % width].mT).sum(-1)

    def squares(self, updates: Tensor) -> Tensor:
        return self._inner(*2 * self._factors(updates)).clamp_min(0)

    def dots(self, updates: Tensor) -> Tensor:
        return self._inner(*self._factors(updates), self._left, self._right)

    def moves(self, updates: Tensor, columns: Tensor) -> Tensor:
        return self._entries(*self._factors(updates), columns)

    def values(self, columns: Tensor) -> Tensor:
        return self._entries(self._left, self._right, columns)


def products(model: nn.Module, state: Mapping[str, Tensor], places: Mapping[str, slice]) -> dict[str, Product]:
    """By the name of any factor: `lora_A`, `lora_B` and `lora_E`, as PEFT and loralib call them."""
    found: dict[str, Product] = {}
    for match in filter(None, map(_FIRST.fullmatch, state)):
        before, after = match[0][: match.start("letter")], match[0][match.end("letter") :]
        a, b, e = (f"{before}{letter}{after}" for letter in "ABE")
        layer = model.get_submodule(match["layer"] or "")
        # Several experts' factors share two matrices, whose product is then that of none of them.
        if b not in state or not _multiply(state[a], state[b]) or getattr(layer, "num_experts", 1) != 1:
            continue
        names, scaling = [a, b], _setting(layer, "scaling", match["adapter"])
        if e in state:
            names.append(e)
            scaling /= _setting(layer, "ranknum", match["adapter"]) + RANK_EPSILON
        factors = [Factor(state[name].flatten(1).double(), places.get(name)) for name in names]
        found |= dict.fromkeys(names, Product(scaling, *factors))
    return found


def _multiply(a: Tensor, b: Tensor) -> bool:
    return min(a.ndim, b.ndim) > 1 and len(a) == b[0].numel()


def _setting(layer: nn.Module, name: str, adapter: str | None) -> float:
    """PEFT keeps a number for each adapter, and loralib just one."""
    value: Any = getattr(layer, name, 1)
    return float(value.get(adapter, 1) if hasattr(value, "get") else value)
