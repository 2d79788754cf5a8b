"""Low-rank adapters. What changes the model is the product of their two factors, so that is what is measured."""

import re
from collections.abc import Iterable, Mapping

import torch
from torch import Tensor, nn

_FIRST = re.compile(r"(?:(?P<layer>.*)\.)?lora_(?:embedding_)?(?P<letter>A)(?:\.(?P<adapter>[^.]+))??(?:\.weight)?")


def peft_names(model: nn.Module) -> dict[str, str]:
    """The model's names by those of `get_peft_model_state_dict`, which leave out the active adapter's."""
    adapter = getattr(model, "active_adapter", "default")
    infix = re.compile(rf"(\.modules_to_save)?\.{re.escape(str(adapter))}(?=\.|$)")
    return {infix.sub("", name): name for name in model.state_dict() if infix.search(name)}


class Product:
    """One adapter's `scaling * B @ A`, as a part of the model. No matrix of that size is ever made.

    Attributes:
        size: How many entries it has.
        square: Of the size that a change is set against: the greatest that factors of this length can give. The
            product's own is 0 at the start, and beside the base every change would look like none.
    """

    def __init__(self, a: Tensor, b: Tensor, places: Iterable[slice | None], scaling: float) -> None:
        """`places` are those of A and B in an update, if they are in it."""
        self._a, self._b, self._places = a.flatten(1).double(), b.flatten(1).double(), list(places)
        self._scaling, self.size = scaling, len(self._b) * self._a.shape[1]
        self.square = (scaling * (self._a.square().sum() + self._b.square().sum()) / 2).square()

    def _inner(self, left: Tensor, right: Tensor, other_left: Tensor, other_right: Tensor) -> Tensor:
        return self._scaling**2 * ((left.mT @ other_left) * (right @ other_right.mT)).sum((-2, -1))

    def _factors(self, updates: Tensor) -> tuple[Tensor, Tensor]:
        """Of each row's change, since `B'A' - BA = [B' - B, B] [A'; A' - A]`."""
        moved_a, moved_b = (
            it.new_zeros(len(updates), *it.shape)
            if place is None
            else updates[:, place].double().unflatten(1, it.shape)
            for it, place in zip((self._a, self._b), self._places, strict=True)
        )
        return torch.cat([moved_b, self._b.expand_as(moved_b)], 2), torch.cat([self._a + moved_a, moved_a], 1)

    def _entries(self, left: Tensor, right: Tensor, columns: Tensor) -> Tensor:
        width = right.shape[-1]
        return self._scaling * (left[..., columns // width, :] * right[..., columns % width].mT).sum(-1)

    def squares(self, updates: Tensor) -> Tensor:
        return self._inner(*2 * self._factors(updates)).clamp_min(0)

    def dots(self, updates: Tensor) -> Tensor:
        return self._inner(*self._factors(updates), self._b, self._a)

    def moves(self, updates: Tensor, columns: Tensor) -> Tensor:
        return self._entries(*self._factors(updates), columns)

    def values(self, columns: Tensor) -> Tensor:
        return self._entries(self._b, self._a, columns)


def products(model: nn.Module, state: Mapping[str, Tensor], places: Mapping[str, slice]) -> dict[str, Product]:
    """By the name of either factor: `lora_A` and `lora_B`, as PEFT and loralib call them."""
    found: dict[str, Product] = {}
    for match in filter(None, map(_FIRST.fullmatch, state)):
        pair = match[0], f"{match[0][: match.start('letter')]}B{match[0][match.end('letter') :]}"
        a, b = map(state.get, pair)
        if a is not None and b is not None and min(a.ndim, b.ndim) > 1 and len(a) == b[0].numel():
            layer = model.get_submodule(match["layer"] or "")
            scaling = getattr(layer, "scaling", 1)
            scaling = scaling.get(match["adapter"], 1) if isinstance(scaling, Mapping) else scaling
            product = Product(a, b, map(places.get, pair), float(scaling))
            found |= dict.fromkeys(pair, product)
    return found
