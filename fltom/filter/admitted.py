"""A round's admitted uploads, on their way into the next model or to another aggregator."""

from collections.abc import Mapping
from functools import reduce
from typing import Any

import torch
from torch import Tensor, nn

from fltom.core.intention import Verdict
from fltom.core.layout import State
from fltom.core.rules.geometry import combine, finite_rows, norms
from fltom.filter.aggregation import clip_lengths, mean_buffers, median_buffers, shares
from fltom.filter.intake import name_of
from fltom.filter.uploads import Upload, UploadReader, loaded


def is_finite(state: State, global_state: State) -> bool:
    """Wherever the global state is: an attention mask holds -inf on purpose."""
    return all(
        (it.isfinite() | ~global_state[name].isfinite().to(it.device)).all()
        for name, it in state.items()
        if it.is_floating_point() and it.numel() and not finite_rows(it.detach().reshape(1, -1))
    )


class Admitted:
    def __init__(
        self, model: nn.Module, global_state: State, uploads: Mapping[Any, Upload], verdicts: Mapping[Any, Verdict]
    ) -> None:
        reader, self._global = UploadReader(model, global_state), global_state
        if unscreened := [client for client in uploads if client not in verdicts]:
            raise ValueError(f"there is no verdict on client {unscreened[0]!r}: screen these uploads first")
        self.uploads: dict[Any, Upload] = {}
        # In a fixed order, so that not even rounding depends on who arrived first.
        for client in sorted((client for client in uploads if verdicts[client].admitted), key=name_of):
            if isinstance(state := reader.read(uploads[client]), str):
                raise ValueError(f"these verdicts are not about these uploads: they admit {client!r}, and {state}")
            self.uploads[client] = state
        self._batch = reader.flatten(list(self.uploads.values()))

    def _factors(self, clip: float, share: Tensor) -> Tensor:
        return clip_lengths(torch.cat(list(self._batch.blocks(lambda updates, _: norms(updates).cpu()))), clip, share)

    def mean(self, weights: Mapping[Any, float] | None, clip: float | None) -> dict[str, Tensor]:
        """Clipped, with the median of the buffers; or, with no `clip`, as plain FedAvg has it."""
        batch, share = self._batch, shares(list(self.uploads), weights)
        start = median_buffers(batch.broadcast, batch.buffers, batch.counters)
        if clip is None:
            start = start._replace(buffers=mean_buffers(batch.broadcast, batch.buffers, share))
        else:
            share = share * self._factors(clip, share)
        step = reduce(Tensor.add_, batch.blocks(lambda updates, rows: combine(share[rows], updates)))
        return batch.restore(start._replace(parameters=step.add_(start.parameters)), self._global)

    def cleaned(self, weights: Mapping[Any, float] | None, clip: float) -> dict[Any, dict[str, Tensor]]:
        """Each one clipped, and with the median of the buffers."""
        batch, found = self._batch, {}
        start = median_buffers(batch.broadcast, batch.buffers, batch.counters)
        factors = self._factors(clip, shares(list(self.uploads), weights)).tolist()
        for row, (client, upload) in enumerate(self.uploads.items()):
            sent, update = loaded(upload).keys(), batch.updates[row]
            like = {name: tensor for name, tensor in self._global.items() if name in sent}
            if finite_rows(update[None]) and is_finite(
                state := batch.restore(start.moved(update * factors[row]), like), like
            ):
                found[client] = state
        return found

    def copies(self) -> dict[Any, dict[str, Tensor]]:
        states = ((client, loaded(upload)) for client, upload in self.uploads.items())
        return {client: {name: it.detach().clone() for name, it in own.items()} for client, own in states}
