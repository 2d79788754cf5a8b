"""Defenses that reject the outliers of one round, and remember nothing."""

from collections.abc import Sequence
from typing import Literal

import torch
from sklearn.cluster import HDBSCAN
from torch import Tensor

from fltom.core import checks
from fltom.core.intention import Verdict
from fltom.core.rules import geometry
from fltom.core.rules.centres import inferguard_selection
from fltom.core.rules.trust import alignins_selection, dnc_selection
from fltom.core.seeds import derive, normal_like
from fltom.defenses.base import Defense, Filter, allowance, by_samples, keeping
from fltom.simulation.rounds import Decision, View


class InferGuard(Filter):
    """Average the updates that lie near the coordinate-wise median, relative to its length. Xu et al. 2024."""

    def __init__(self, *, threshold: float = 2.0, compare: Literal["updates", "beliefs"] = "updates") -> None:
        """
        Args:
            threshold: The greatest distance from the median, lambda, as a multiple of the median's length.
            compare: Judge the updates; or the claimed beliefs, as the FLToM supplement also does.
        """
        self.threshold = checks.positive("threshold", threshold)
        self.compare = compare
        self.needs_clients = compare == "beliefs"

    def challenge(self, round: int) -> int | None:
        return derive("challenge", round) if self.compare == "beliefs" else None

    def screen(self, view: View) -> Sequence[Verdict]:
        claims = view.uploads.claims if self.compare == "beliefs" else None
        return keeping(inferguard_selection(view.updates if claims is None else claims.flatten(1), self.threshold))


class PaperNNM(Filter):
    """Drop the updates furthest from the mean of a random sample. The FLToM supplement's NNM, B.4."""

    def __init__(self, *, sample: int = 10, drop: int | None = None) -> None:
        """
        Args:
            sample: How many clients the mean is taken over; all, if there are fewer.
            drop: How many updates to drop. By default f + 2, which is the supplement's 8 for 6 attackers.
        """
        self.sample = checks.at_least("sample", 1, sample)
        self.drop = None if drop is None else checks.at_least("drop", 0, drop)

    def screen(self, view: View) -> Sequence[Verdict]:
        count = len(view.updates)
        if self.drop is not None and self.drop >= count:
            raise ValueError(f"nnm-paper cannot drop {self.drop} of {count} updates")
        drop = min(view.f + 2, count - 1) if self.drop is None else self.drop
        centre = view.updates[torch.randperm(count, generator=view.generator("sample"))[: self.sample]].mean(0)
        return keeping(geometry.norms(view.updates - centre).argsort().argsort() < count - drop)


class DivideAndConquer(Filter):
    """Drop the updates that lie furthest along the top singular vector. Shejwalkar and Houmansadr 2021."""

    def __init__(self, *, f: int | None = None, c: float = 1.0, coordinates: int = 10_000, repeats: int = 1) -> None:
        """
        Args:
            f: How many attackers to allow for. By default, as many as are configured.
            c: Each repeat drops c times f updates.
            coordinates: How many coordinates each repeat samples.
            repeats: How often to sample. An update must pass every time.
        """
        self.f, self.c = f, checks.positive("c", c)
        self.coordinates = checks.at_least("coordinates", 1, coordinates)
        self.repeats = checks.at_least("repeats", 1, repeats)

    def screen(self, view: View) -> Sequence[Verdict]:
        drop = int(self.c * allowance("DnC", self.f, view, int((len(view.updates) - 1) / self.c)))
        return keeping(dnc_selection(view.updates, drop, view.generator("coordinates"), self.coordinates, self.repeats))


class AlignIns(Filter):
    """Keep the updates whose direction and signs are ordinary, clipped to their median length. Xu et al. 2025."""

    def __init__(self, *, top: float = 0.3, radius: float = 1.0, weighted: bool = True) -> None:
        """
        Args:
            top: The share of an update's largest coordinates whose signs are compared with the majority's.
            radius: How many standard deviations from the median count as ordinary.
            weighted: Weigh the kept updates by their samples.
        """
        self.weighted = weighted
        self.top, self.radius = checks.fraction("top", top), checks.positive("radius", radius)

    def screen(self, view: View) -> Sequence[Verdict]:
        return keeping(alignins_selection(view.updates, view.broadcast.parameters, self.top, self.radius))

    def shares(self, view: View, kept: Tensor) -> Tensor:
        lengths = geometry.norms(view.updates).cpu()
        shares = by_samples(view, kept) if self.weighted else super().shares(view, kept)
        return geometry.clip_factors(lengths, lengths[kept].quantile(0.5)) * shares


class FLAME(Defense):
    """Keep the majority's cluster of models, clip to the median length of all, and add noise. Nguyen et al. 2022."""

    def __init__(self, *, noise: float = 0.001) -> None:
        """
        Args:
            noise: The noise's standard deviation, lambda, as a multiple of the clipping length.
        """
        self.noise = checks.finite("noise", noise, lowest=0)

    def decide(self, view: View) -> Decision:
        count = len(view.updates)
        kept = torch.ones(count, dtype=torch.bool)
        if count > 2:
            distances = 1 - geometry.pairwise_cosines(view.updates + view.broadcast.parameters).cpu()
            clustering = HDBSCAN(count // 2 + 1, 1, metric="precomputed", allow_single_cluster=True, copy=True)
            kept = torch.from_numpy(clustering.fit_predict(distances.fill_diagonal_(0).numpy()) >= 0)
        lengths = geometry.norms(view.updates).cpu()
        limit = float(lengths.quantile(0.5))
        update = geometry.combine(geometry.clip_factors(lengths, limit) * kept / kept.sum().clamp_min(1), view.updates)
        return Decision(update + self.noise * limit * normal_like(update, view.generator("noise")), keeping(kept))
