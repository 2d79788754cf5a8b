"""Small sketches of how an update changes three layers, from which the evidence of triggers is computed."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fltom.core.seeds import stream
from fltom.filter.batch import Batch

UNITS, INPUTS = 32, 144  # of a sketch, at most. 144 inputs are whole kernels of 2, 3 or 4 pixels a side


def _folded(matrices: Tensor, size: int, generator: torch.Generator) -> Tensor:
    """With at most this many rows: the sum of blocks of rows, each with a random sign. No row is left out."""
    blocks, rest = divmod(matrices.shape[1], size)
    if matrices.shape[1] <= size:
        return matrices
    signs = (2 * torch.randint(2, (blocks,), generator=generator) - 1).to(matrices)
    found = (signs @ matrices[:, : blocks * size].unflatten(1, (blocks, size)).flatten(2)).unflatten(1, (size, -1))
    found[:, :rest] += matrices[:, blocks * size :]
    return found


class Layer(NamedTuple):
    """A weight tensor, and its place in an update. An embedding has a row for each input, and not for each unit."""

    name: str
    place: slice
    rows: int
    is_embedding: bool

    def sketch(self, updates: Tensor, seed: int) -> Tensor:
        """`(updates, units, inputs)`, each of length 1."""
        generator, sizes = stream(seed, "sketch", self.name), (INPUTS, UNITS) if self.is_embedding else (UNITS, INPUTS)
        found = updates[:, self.place].unflatten(1, (self.rows, -1))
        found = _folded(_folded(found, sizes[0], generator).mT, sizes[1], generator)
        found = (found if self.is_embedding else found.mT).cpu().double().nan_to_num(0, 0, 0)
        return F.normalize(found.flatten(1), eps=1e-300).unflatten(1, found.shape[1:]).float()


def watched_layers(batch: Batch, model: nn.Module) -> list[Layer]:
    """Of the weight tensors that several clients train: the first, the second, and the last but one."""
    places, shapes = batch.layout.places(), batch.layout.shapes
    embeddings = {
        f"{name}.weight".lstrip(".") for name, layer in model.named_modules() if isinstance(layer, nn.Embedding)
    }
    # A transformer's class token and positions have the shape (1, positions, width).
    names = [
        name for name in places if name in (batch.common or places) and len(shapes[name]) > 1 and shapes[name].numel()
    ]
    names = [name for name in names if len(shapes[name]) != 3 or shapes[name][0] > 1]
    trained = {name for name, parameter in model.named_parameters() if parameter.requires_grad}
    names = [name for name in names if name in trained] or names
    chosen = names[:2] + (names[2:-1][-1:] or names[2:])
    return [Layer(name, places[name], shapes[name][0], name in embeddings) for name in chosen]
