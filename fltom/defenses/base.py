"""What a defense is: a rule that ends the round, a filter or a mixer before one, or a stage after it."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from fltom.core.intention import ADMITTED, Verdict
from fltom.core.layout import Weights
from fltom.core.rules import geometry
from fltom.core.rules.coordinatewise import trimmed_mean
from fltom.filter.aggregation import bounded_buffers, median_buffers
from fltom.simulation.rounds import Client, Decision, Server, Uploads, View
from fltom.simulation.stateful import Stateful


class Defense(Stateful, ABC):
    """Turns a round's uploads into one step. Only `decide` must be written.

    A defense is given at least one upload, and only finite ones. It must not change the view's tensors.

    Attributes:
        needs_clients: It must know whose each row is, so it cannot come after a mixer.
        needs_finite: Uploads that are not finite are rejected before it sees them.
        remembers_models: It keeps a vector of the model's size for each client, which the memory check counts.
        additive: The beliefs that its `challenge` asks for have the additive form.
        secure: It sits behind secure aggregation, so its view holds no client's weights.
        repairs: What its `revise` returns is a repaired model.
    """

    needs_clients = False
    needs_finite = True
    remembers_models = False
    additive = False
    secure = False
    repairs = False

    @abstractmethod
    def decide(self, view: View) -> Decision:
        """The step, and optionally a verdict for each upload."""

    def merge_buffers(self, view: View, kept: Tensor) -> Weights:
        """The broadcast parameters with the next buffers: by default, the median of the rows that `kept` marks."""
        return median_buffers(view.broadcast, view.uploads.buffers[kept], view.uploads.counters[kept])

    def revise(self, view: View, aggregate: Weights) -> Weights | None:
        """The next global model, if it is not to be the `aggregate` that the step and the server's optimizer gave."""
        return None

    def note_repair(self, round: int) -> None:
        """A stage has repaired the model after this round, so its weights may have nothing in common with the last."""

    def setup(self, server: Server) -> None:
        """Called once, before the first round and before any state is restored."""

    def challenge(self, round: int) -> int | None:
        """The round's probe seed, if the defense reads beliefs."""
        return None

    def prepare(self, client: Client, broadcast: Weights, server: Server) -> None:
        """A step on the client before it trains, which may set its `start`, `data` and `report`.

        Under DDP it runs on one rank only, so it reads `state` and does not write it.
        """

    def deliver(self, client: Client, final: Weights, server: Server) -> Weights | None:
        """The client's own model if the run ended now, for rules that end with one model for each client."""
        return None


class Filter(Defense):
    """Admits or rejects each upload. Alone, it averages the admitted ones."""

    @abstractmethod
    def screen(self, view: View) -> Sequence[Verdict]:
        """One verdict for each upload."""

    def pass_on(self, view: View, admitted: Uploads) -> View:
        """What the next stage sees."""
        return replace(view, uploads=admitted)

    def shares(self, view: View, kept: Tensor) -> Tensor:
        """Each upload's share of the step when no rule follows. `kept` marks the admitted ones."""
        return kept / kept.sum()

    def decide(self, view: View) -> Decision:
        verdicts = self.screen(view)
        kept = admitted_rows(verdicts)
        if not kept.any():
            return Decision(torch.zeros_like(view.broadcast.parameters), verdicts)
        return Decision(geometry.combine(self.shares(view, kept), view.updates), verdicts)


class Mixer(Defense):
    """Changes the updates for a later rule. Alone, it ends in a trimmed mean.

    Attributes:
        keeps_clients: Each row is still one client's update afterwards.
        f: Its own f, if it has one, which also holds for the trimmed mean.
    """

    keeps_clients = False
    f: int | None = None

    @abstractmethod
    def mix(self, view: View) -> Tensor:
        """The new updates. There may be fewer than before."""

    def pass_on(self, view: View) -> View:
        """What the next stage sees."""
        mixed = self.mix(view)
        uploads = view.uploads.map(lambda column: column[: len(mixed)])  # a slice copies nothing
        samples = uploads.samples if self.keeps_clients else torch.ones_like(uploads.samples)
        return replace(view, uploads=replace(uploads, updates=mixed, samples=samples))

    def decide(self, view: View) -> Decision:
        mixed = self.pass_on(view)
        f = allowance("the trimmed mean", self.f, mixed, (len(mixed.updates) - 1) // 2)
        return Decision(trimmed_mean(mixed.updates, f))


class Afterwards(Defense):
    """Changes the model once a round is aggregated, by `revise` or `deliver`. It may follow any defense.

    Alone, it follows the mean weighted by sample counts.
    """

    def decide(self, view: View) -> Decision:
        return Decision(weighted_mean(view))


def allowance(rule: str, own: int | None, view: View, bound: int) -> int:
    """A rule's f: its own, which must fit the rule's bound, or else the view's, held to the bound."""
    bound = max(0, bound)
    limit = f"{rule} can allow for at most f = {bound} among {len(view.updates)} updates"
    if own is not None and not 0 <= own <= bound:
        raise ValueError(f"{limit}, and f must be from 0 to that, not {own}")
    if own is None and view.f > bound:
        warnings.warn(f"{limit}, so f is lowered from {view.f}", stacklevel=1)
    return min(view.f, bound) if own is None else own


def admitted_rows(verdicts: Sequence[Verdict]) -> Tensor:
    return torch.tensor([verdict.admitted for verdict in verdicts], dtype=torch.bool)


def keeping(kept: Tensor, reason: str = "rejected by the defense", *, scores: Tensor | None = None) -> list[Verdict]:
    """The verdicts that admit exactly these rows. `scores`, from 0 for honest to 1, give a report its ROC curve."""
    verdicts = [ADMITTED if keep else Verdict.rejection(reason) for keep in kept.tolist()]
    if scores is None:
        return verdicts
    if scores.shape != kept.shape or not ((scores >= 0) & (scores <= 1)).all():
        raise ValueError(f"scores must hold a number from 0 to 1 for each of the {len(kept)} uploads")
    return [replace(verdict, score=float(score)) for verdict, score in zip(verdicts, scores.tolist(), strict=True)]


def by_samples(view: View, kept: Tensor) -> Tensor:
    """FedAvg's shares among the kept rows."""
    counts = view.uploads.samples.cpu().double() * kept
    return counts / counts.sum()


def buffers_by_samples(view: View, kept: Tensor) -> Weights:
    """FedAvg's buffers among the kept rows, but that no one row can take them far from the others'."""
    sent = view.uploads
    return bounded_buffers(view.broadcast, sent.buffers[kept], sent.counters[kept], sent.samples[kept])


def weighted_mean(view: View) -> Tensor:
    """FedAvg's step: the mean weighted by sample counts."""
    return geometry.mean(view.updates, view.uploads.samples)
