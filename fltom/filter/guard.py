"""FLToM in front of any aggregator."""

import warnings
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from torch import Tensor, nn

from fltom.belief.definition import BELIEF_VERSION, Belief
from fltom.belief.inputs import Proxy
from fltom.core import checks
from fltom.core.intention import Verdict
from fltom.core.layout import State
from fltom.core.seeds import derive
from fltom.core.storage import digest
from fltom.filter import saving
from fltom.filter.admitted import Admitted, is_finite
from fltom.filter.aggregation import shares
from fltom.filter.audit import AuditLog
from fltom.filter.controls import Controls, Override
from fltom.filter.explanation import Explanation, explain, explain_logged
from fltom.filter.features import FeatureExtractor
from fltom.filter.intake import Received, name_of, read_sizes, receive
from fltom.filter.labels import Labels
from fltom.filter.policy import Fallback, OnSplit, Policy, calibrated_threshold
from fltom.filter.record import RoundRecord
from fltom.filter.scoring import Scorer
from fltom.filter.uploads import Unreadable, Upload, loaded
from fltom.reasoner.network import THRESHOLD
from fltom.reasoner.store import fingerprint, load_reasoner

Id = TypeVar("Id", bound=Hashable)

_BARRED: Any = Unreadable("an override always rejects it", blamed=False)


def _path(given: str | Path | None) -> Path | None:
    return None if given is None else Path(given).expanduser().absolute()


