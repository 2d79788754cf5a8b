"""FLToM as a stage in the simulator."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from torch import Tensor

from fltom.core import checks
from fltom.core.intention import Verdict
from fltom.defenses.base import Filter, by_samples
from fltom.filter.aggregation import clip_to_median
from fltom.filter.guard import FLToMFilter
from fltom.filter.labels import MOST_LABELS
from fltom.filter.policy import Policy
from fltom.filter.scoring import Judge, Submissions
from fltom.reasoner.store import load_reasoner
from fltom.simulation.rounds import Server, Uploads, View


class FLToM(Filter):
    """Reject the clients whose intention the reasoner finds malicious, and clip the rest. It is never told f."""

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
    ) -> None:
        """
        Args:
            reasoner: zero-shot (five intentions), zero-shot-binary, or a file from `fltom fit`.
            clip: Admitted updates are shortened to this many times their median length.
            claims: Read the clients' claims. Without them it has the verified and the global belief.
            threshold: A client whose score is higher is rejected.
            triggers: Reject a client whose images hold a fine pattern that the others' lack.
            labels: Read the server's labelled samples, up to 100, in case label attackers are the majority.
        """
        self.judge, self.labels = Judge(load_reasoner(reasoner)[0], triggers=triggers), labels
        self.clip, self.claims = checks.positive("clip", clip), claims
        self.judge.threshold = checks.fraction("threshold", threshold)

    def setup(self, server: Server) -> None:
        # The simulator brings its own probes, so the filter reads its proxy only where it is labelled.
        known = server.trusted[:MOST_LABELS].decoded()
        if self.labels and not len(known):
            raise ValueError("defense.labels needs labelled samples, and data.trusted is 0")
        proxy, labels = (known.inputs, known.targets) if self.labels else (server.proxy[:2], None)
        self.guard = FLToMFilter(
            server.replica.model, proxy, self.judge, labels=labels, clip=self.clip, seed=server.seed, policy=Policy()
        )

    def challenge(self, round: int) -> int:
        return self.guard.challenge(round)

    def screen(self, view: View) -> Sequence[Verdict]:
        uploads = view.uploads
        assert view.probe is not None and uploads.beliefs is not None and uploads.claims is not None
        assert uploads.changes is not None
        verified, claims = uploads.beliefs.cpu(), (uploads.claims if self.claims else uploads.beliefs).cpu()
        names = list(map(str, uploads.clients.tolist()))
        submissions = Submissions(names, uploads.updates, uploads.buffers, verified, claims, uploads.changes)
        return self.guard._screen(view.round, view.broadcast, view.probe, submissions)

    def pass_on(self, view: View, admitted: Uploads) -> View:
        factors = clip_to_median(admitted.updates, self.clip)[:, None].to(admitted.updates)
        clipped = admitted.updates * factors if admitted is view.uploads else admitted.updates.mul_(factors)
        return replace(view, uploads=replace(admitted, updates=clipped), f=len(admitted) // 10)

    def shares(self, view: View, kept: Tensor) -> Tensor:
        return by_samples(view, kept) * clip_to_median(view.updates, self.clip, kept).cpu()

    def state_dict(self) -> dict[Any, Any]:
        return self.guard.state_dict()

    def load_state_dict(self, state: dict[Any, Any]) -> None:
        self.guard.load_state_dict(state)
