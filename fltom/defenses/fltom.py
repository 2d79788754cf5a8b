"""FLToM as a stage in the simulator."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

import torch
from torch import Tensor

from fltom.core import checks
from fltom.core.intention import Verdict
from fltom.core.layout import Weights
from fltom.core.rules.geometry import norms
from fltom.defenses.base import Filter
from fltom.filter.aggregation import bounded_buffers
from fltom.filter.batch import AnsweredClaims, Batch, FlatUploads
from fltom.filter.bounds import Standing, Terms, terms
from fltom.filter.guard import FLToMFilter
from fltom.filter.labels import MOST_LABELS
from fltom.filter.policy import OnSplit
from fltom.reasoner.network import Reasoner
from fltom.reasoner.store import load_reasoner
from fltom.simulation.quirks import attack_order
from fltom.simulation.rounds import Client, Decision, Server, Uploads, View


def _by_client(uploads: Uploads) -> dict[int, float]:
    """Each one's number of samples."""
    return dict(zip(uploads.clients.tolist(), uploads.samples.tolist(), strict=True))


class FLToM(Filter):
    """Reject the clients whose intention the reasoner finds malicious, and bound the rest. It is never told f."""

    needs_clients = True
    vouched: Sequence[int] = ()  # the clients in the order in which they are trusted, if a run names its attackers

    def __init__(
        self,
        *,
        reasoner: str = "zero-shot",
        reads: Literal["weights", "beliefs", "additive-beliefs"] = "weights",
        groups: int | None = None,
        clip: float = 2.0,
        claims: bool = True,
        threshold: float = 0.5,
        triggers: bool = True,
        labels: bool = False,
        trusted: int = 0,
        sizes: bool = True,
        on_split: OnSplit = "camps",
    ) -> None:
        """
        Args:
            reasoner: zero-shot (five intentions), zero-shot-binary, or a file from `fltom fit`.
            reads: Judge each client by its weights and its belief, or by its claimed belief alone, in either form.
            groups: Sit behind secure aggregation: read additive beliefs, and get the means of groups of this size.
            clip: An update is shortened to this many times the median length, or the length that its client has earned.
            claims: Read the clients' claims. Without them it has the verified and the global belief.
            threshold: A client whose score is higher is rejected.
            triggers: Let the reasoner read what a client's inputs hold that the others' lack, as a backdoor's do.
            labels: Read the server's labelled samples, up to 100, in case label attackers are the majority.
            trusted: How many clients it knows to be honest, for the same case: the last to be made attackers.
            sizes: Read how many samples and steps each client has.
            on_split: Of two camps that label differently, with no anchor: give both camps a model, side with the
                majority, or admit both. From beliefs alone there is one model, so the first means the second.
        """
        network = self._loaded(reasoner)  # a bad file is refused before the run begins
        if groups is not None:
            if reads == "beliefs":
                raise ValueError("defense.groups needs additive beliefs, so defense.reads cannot be beliefs")
            reads, self.secure, self.needs_finite = "additive-beliefs", True, False
        self.groups = 0 if groups is None else checks.at_least("defense.groups", 2, groups)
        if reads != "weights" and not claims:
            raise ValueError(f"defense.claims cannot be false, as defense.reads is {reads}")
        self.reads, self.reads_weights, self.additive = reads, reads == "weights", reads == "additive-beliefs"
        self.clip, self.claims, self.labels = checks.positive("clip", clip), claims, labels
        self._options: dict[str, Any] = {"reasoner": network, "clip": clip, "triggers": triggers, "on_error": "raise"}
        self._options["threshold"] = checks.fraction("threshold", threshold)
        self._options["on_split"] = "majority" if on_split == "camps" and not self.reads_weights else on_split
        self.sizes = sizes
        self.trusted = checks.at_least("defense.trusted", 0, trusted)

    def _loaded(self, reasoner: str) -> Reasoner:
        return load_reasoner(reasoner)[0]

    def setup(self, server: Server) -> None:
        # The uploads come with their beliefs, so the filter reads its proxy only for labels, or for two camps.
        known = server.trusted[:MOST_LABELS].decoded()
        if self.labels and not len(known):
            raise ValueError("defense.labels needs labelled samples, and data.trusted is 0")
        if self.labels and not self.reads_weights and not torch.equal(server.proxy[: len(known)], known.inputs):
            raise ValueError("a belief shows labelled samples only if they begin the proxy, and these do not")
        unlabelled = server.proxy if self._options["on_split"] == "camps" else server.proxy[:2]
        proxy, labels = (known.inputs, known.targets) if self.labels else (unlabelled, None)
        model, task = server.replica.model, server.task.name
        options: dict[str, Any] = self._options | {"seed": server.seed, "class_names": server.class_names}
        self.guard = FLToMFilter.pretrained(model, proxy, task=task, labels=labels, **options)
        if self.groups > server.clients:
            raise ValueError(f"defense.groups must be at most the {server.clients} clients, not {self.groups}")
        if self.trusted > server.clients:
            raise ValueError(f"defense.trusted must be at most the {server.clients} clients, not {self.trusted}")
        self.guard.trusted = (self.vouched or attack_order(server.clients, server.seed)[::-1])[: self.trusted]
        self.guard.state_for(None, {})  # which tells it that a client can be sent a model of its own

    def challenge(self, round: int) -> int:
        return self.guard.challenge(round)

    def prepare(self, client: Client, broadcast: Weights, server: Server) -> None:
        if str(client.id) in self.guard.second_camp:
            client.start = self.deliver(client, broadcast, server)

    def deliver(self, client: Client, final: Weights, server: Server) -> Weights | None:
        """While there are two camps, each client gets its own camp's model."""
        if not self.guard.second_camp:
            return None
        layout = server.replica.layout
        is_second = str(client.id) in self.guard.second_camp
        return layout.flatten(self.guard.state_for(client.id, layout.views(final))) if is_second else final

    def screen(self, view: View) -> Sequence[Verdict]:
        sent, layout = view.uploads, view.server.replica.layout
        assert view.probe and sent.claims is not None
        clients, state = sent.clients.tolist(), layout.views(view.broadcast)
        claims = AnsweredClaims(clients, sent.claims.cpu(), view.probe)
        options: dict[str, Any] = {"round": view.round}
        for name, counts in {"sizes": sent.samples, "steps": sent.steps}.items():
            if self.sizes and counts is not None:
                options[name] = dict(zip(clients, counts.tolist(), strict=True))
        if not self.reads_weights:
            return list(self.guard.screen_beliefs(state, claims, **options).values())
        assert sent.beliefs is not None
        batch = Batch(layout, view.broadcast, sent.updates, sent.buffers, sent.counters)
        uploads = FlatUploads(clients, batch, view.probe, sent.beliefs)
        if self.guard.second_camp:  # the beliefs in the view are all about the first camp's model
            return list(self.guard.screen(state, dict(uploads), weights=_by_client(sent), **options).values())
        options["weights"] = _by_client(sent)
        return list(self.guard.screen(state, uploads, beliefs=claims if self.claims else None, **options).values())

    def decide(self, view: View) -> Decision:
        if view.secure_means is None:
            return super().decide(view)
        layout, clients = view.server.replica.layout, view.uploads.clients.tolist()
        verdicts = dict(zip(clients, self.screen(view), strict=True))
        groups = self.guard.groups(verdicts, self.groups)
        means = dict(zip(groups, map(layout.views, view.secure_means(groups)), strict=True))
        weights = _by_client(view.uploads)
        result = layout.flatten(self.guard.aggregate_groups(layout.views(view.broadcast), means, weights))
        of_groups = {client: verdict for group, verdict in self.guard.group_verdicts.items() for client in group}
        for client, verdict in verdicts.items():
            of_group = of_groups.get(client, Verdict.left_out("too few clients are admitted for a group"))
            if verdict.admitted and not of_group.admitted:
                verdicts[client] = replace(of_group, score=verdict.score)
        return Decision(result.parameters - view.broadcast.parameters, list(verdicts.values()), buffers=result)

    def revise(self, view: View, aggregate: Weights) -> Weights | None:
        if not self.guard.second_camp:
            return None
        layout = view.server.replica.layout
        return layout.flatten(self.guard.finish(layout.views(aggregate)))

    def note_repair(self, round: int) -> None:
        self.guard.note_repair()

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