class FLToMFilter:
    """Screens each client's upload, and aggregates the admitted ones. No call changes the caller's model or tensors."""

    def __init__(
        self, features: FeatureExtractor, scorer: Scorer, policy: Policy, controls: Controls, *, clip: float, seed: int
    ) -> None:
        """Use `pretrained`."""
        self._features, self._scorer, self._policy, self._controls = features, scorer, policy, controls
        self._clip, self._seed, self._round = checks.positive("clip", clip), seed, 0
        self._ids: dict[str, Hashable] = {}  # those of the last round, by name
        self._turned: dict[str, str] = {}  # likewise: what admitted those whom the filter itself would not
        self.reasoner, self.fingerprint = scorer.reasoner, fingerprint(scorer.reasoner)
        self.record: RoundRecord | None = None  # of the round that was last screened
        self.means, self._fixed = scorer.means, features.description()
        self._trusted: frozenset[Hashable] = frozenset()
        self._broadcast: str | None = None  # the digest of the global state in the highest round
        self._log: AuditLog | None = None
        self._state_file: Path | None = None

    @classmethod
    def pretrained(
        cls,
        model: nn.Module,
        proxy: Proxy,
        *,
        task: str | None = None,
        output: int | str | None = None,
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
        class_names: Sequence[str] | None = None,
        max_dropped: float | None = None,
        overrides_file: str | Path | None = None,
        log: str | Path | None = None,
        state_file: str | Path | None = None,
    ) -> "FLToMFilter":
        """A filter with a frozen, pre-trained reasoner.

        Args:
            model: Any module that returns logits or quantities. The filter keeps its own copy, on the same device,
                of all but its frozen parameters.
            proxy: Unlabelled inputs, ready for the model: a tensor, a dict of tensors or a DataLoader.
            task: `multi-label` or `regression`, which no output's shape can tell from `classification`. The others are
                `tokens`, `segmentation` and `detection`, and need not be named.
            output: The position or key of the logits, if the model returns several things.
            labels: The classes of the proxy's first inputs, up to 100, in case label attackers are the majority.
            trusted: The ids of clients who are known to be honest, for the same case. They are not scored.
            reasoner: `zero-shot` (five intentions, the default), `zero-shot-binary`, or a file from `fltom fit`.
            clip: Admitted updates are shortened to this many times their median length.
            seed: Decides each round's probes.
            threshold: A client whose score is higher is rejected.
            triggers: Let the reasoner read what a client's inputs hold that the others' lack, as a backdoor's do.
            monitor: Score and log, but admit every upload that can be averaged, and change none.
            on_all_rejected: `keep` the model and warn, `admit` the well-formed uploads and warn, or `raise`.
            on_error: The same choice, for when screening itself fails.
            on_split: Of two camps that label differently, with no anchor, side with the `majority` or `admit` both.
            class_names: What the evidence calls each class, label or token.
            max_dropped: At most this share of a round's weight is dropped. By default there is no limit, or the saved.
            overrides_file: A YAML file of lines `client: admit` or `client: reject`, read anew in each round.
            log: The audit log, to which a JSON line is added for each client and round.
            state_file: The state is saved there after each round and each control. If it exists, the filter goes on
                from it.
        """
        policy = Policy(monitor=monitor, on_all_rejected=on_all_rejected, on_error=on_error, on_split=on_split)
        if isinstance(class_names, str | Mapping):
            raise ValueError("class_names must be a list, with a name for each class in the order of the outputs")
        names = [] if class_names is None else list(class_names)
        features = FeatureExtractor(model, proxy, labels, task, triggers, output=output, class_names=names)
        scorer = Scorer(load_reasoner(reasoner)[0], both_camps=on_split == "admit", class_names=names)
        guard = cls(features, scorer, policy, Controls(max_dropped, _path(overrides_file)), clip=clip, seed=seed)
        guard.trusted = trusted
        if (path := _path(state_file)) and path.exists():
            guard.load(path)
        if threshold != THRESHOLD:
            guard.threshold = threshold
        guard._log, guard._state_file = (AuditLog(it) if (it := _path(log)) else None), path
        if path:
            path.parent.mkdir(parents=True, exist_ok=True)
        return guard

    @property
    def threshold(self) -> float:
        return self._scorer.threshold

    @threshold.setter
    def threshold(self, value: float) -> None:
        self._scorer.threshold = checks.fraction("threshold", float(value))
        self._keep()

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

    @monitor.setter
    def monitor(self, value: bool) -> None:
        self._policy = replace(self._policy, monitor=value)

    @property
    def max_dropped(self) -> float | None:
        return self._controls.max_dropped

    @max_dropped.setter
    def max_dropped(self, share: float | None) -> None:
        self._controls.max_dropped = share
        self._keep()

    @property
    def split(self) -> bool:
        """Whether the last round had two camps that label differently, and no anchor."""
        return self._scorer.split

    @property
    def overrides(self) -> dict[str, Override]:
        """Those in force, by `str` of the client's id."""
        return self._controls.overrides

    def override(self, client: Hashable, choice: Override | None) -> None:
        """Always `admit` this client's upload, if it can be averaged; always `reject` it; or, with None, judge it."""
        self._controls.override(client, choice)
        self._keep()

    def forget(self, client: Hashable) -> None:
        """Drop a client's history, so that it is judged as a newcomer. The audit log keeps its lines."""
        if (name := name_of(client)) not in self._scorer.memory:
            raise ValueError(f"the filter has no history of client {name}")
        self._scorer.memory.drop(name)
        self.means.forget(name)
        self._controls.forgotten[str(client)] = self._round + 1
        self._keep()

    def calibrate(self, clean_rounds: Iterable[Mapping[Id, Verdict]], false_positive_rate: float = 0.05) -> float:
        """Set and return the threshold that drops this share of honest clients, from `screen`'s on clean rounds."""
        self.threshold = calibrated_threshold(clean_rounds, false_positive_rate)
        return self.threshold

    def challenge(self, round: int | None = None) -> int:
        """The probe seed of a round, by default of the next to be screened. Clients pass it to `extract_belief`."""
        return derive(self._seed, "challenge", self._round + 1 if round is None else round)

    def next_round(self, global_state: State) -> int:
        """The number to go on with after a restart: that of the last round again, if its result never got out."""
        return self._round + (self.record is not None or _digest(global_state) != self._broadcast)

    def screen(
        self,
        global_state: State,
        uploads: Mapping[Id, Upload],
        *,
        beliefs: Mapping[Id, Belief | bytes | None] | None = None,
        round: int | None = None,
        sizes: Mapping[Id, float] | None = None,
        steps: Mapping[Id, float] | None = None,
        weights: Mapping[Id, float] | None = None,
    ) -> dict[Id, Verdict]:
        """A verdict on each upload. A malformed upload or claim rejects that client alone.

        Args:
            global_state: The state dict that the clients trained from, or the part of it that is federated.
            uploads: Each client's state dict, or the `Path` of a safetensors file, by an id that stays the same from
                round to round.
            beliefs: The claims of those clients who make one.
            round: The round's number, by default one more than the highest so far. Screening a round again replaces
                it in the history.
            sizes: How many samples each client says that it holds. The reasoner checks this against its upload.
            steps: How many steps it says that it took.
            weights: Those that `aggregate` will get, for `max_dropped` and the log. They are equal by default.
        """
        round, self.record = self._round + 1 if round is None else round, None
        share = dict(zip(uploads, shares(list(uploads), weights).tolist(), strict=True)) if uploads else {}
        if self._log and len(set(map(str, uploads))) < len(uploads):
            raise ValueError("two clients have ids that read alike as text, and the log could not tell them apart")
        self._controls.refresh()
        overrides = self.overrides
        if barred := [client for client in uploads if overrides.get(str(client)) == "reject"]:
            uploads = {**uploads, **dict.fromkeys(barred, _BARRED)}
        received = receive(self._features.replica.model, global_state, uploads, beliefs or {}, self.challenge(round))
        if round >= self._round:
            self._round, self._broadcast = round, _digest(global_state)
        record, error = self._scored(round, global_state, received, read_sizes(received.clients, sizes, steps))
        self.record, self._ids = record, {name: client for client, name in received.names.items()}
        own = {client: record.verdicts[name] for client, name in received.names.items()}

        @cache
        def usable(client: Id) -> bool:
            return client in received.formed and is_finite(loaded(received.formed[client]), global_state)

        # Where screening failed there are no scores for the cap to go by, and `on_error` decides.
        turned = self._controls.readmitted(own, usable, None if error else share)
        enforced = own | {client: replace(own[client], admitted=True) for client in turned}
        if option := self._policy.lenient(round, enforced, error):
            turned |= {client: option for client, it in enforced.items() if not it.admitted and usable(client)}
        verdicts = own | {client: replace(own[client], admitted=True) for client in turned}
        self._policy.report(round, verdicts)
        self.means.admit(round, {received.names[client]: it.admitted for client, it in verdicts.items()})
        self._turned = {received.names[client]: it for client, it in turned.items()}
        if self._log:
            claimed = read_sizes(list(uploads), sizes)[:, 0].nan_to_num(0).tolist()
            turned |= dict.fromkeys(barred, "reject")
            lines = (
                self._line(client, verdicts[client], enforced[client], turned.get(client), size, share[client])
                for client, size in zip(uploads, claimed, strict=True)
            )
            self._log.add(round, dict(zip(map(str, uploads), lines, strict=True)))
        self._keep()
        return verdicts

    def _line(
        self, client: Hashable, final: Verdict, enforced: Verdict, override: str | None, size: float, weight: float
    ) -> dict[str, Any]:
        """What the audit log says of a client in this round."""
        return final.plain() | {
            "dropped": not enforced.admitted,
            "override": override,
            "history_from": self._controls.forgotten.get(str(client)),
            "size": size or None,
            "weight": weight,
            "threshold": self.threshold,
            "monitor": self.monitor,
            "split": self.split,
            "reasoner": self.fingerprint,
            "belief_version": BELIEF_VERSION,
        }

    def _scored(
        self, round: int, global_state: State, received: Received, counts: Tensor
    ) -> tuple[RoundRecord, Exception | None]:
        """The filter's own verdicts on every client; and the error, if screening failed."""
        names, error, self._scorer.split = received.names, None, False
        try:
            found = self._features.extract(global_state, received, counts, self.challenge(round))
            record = self._scorer.score(round, found, set(map(name_of, self._trusted)))
        except Exception as caught:
            failed = Verdict.left_out(f"screening failed: {caught}")
            record, error = RoundRecord(round, {names[client]: failed for client in received.clients}, {}, None), caught
        record.verdicts.update({names[client]: verdict for client, verdict in received.refused.items()})
        if self.split:
            self._policy.report_split(round, len(record.histories))
        return record, error

    def explain(self, client: Hashable, round: int | None = None) -> Explanation:
        """Why a client got its verdict: in the round that was last screened, or in any that the audit log holds."""
        record, name = self.record, name_of(client)
        if record and round in (None, record.round) and (name in record.verdicts or not self._log):
            found = explain(self.reasoner, record, name, override=self._turned.get(name))
            return replace(found, neighbors={self._ids[str(it)]: score for it, score in found.neighbors.items()})
        if self._log:
            return explain_logged(self._log.path, str(client), round)
        if round is None:
            raise ValueError("there is no verdict to explain: screen a round first")
        raise ValueError(f"round {round} can be explained only from an audit log: give the filter a `log`")

    def aggregate(
        self,
        global_state: State,
        uploads: Mapping[Id, Upload],
        verdicts: Mapping[Id, Verdict],
        *,
        weights: Mapping[Id, float] | None = None,
    ) -> dict[str, Tensor]:
        """The next global state: the mean of the admitted updates, clipped, with the median of their buffers.

        If nobody is admitted, it is a copy of `global_state`. `weights`, such as sample counts, are equal by default.
        """
        admitted = Admitted(self._features.replica.model, global_state, uploads, verdicts)
        if admitted.uploads:
            if is_finite(state := admitted.mean(weights, None if self.monitor else self._clip), global_state):
                return state
            warnings.warn("the aggregate overflows its dtype, so the model is kept as it is", RuntimeWarning, 2)
        return {name: tensor.detach().clone() for name, tensor in global_state.items()}

    def sanitize(
        self,
        global_state: State,
        uploads: Mapping[Id, Upload],
        verdicts: Mapping[Id, Verdict],
        *,
        weights: Mapping[Id, float] | None = None,
    ) -> dict[Id, dict[str, Tensor]]:
        """The admitted uploads for another aggregator: clipped, and each with the median of their buffers.

        `weights` are those that it will give them, so that a large site's longer update is not clipped.
        """
        admitted = Admitted(self._features.replica.model, global_state, uploads, verdicts)
        return admitted.copies() if self.monitor or not admitted.uploads else admitted.cleaned(weights, self._clip)

    def _options(self) -> dict[str, Any]:
        given = {"clip": float(self._clip), "triggers": self._features.triggers}
        return asdict(self._policy) | given | {"trusted": sorted(map(str, self._trusted))} | self._fixed

    def state_dict(self) -> dict[str, Any]:
        """The round counter, seed, threshold, options, controls and clients' histories: tensors and plain values."""
        settings = {"round": self._round, "seed": self._seed, "threshold": self.threshold, "options": self._options()}
        about = {"format_version": saving.VERSION, "reasoner": self.fingerprint, "broadcast": self._broadcast}
        return about | settings | self._controls.state_dict() | self._scorer.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from a state. The filter keeps its own options, and warns of those that were others then."""
        state = saving.checked(state, self.reasoner, self.fingerprint, self._options())
        for name, own, default in (("seed", self._seed, 0), ("threshold", self.threshold, THRESHOLD)):
            if own not in (default, state[name]):
                warnings.warn(f"the saved {name} replaces the one that this filter was given", RuntimeWarning, 2)
        self._scorer.load_state_dict(state)
        self._controls.load_state_dict(state)
        self.record, self._broadcast = None, state.get("broadcast")
        self._round, self._seed, self.threshold = state["round"], state["seed"], state["threshold"]

    def save(self, path: str | Path) -> None:
        """Write `state_dict()` as a safetensors file."""
        saving.write(Path(path).expanduser(), self.state_dict())

    def load(self, path: str | Path) -> None:
        """Go on from a file that `save` wrote."""
        self.load_state_dict(saving.read(Path(path).expanduser()))

    def _keep(self) -> None:
        if self._state_file:
            self.save(self._state_file)


def _digest(state: State) -> str:
    return digest(state[name] for name in sorted(state))
