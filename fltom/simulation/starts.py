"""Clients who do not simply train the broadcast model: late ones, those with personal layers, and SCAFFOLD's."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from fltom.core.layout import Layout, Weights
from fltom.core.seeds import derive
from fltom.filter.starts import moved_as
from fltom.simulation.personal import PersonalLayers
from fltom.simulation.quirks import Quirk
from fltom.simulation.rounds import Client, Uploads

Kept = dict[str, Any]  # by one client, from round to round: its `layers` and its `variate`


class Starts:
    """Says what each client starts from, and makes its upload a step from the broadcast model all the same.

    SCAFFOLD's control variates are held as updates. A client's is its last update without the correction, and the
    server's is their mean. A defense is shown the new variate, since the correction would hide what a client wants.
    A client to whom the defense sends a model of its own is neither late nor corrected.
    """

    def __init__(self, personal: PersonalLayers | None, *, scaffold: bool, quirks: Sequence[Quirk], seed: int) -> None:
        self._personal, self._scaffold, self._quirks, self._seed = personal, scaffold, quirks, seed
        self._latest = max(quirk.late or 0 for quirk in quirks)
        self.kept: dict[int, Kept] = {}
        self._broadcasts: list[Weights] = []  # of the earlier rounds, newest first
        self._variate: Tensor | None = None

    @property
    def keeps_models(self) -> bool:
        """Whether each client keeps a part of a model, or a whole one."""
        return self._scaffold or self._personal is not None

    def delay(self, client: int, round: int) -> int:
        """How many rounds ago a client got the model that it uploads from."""
        most = min(self._quirks[client].late or 0, len(self._broadcasts))
        return derive(self._seed, "late", client, round) % (most + 1) if most else 0

    def personalised(self, client: int, weights: Weights) -> Weights | None:
        """With the client's personal layers, if there are such."""
        if not self._personal:
            return None
        own = self.kept.get(client, {}).get("layers")
        return self._personal.put(weights, own) if own else weights

    def prepared(self, client: Client, broadcast: Weights, round: int) -> Client:
        """With the `start` and the `correction` that it trains by."""
        delay = 0 if client.start else self.delay(client.id, round)
        start = self._earlier(delay, broadcast) if delay else client.start
        start = self.personalised(client.id, start or broadcast) or start
        correction = None if client.start else self._correction(client.id, broadcast.parameters)
        return replace(client, start=start, correction=correction)

    def _earlier(self, delay: int, like: Weights) -> Weights:
        return Weights(*(vector.to(like.parameters.device) for vector in self._broadcasts[delay - 1]))

    def _correction(self, client: int, like: Tensor) -> Tensor | None:
        if self._variate is None:
            return None
        own = self.kept.get(client, {}).get("variate")
        return self._variate.to(like) - (0 if own is None else own.to(like))

    def sent(self, client: Client, trained: Weights, broadcast: Weights, round: int, layout: Layout) -> Kept:
        """Change a client's rows, in which `parameters` is its update, into what it sends. Returns what it keeps."""
        kept, update = Kept(), trained.parameters
        if not client.start and (correction := self._correction(client.id, update)) is not None:
            update -= correction
        if self._personal:
            whole = trained._replace(parameters=update + broadcast.parameters)
            kept["layers"] = self._personal.of(whole)
        if delay := 0 if client.start else self.delay(client.id, round):
            start = self._earlier(delay, broadcast)
            update += broadcast.parameters - start.parameters
            variances = layout.variances().to(update.device)
            moves = broadcast.buffers, start.buffers, trained.buffers
            trained.buffers.copy_(torch.where(variances, moved_as(*moves, is_variance=True), moved_as(*moves)))
            trained.counters.add_(broadcast.counters - start.counters)
        if self._personal:
            shared = self._personal.put(trained, self._personal.of(broadcast._replace(parameters=0 * update)))
            update.copy_(shared.parameters)
            trained.buffers.copy_(shared.buffers)
        if self._scaffold and not client.start:
            kept["variate"] = update.cpu().clone()
        return kept

    def server_step(self, update: Tensor, sent: Uploads, kept: Tensor, share: float) -> Tensor:
        """SCAFFOLD's, from the defense's mean of the new variates in the `kept` rows, by a `share` of all clients."""
        if not self._scaffold:
            return update
        if self._variate is None or share == 1:
            self._variate = share * update.cpu()
            return update
        clients, samples = sent.clients[kept].tolist(), sent.samples[kept]
        corrections = torch.stack([self._correction(client, update) for client in clients])  # type: ignore[misc]
        step = update + (samples / samples.sum()).to(update) @ corrections
        self._variate = self._variate.lerp(step.cpu(), share)
        return step

    def end_round(self, broadcast: Weights, kept: Mapping[int, Kept]) -> None:
        self.kept.update(kept)
        self._broadcasts = [broadcast, *self._broadcasts][: self._latest]

    def restart(self) -> None:
        """The model was repaired. Earlier steps mean nothing for its new weights, so they are all thrown away."""
        self.kept, self._broadcasts, self._variate = {}, [], None

    def state_dict(self) -> dict[str, Any]:
        return {"kept": self.kept, "broadcasts": list(map(tuple, self._broadcasts)), "variate": self._variate}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.kept, self._variate = state["kept"], state["variate"]
        self._broadcasts = [Weights(*vectors) for vectors in state["broadcasts"]]
