"""FLToM in front of any aggregator."""

import warnings
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from fltom.belief.definition import Belief
from fltom.belief.inputs import Proxy
from fltom.core import checks
from fltom.core.intention import Verdict
from fltom.core.layout import State
from fltom.core.rules.geometry import combine, finite_rows
from fltom.core.seeds import derive
from fltom.core.storage import check_version, load_tensors, save_tensors
from fltom.filter.aggregation import clip_to_median, mean_buffers, median_buffers, shares
from fltom.filter.batch import Batch
from fltom.filter.explanation import Explanation, explain
from fltom.filter.features import FeatureExtractor
from fltom.filter.intake import name_of, read_sizes, receive
from fltom.filter.labels import Labels
from fltom.filter.policy import SPLIT, Fallback, OnSplit, Policy, calibrated_threshold
from fltom.filter.record import RoundRecord
from fltom.filter.scoring import Scorer
from fltom.filter.uploads import UploadReader
from fltom.reasoner.network import THRESHOLD
from fltom.reasoner.store import fingerprint, load_reasoner, released_reasoner

Id = TypeVar("Id", bound=Hashable)
STATE_VERSION = 2


class FLToMFilter:
    """Screens each client's upload, and aggregates the admitted ones. No call changes the caller's model or tensors."""

    def __init__(self, features: FeatureExtractor, scorer: Scorer, policy: Policy, *, clip: float, seed: int) -> None:
        """Use `pretrained`."""
        self._features, self._scorer, self._policy = features, scorer, policy
        self._clip, self._seed, self._round = checks.positive("clip", clip), seed, 0
        self._ids: dict[str, Hashable] = {}  # those of the last round, by name
        self.reasoner, self.fingerprint = scorer.reasoner, fingerprint(scorer.reasoner)
        self.record: RoundRecord | None = None  # of the round that was last screened
        self.means, self.split = scorer.means, False
        self._trusted: frozenset[Hashable] = frozenset()

    @classmethod
    def pretrained(
        cls,
        model: nn.Module,
        proxy: Proxy,
        *,
        task: str | None = None,
        labels: Labels | None = None,
        trusted: Iterable[Hashable] = (),
        reasoner: str | Path | None = None,
        clip: float = 2.0,
        seed: int = 0,
        threshold: float = THRESHOLD,
        triggers: bool = True,
        monitor: bool = False,
        on_all_rejected: Fallback = "keep",
        on_error: Fallback = "keep",
        on_split: OnSplit = "majority",
    ) -> "FLToMFilter":
        """A filter with a frozen, pre-trained reasoner.

        Args:
            model: Any module that returns logits or quantities. The filter keeps its own copy, on the same device.
            proxy: Unlabelled inputs, ready for the model: a tensor, a dict of tensors or a DataLoader.
            task: `multi-label` or `regression`, which no output's shape can tell from `classification`. The others are
                `tokens`, `segmentation` and `detection`, and need not be named.
            labels: The classes of the proxy's first inputs, up to 100, in case label attackers are the majority.
            trusted: The ids of clients who are known to be honest, for the same case. They are not scored.
            reasoner: `zero-shot` (five intentions, the default), `zero-shot-binary`, or a file from `fltom fit`.
            clip: Admitted updates are shortened to this many times their median length.
            seed: Decides each round's probes.
            threshold: A client whose score is higher is rejected.
            triggers: Reject a client whose images hold a fine pattern that the others' lack.
            monitor: Score and log, but admit every upload that can be averaged, and change none.
            on_all_rejected: `keep` the model and warn, `admit` the well-formed uploads and warn, or `raise`.
            on_error: The same choice, for when screening itself fails.
            on_split: Of two camps that label differently, with no anchor, side with the `majority` or `admit` both.
        """
        policy = Policy(monitor=monitor, on_all_rejected=on_all_rejected, on_error=on_error, on_split=on_split)
        scorer = Scorer(load_reasoner(reasoner)[0], triggers=triggers)
        guard = cls(FeatureExtractor(model, proxy, labels, task), scorer, policy, clip=clip, seed=seed)
        guard.threshold, guard.trusted = threshold, trusted
        return guard

    @property
    def threshold(self) -> float:
        return self._scorer.threshold

    @threshold.setter
    def threshold(self, value: float) -> None:
        self._scorer.threshold = checks.fraction("threshold", float(value))

    @property
    def trusted(self) -> frozenset[Hashable]:
        return self._trusted

    @trusted.setter
    def trusted(self, clients: Iterable[Hashable]) -> None:
        if isinstance(clients, str | bytes) or not isinstance(clients, Iterable):
            raise ValueError(f"trusted must be a collection of client ids, such as [{clients!r}]")
        self._trusted = frozenset(clients)

    @property
    def monitor(self) -> bool:
        return self._policy.monitor

    def calibrate(self, clean_rounds: Iterable[Mapping[Id, Verdict]], false_positive_rate: float = 0.05) -> float:
        """Set and return the threshold that drops this share of honest clients, from `screen`'s on clean rounds."""
        self.threshold = calibrated_threshold(clean_rounds, false_positive_rate)
        return self.threshold

    def challenge(self, round: int | None = None) -> int:
        """The probe seed of a round, by default of the next to be screened. Clients pass it to `extract_belief`."""
        return derive(self._seed, "challenge", self._round + 1 if round is None else round)

    def screen(
        self,
        global_state: State,
        uploads: Mapping[Id, State],
        *,
        beliefs: Mapping[Id, Belief | bytes | None] | None = None,
        round: int | None = None,
        sizes: Mapping[Id, float] | None = None,
        steps: Mapping[Id, float] | None = None,
    ) -> dict[Id, Verdict]:
        """A verdict on each upload. A malformed upload or claim rejects that client alone.

        Args:
            global_state: The state dict that the clients trained from, or the part of it that is federated.
            uploads: Each client's state dict, by an id that stays the same from round to round.
            beliefs: The claims of those clients who make one.
            round: The round's number, by default one more than the highest so far. Screening a round again replaces
                it in the history.
            sizes: How many samples each client says that it holds. The reasoner checks this against its upload.
            steps: How many steps it says that it took.
        """
        round, self.record = self._round + 1 if round is None else round, None
        seed, error = self.challenge(round), None
        received = receive(self._features.replica.model, global_state, uploads, beliefs or {}, seed)
        names, self._round = received.names, max(self._round, round)
        counts, trusted = read_sizes(received.clients, sizes, steps), set(map(name_of, self._trusted))
        try:
            record = self._scorer.score(round, self._features.extract(global_state, received, counts, seed), trusted)
        except Exception as caught:
            failed = Verdict.left_out(f"screening failed: {caught}")
            record, error = RoundRecord(round, {names[client]: failed for client in received.clients}, {}, None), caught
        record.verdicts.update({names[client]: verdict for client, verdict in received.refused.items()})
        poisoners = record.label_attackers
        anchored = self._features.has_labels or not trusted.isdisjoint(poisoners)
        self.split = not anchored and len(poisoners) > 1 and sum(poisoners.values()) > SPLIT * len(poisoners)
        record.verdicts.update(self._policy.settle(round, record) if self.split else {})
        self.record, self._ids = record, {name: client for client, name in names.items()}
        verdicts = {client: record.verdicts[name] for client, name in names.items()}
        usable = (client for client, upload in received.formed.items() if _finite(upload, global_state))
        verdicts = self._policy.apply(round, verdicts, usable, error)
        self.means.admit(round, {names[client]: verdict.admitted for client, verdict in verdicts.items()})
        return verdicts

    def explain(self, client: Hashable) -> Explanation:
        """Why a client got its verdict in the round that was last screened."""
        if self.record is None:
            raise ValueError("there is no verdict to explain: screen a round first")
        found = explain(self.reasoner, self.record, name_of(client))
        return replace(found, neighbors={self._ids[str(name)]: score for name, score in found.neighbors.items()})

    def aggregate(
        self,
        global_state: State,
        uploads: Mapping[Id, State],
        verdicts: Mapping[Id, Verdict],
        *,
        weights: Mapping[Id, float] | None = None,
    ) -> dict[str, Tensor]:
        """The next global state: the mean of the admitted updates, clipped, with the median of their buffers.

        If nobody is admitted, it is a copy of `global_state`. `weights`, such as sample counts, are equal by default.
        """
        clients, batch = self._admitted(global_state, uploads, verdicts)
        if clients:
            (updates, buffers, counters), share = batch.sent, shares(list(clients), weights)
            start = median_buffers(batch.broadcast, buffers, counters)
            if self.monitor:
                start = start._replace(buffers=mean_buffers(batch.broadcast, buffers, share))
            else:
                share = share * clip_to_median(updates, self._clip, share)
            if _finite(state := batch.restore(start.moved(combine(share, updates)), global_state), global_state):
                return state
            warnings.warn("the aggregate overflows its dtype, so the model is kept as it is", RuntimeWarning, 2)
        return {name: tensor.detach().clone() for name, tensor in global_state.items()}

    def sanitize(
        self,
        global_state: State,
        uploads: Mapping[Id, State],
        verdicts: Mapping[Id, Verdict],
        *,
        weights: Mapping[Id, float] | None = None,
    ) -> dict[Id, dict[str, Tensor]]:
        """The admitted uploads for another aggregator: clipped, and each with the median of their buffers.

        `weights` are those that it will give them, so that a large site's longer update is not clipped.
        """
        clients, batch = self._admitted(global_state, uploads, verdicts)
        if self.monitor or not clients:
            return {client: {name: it.detach().clone() for name, it in own.items()} for client, own in clients.items()}
        updates, buffers, counters = batch.sent
        start = median_buffers(batch.broadcast, buffers, counters)
        factors = clip_to_median(updates, self._clip, shares(list(clients), weights))
        cleaned = {}
        for client, update, factor, sound in zip(clients, updates, factors, finite_rows(updates), strict=True):
            like = {name: tensor for name, tensor in global_state.items() if name in clients[client]}
            if sound and _finite(state := batch.restore(start.moved(update * float(factor)), like), global_state):
                cleaned[client] = state
        return cleaned

    def _admitted(
        self, global_state: State, uploads: Mapping[Id, State], verdicts: Mapping[Id, Verdict]
    ) -> tuple[dict[Id, dict[str, Tensor]], Batch]:
        reader = UploadReader(self._features.replica.model, global_state)
        if unscreened := [client for client in uploads if client not in verdicts]:
            raise ValueError(f"there is no verdict on client {unscreened[0]!r}: screen these uploads first")
        # In a fixed order, so that not even rounding depends on who arrived first.
        clients = sorted((client for client in uploads if verdicts[client].admitted), key=name_of)
        states = {}
        for client in clients:
            if isinstance(state := reader.read(uploads[client]), str):
                raise ValueError(f"these verdicts are not about these uploads: they admit {client!r}, and {state}")
            states[client] = state
        return states, reader.flatten(states.values())

    def state_dict(self) -> dict[str, Any]:
        """The round counter, the seed, the threshold and the clients' histories: tensors and plain values."""
        settings = {"round": self._round, "seed": self._seed, "threshold": self.threshold}
        about = {"format_version": STATE_VERSION, "reasoner": self.fingerprint}
        return about | settings | self._scorer.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        check_version("the filter's state", state.get("format_version"), STATE_VERSION)
        if state["reasoner"] != self.fingerprint:
            if not released_reasoner(state["reasoner"]):
                raise ValueError("this state was saved by a filter with another reasoner: pass that one as `reasoner`")
            # The histories keep their rounds and scores. The states mean nothing to another network.
            state = {**state, "states": torch.full((len(state["states"]), self.reasoner.width), torch.nan)}
        self._scorer.load_state_dict(state)
        self.record = None
        self._round, self._seed, self.threshold = state["round"], state["seed"], state["threshold"]

    def save(self, path: str | Path) -> None:
        """Write `state_dict()` as a safetensors file."""
        state = self.state_dict()
        tensors = {name: state.pop(name) for name, value in list(state.items()) if isinstance(value, Tensor)}
        save_tensors(Path(path).expanduser(), tensors, kind="filter", version=state.pop("format_version"), **state)

    def load(self, path: str | Path) -> None:
        """Go on from a file that `save` wrote."""
        tensors, about = load_tensors(Path(path).expanduser(), kind="filter", version=STATE_VERSION)
        self.load_state_dict(about | tensors)


def _finite(state: State, global_state: State) -> bool:
    """Wherever the global state is: an attention mask holds -inf on purpose."""
    return all(
        (it.isfinite() | ~global_state[name].isfinite().to(it.device)).all()
        for name, it in state.items()
        if not it.isfinite().all()
    )
