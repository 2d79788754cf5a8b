"""A round's admitted uploads, on their way into the next model or to another aggregator."""

import warnings
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any

from torch import Tensor, nn

from fltom.core.intention import Verdict
from fltom.core.layout import State, Weights
from fltom.core.rules.geometry import combine, finite_rows
from fltom.filter.aggregation import bounded_buffers, mean_buffers, shares
from fltom.filter.bounds import Standing, Terms, terms
from fltom.filter.intake import name_of
from fltom.filter.uploads import Upload, UploadReader, loaded


def is_finite(state: State, global_state: State) -> bool:
    """Wherever the global state is: an attention mask holds -inf on purpose."""
    return all(
        (tensor.isfinite() | ~global_state[name].isfinite().to(tensor.device)).all()
        for name, tensor in state.items()
        if tensor.is_floating_point() and tensor.numel() and not finite_rows(tensor.detach().reshape(1, -1))
    )


class Admitted:
    def __init__(
        self, model: nn.Module, global_state: State, uploads: Mapping[Any, Upload], verdicts: Mapping[Any, Verdict]
    ) -> None:
        reader, self._global = UploadReader(model, global_state), global_state
        if unscreened := [client for client in uploads if client not in verdicts]:
            raise ValueError(f"there is no verdict on client {unscreened[0]!r}: screen these uploads first")
        self._verdicts = verdicts
        self.uploads: dict[Any, Upload] = {}
        # In a fixed order, so that not even rounding depends on who arrived first.
        for client in sorted((client for client in uploads if verdicts[client].admitted), key=name_of):
            if isinstance(state := reader.read(uploads[client]), str):
                raise ValueError(f"these verdicts are not about these uploads: they admit {client!r}, and {state}")
            self.uploads[client] = state
        self._batch = reader.flatten(list(self.uploads.values()))

    def terms(self, weights: Mapping[Any, float] | None, standings: Sequence[Standing], clip: float) -> Terms:
        """`standings` are in the order of `uploads`. Whoever let a flagged upload in, it counts as overruled."""
        standings = [
            Standing(overruled=True) if self._verdicts[client].flagged else standing
            for client, standing in zip(self.uploads, standings, strict=True)
        ]
        return terms(self._batch.lengths(), shares(list(self.uploads), weights), standings, clip)

    def next_state(self, weights: Mapping[Any, float] | None, terms: Terms | None) -> dict[str, Tensor]:
        """The bounded mean, or without `terms` the plain one. With no upload it is a copy of the global state."""
        if self.uploads:
            state = self.bounded_mean(terms) if terms else self.plain_mean(weights)
            if is_finite(state, self._global):
                return state
            warnings.warn("the aggregate overflows its dtype, so the model is kept as it is", RuntimeWarning, 3)
        return {name: tensor.detach().clone() for name, tensor in self._global.items()}

    def plain_mean(self, weights: Mapping[Any, float] | None) -> dict[str, Tensor]:
        """As FedAvg has it."""
        batch, share = self._batch, shares(list(self.uploads), weights)
        start = mean_buffers(batch.broadcast, batch.buffers, batch.counters, share)
        return self._restored(start, self._step(share))

    def bounded_mean(self, terms: Terms) -> dict[str, Tensor]:
        batch = self._batch
        start = bounded_buffers(batch.broadcast, batch.buffers, batch.counters, terms.weights, terms.standard)
        return self._restored(start, self._step(terms.shares * terms.factors))

    def _restored(self, start: Weights, step: Tensor) -> dict[str, Tensor]:
        return self._batch.restore(start._replace(parameters=step.add_(start.parameters)), self._global)

    def _step(self, coefficients: Tensor) -> Tensor:
        return reduce(Tensor.add_, self._batch.blocks(lambda updates, rows: combine(coefficients[rows], updates)))

    def cleaned(self, weights: Mapping[Any, float] | None, terms: Terms) -> dict[Any, dict[str, Tensor]]:
        """Uploads whose mean by `weights` is `bounded_mean`.

        Another aggregator gives each upload all its weight. So the share of that weight which a suspect should not
        have is filled with the round's own step.
        """
        batch, found = self._batch, {}
        start = bounded_buffers(batch.broadcast, batch.buffers, batch.counters, terms.weights, terms.standard)
        due = (terms.weights / shares(list(self.uploads), weights)).nan_to_num(1).tolist()
        step = self._step(terms.shares * terms.factors) if min(due) < 1 else None
        for row, (client, upload) in enumerate(self.uploads.items()):
            update = batch.updates[row] * float(terms.factors[row])
            if step is not None and due[row] < 1:
                update = step.lerp(update, due[row])
            sent = loaded(upload).keys()
            like = {name: tensor for name, tensor in self._global.items() if name in sent}
            state = batch.restore(start.moved(update), like)
            if is_finite(state, like):
                found[client] = state
        return found

    def copies(self) -> dict[Any, dict[str, Tensor]]:
        states = ((client, loaded(upload)) for client, upload in self.uploads.items())
        return {client: {name: tensor.detach().clone() for name, tensor in own.items()} for client, own in states}
