"""Defenses in a row, and the one way in which any defense is run."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from fltom.core.intention import ADMITTED, Verdict
from fltom.core.layout import Weights
from fltom.core.rules.geometry import finite_rows
from fltom.defenses.base import Afterwards, Defense, Filter, Mixer, admitted_rows, keeping
from fltom.simulation.rounds import Client, Decision, Server, View


class _Finite(Filter):
    def screen(self, view: View) -> Sequence[Verdict]:
        return keeping(finite_rows(view.updates), "its upload is not finite")


class Chain(Defense):
    """Filters and mixers, the stage that ends the round, and any that come afterwards: `arc+nnm+median+repair`.

    Attributes:
        deciding: The stages up to the one that ends the round.
        repaired: Whether the last call of `revise` repaired the model.
    """

    def __init__(self, *, stages: list[Defense]) -> None:
        """
        Args:
            stages: The defenses, in order.
        """
        self.stages: list[Defense] = [
            part for stage in stages for part in (stage.stages if isinstance(stage, Chain) else [stage])
        ]
        if not self.stages:
            raise ValueError("a chain needs at least one defense")
        self.additive = any(stage.additive for stage in self.stages)
        self.secure = any(stage.secure for stage in self.stages)
        self.deciding, self.repaired = list(self.stages), False
        while len(self.deciding) > 1 and isinstance(self.deciding[-1], Afterwards):
            self.deciding.pop()
        if self.secure and len(self.deciding) > 1:
            raise ValueError("behind secure aggregation no stage sees an update, so there can be no chain")
        mixer = None
        for stage, following in pairwise(self.deciding):
            name, next_name = type(stage).__name__, type(following).__name__
            if not isinstance(stage, Filter | Mixer):
                raise ValueError(f"{name} ends the round with one update, so {next_name} cannot follow it")
            if isinstance(stage, Mixer) and not stage.keeps_clients:
                mixer = name
            if mixer and following.needs_clients:
                raise ValueError(f"{next_name} needs each client's own update, so it must come before {mixer}")

    def setup(self, server: Server) -> None:
        for stage in self.stages:
            stage.setup(server)

    def challenge(self, round: int) -> int | None:
        return next((seed for stage in self.stages if (seed := stage.challenge(round)) is not None), None)

    def prepare(self, client: Client, broadcast: Weights, server: Server) -> None:
        for stage in self.stages:
            stage.prepare(client, broadcast, server)

    def deliver(self, client: Client, final: Weights, server: Server) -> Weights | None:
        delivered = None
        for stage in self.stages:
            delivered = stage.deliver(client, delivered or final, server) or delivered
        return delivered

    def revise(self, view: View, aggregate: Weights) -> Weights | None:
        revised, self.repaired = None, False
        for stage in self.stages:
            if weights := stage.revise(view, revised or aggregate):
                revised, self.repaired = weights, self.repaired or stage.repairs
        for stage in self.stages if self.repaired else ():
            stage.note_repair(view.round)
        return revised

    def merge_buffers(self, view: View, kept: Tensor) -> Weights:
        return self.deciding[-1].merge_buffers(view, kept) if kept.any() else view.broadcast

    def decide(self, view: View) -> Decision:
        verdicts = [ADMITTED] * len(view.uploads)
        rows = list(range(len(verdicts)))  # whose each remaining row is; nobody's once they are mixed

        def record(stage: Defense, given: Sequence[Verdict]) -> None:
            if len(given) != len(view.uploads):
                raise ValueError(f"{type(stage).__name__} gave {len(given)} verdicts for {len(view.uploads)} uploads")
            for row, verdict in zip(rows, given, strict=False):
                if verdict != ADMITTED:  # a plain admission leaves an earlier stage's score standing
                    verdicts[row] = verdict

        *earlier, last = self.deciding
        if earlier or last.needs_finite:
            earlier.insert(0, _Finite())
        for stage in earlier:
            if isinstance(stage, Filter):
                screened = stage.screen(view)
                record(stage, screened)
                kept = admitted_rows(screened)
                if not kept.any():
                    return Decision(torch.zeros_like(view.broadcast.parameters), verdicts)
                rows = [row for row, keep in zip(rows, kept, strict=False) if keep]
                view = stage.pass_on(view, view.uploads if kept.all() else view.uploads[kept])
            elif isinstance(stage, Mixer):
                view = stage.pass_on(view)
                rows = rows if stage.keeps_clients else []
        decision = last.decide(view)
        if not isinstance(decision, Decision) or decision.update.shape != view.broadcast.parameters.shape:
            raise ValueError(f"{type(last).__name__}.decide must return a Decision whose update is one flat vector")
        if decision.verdicts is not None:
            record(last, decision.verdicts)
        return replace(decision, verdicts=verdicts)

    def trial(self, view: View) -> Decision:
        """The decision that this view would give. The defense's state is left as it was."""
        before = self.state_dict()
        try:
            return self.decide(view)
        finally:
            self.load_state_dict(before)

    def state_dict(self) -> dict[Any, Any]:
        return {position: stage.state_dict() for position, stage in enumerate(self.stages)}

    def load_state_dict(self, state: dict[Any, Any]) -> None:
        for position, stage in enumerate(self.stages):
            stage.load_state_dict(state[position])
