"""FLToM as a stage in the simulator."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from fltom.belief.definition import Belief
from fltom.belief.responses import Responses
from fltom.core import checks
from fltom.core.intention import Verdict
from fltom.core.layout import Weights
from fltom.core.rules.geometry import norms
from fltom.defenses.base import Filter
from fltom.filter.aggregation import bounded_buffers
from fltom.filter.batch import Batch, FlatUploads
from fltom.filter.bounds import Standing, Terms, terms
from fltom.filter.guard import FLToMFilter
from fltom.filter.labels import MOST_LABELS
from fltom.filter.policy import OnSplit
from fltom.reasoner.store import load_reasoner
from fltom.simulation.quirks import attack_order
from fltom.simulation.rounds import Server, Uploads, View


class FLToM(Filter):
    """Reject the clients whose intention the reasoner finds malicious, and bound the rest. It is never told f."""

    needs_clients = True

    def __init__(
        self,
        *,
        reasoner: str = "zero-shot",
        clip: float = 2.0,
        claims: bool = True,
        threshold: float = 0.5,
        triggers: bool = True,
        labels: bool = False,
        trusted: int = 0,
        sizes: bool = True,
        on_split: OnSplit = "majority",
    ) -> None:
        """
        Args:
            reasoner: zero-shot (five intentions), zero-shot-binary, or a file from `fltom fit`.
            clip: An update is shortened to this many times the median length, or the length that its client has earned.
            claims: Read the clients' claims. Without them it has the verified and the global belief.
            threshold: A client whose score is higher is rejected.
            triggers: Let the reasoner read what a client's inputs hold that the others' lack, as a backdoor's do.
            labels: Read the server's labelled samples, up to 100, in case label attackers are the majority.
            trusted: How many clients it knows to be honest, for the same case: the last to be made attackers.
            sizes: Read how many samples and steps each client has.
            on_split: Of two camps that label differently, with no anchor, side with the majority or admit both.
        """
        load_reasoner(reasoner)  # a bad file is refused before the run begins
        self.clip, self.claims, self.labels = checks.positive("clip", clip), claims, labels
        self._options: dict[str, Any] = {"reasoner": reasoner, "clip": clip, "triggers": triggers, "on_error": "raise"}
        self._options["threshold"] = checks.fraction("threshold", threshold)
        self._options["on_split"], self.sizes, self.triggers = on_split, sizes, triggers
        self.trusted = checks.at_least("defense.trusted", 0, trusted)

    def setup(self, server: Server) -> None:
        # The uploads come with their responses to the probes, so the filter reads its proxy only where it is labelled.
        known = server.trusted[:MOST_LABELS].decoded()
        if self.labels and not len(known):
            raise ValueError("defense.labels needs labelled samples, and data.trusted is 0")
        proxy, labels = (known.inputs, known.targets) if self.labels else (server.proxy[:2], None)
        model, task = server.replica.model, server.task.name
        options: dict[str, Any] = self._options | {"seed": server.seed, "class_names": server.class_names}
        self.guard = FLToMFilter.pretrained(model, proxy, task=task, labels=labels, **options)
        if self.trusted > server.clients:
            raise ValueError(f"defense.trusted must be at most the {server.clients} clients, not {self.trusted}")
        self.guard.trusted = attack_order(server.clients, server.seed)[::-1][: self.trusted]

    def challenge(self, round: int) -> int:
        return self.guard.challenge(round)

    def screen(self, view: View) -> Sequence[Verdict]:
        sent, layout, seed = view.uploads, view.server.replica.layout, self.challenge(view.round)
        assert view.probe and sent.beliefs is not None and sent.claims is not None and sent.changes is not None
        clients = sent.clients.tolist()
        batch = Batch(layout, view.broadcast, sent.updates, sent.buffers, sent.counters)
        uploads = FlatUploads(clients, batch, (view.probe, Responses(sent.beliefs, sent.changes)))
        claims = {client: Belief(it, seed) for client, it in zip(clients, sent.claims.cpu(), strict=True)}
        state, beliefs = layout.views(view.broadcast), claims if self.claims else None
        sizes, steps = (
            dict(zip(clients, it.tolist(), strict=True)) if self.sizes and it is not None else None
            for it in (sent.samples, sent.steps)
        )
        verdicts = self.guard.screen(state, uploads, beliefs=beliefs, round=view.round, sizes=sizes, steps=steps)
        return list(verdicts.values())

    def standings(self, clients: Sequence[int]) -> list[Standing]:
        return self.guard.standings(clients)

    def _terms(self, uploads: Uploads, kept: Tensor) -> Terms:
        weights = uploads.samples.cpu() * kept
        return terms(norms(uploads.updates), weights, self.standings(uploads.clients.tolist()), self.clip)

    def pass_on(self, view: View, admitted: Uploads) -> View:
        found = self._terms(admitted, torch.ones(len(admitted)))
        factors = found.factors[:, None].to(admitted.updates)
        clipped = admitted.updates * factors if admitted is view.uploads else admitted.updates.mul_(factors)
        passed = replace(admitted, updates=clipped, samples=found.weights.to(admitted.samples.device))
        return replace(view, uploads=passed, f=len(admitted) // 10)

    def shares(self, view: View, kept: Tensor) -> Tensor:
        found = self._terms(view.uploads, kept)
        return found.shares * found.factors

    def merge_buffers(self, view: View, kept: Tensor) -> Weights:
        sent = view.uploads
        weights = self._terms(sent, kept).weights if sent.buffers.numel() else sent.samples.cpu()
        return bounded_buffers(view.broadcast, sent.buffers[kept], sent.counters[kept], weights[kept])

    def state_dict(self) -> dict[Any, Any]:
        return self.guard.state_dict()

    def load_state_dict(self, state: dict[Any, Any]) -> None:
        self.guard.load_state_dict(state)
