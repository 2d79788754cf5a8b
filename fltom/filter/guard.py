"""FLToM in front of any aggregator."""

import logging
import warnings
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from functools import cache, partial
from pathlib import Path
from typing import Any, Literal, TypeVar

from torch import Tensor, nn

from fltom.belief.definition import BELIEF_VERSION, Belief
from fltom.belief.inputs import Proxy
from fltom.core import checks
from fltom.core.intention import ADMITTED, Verdict
from fltom.core.layout import State
from fltom.core.seeds import derive, secret_seed
from fltom.core.storage import digest
from fltom.filter import saving, state_file
from fltom.filter.admitted import Admitted, is_finite
from fltom.filter.aggregation import shares
from fltom.filter.audit import Entry
from fltom.filter.bounds import Standing
from fltom.filter.controls import Controls, Override
from fltom.filter.explanation import Explanation, explain, explain_logged
from fltom.filter.features import FeatureExtractor
from fltom.filter.files import Files
from fltom.filter.group_means import Commitments, JudgedMeans
from fltom.filter.group_record import GroupRecord
from fltom.filter.intake import Received, name_of, read_sizes, receive, receive_beliefs
from fltom.filter.labels import Labels
from fltom.filter.outcomes import Outcome, outcomes_of
from fltom.filter.policy import Fallback, OnSplit, Policy, calibrated_threshold
from fltom.filter.record import RoundRecord
from fltom.filter.scoring import Scorer
from fltom.filter.uploads import Unreadable, Upload, loaded
from fltom.reasoner.network import Reasoner
from fltom.reasoner.store import fingerprint, load_reasoner

Id = TypeVar("Id", bound=Hashable)

_BARRED: Any = Unreadable("an override always rejects it", blamed=False)
_log = logging.getLogger("fltom")


def _path(given: str | Path | None) -> Path | None:
    return None if given is None else Path(given).expanduser().absolute()


class FLToMFilter:
    """Screens each client's upload, and aggregates the admitted ones. No call changes the caller's model or tensors."""

    def __init__(
        self, features: FeatureExtractor, scorer: Scorer, policy: Policy, controls: Controls, *, clip: float
    ) -> None:
        """Use `pretrained`."""
        self._features, self._scorer, self._policy, self._controls = features, scorer, policy, controls
        self._clip = clip
        self._fixed = features.description()
        self._files, self._groups = Files(), GroupRecord()
        self.reasoner, self.fingerprint = scorer.reasoner, fingerprint(scorer.reasoner)
        self.means = scorer.means

        self._seed = secret_seed()
        self._announced: dict[int, int] = {}  # by round: the challenges that were given out before the seed changed
        self._given: dict[str, Any] = {}  # the settings that the caller chose, which no loaded state replaces
        self._round = 0  # the highest so far
        self._broadcast: str | None = None  # the digest of the global state in that round
        self._warned_of_outdated = False

        # Of the round that was last screened:
        self.record: RoundRecord | None = None
        self._ids: dict[str, Hashable] = {}  # by name
        self._weights: Mapping[Any, float] | None = None
        self._overruled: dict[str, str] = {}  # by name: what admitted those whom the filter itself would not
        self._committed: Commitments | None = None
        self._logged: dict[str, Entry] = {}
        self.group_verdicts: dict[tuple[Any, ...], Verdict] = {}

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
        reasoner: str | Path | Reasoner | None = None,
        clip: float = 2.0,
        seed: int | None = None,
        threshold: float | None = None,
        triggers: bool = True,
        monitor: bool = False,
        on_all_rejected: Fallback = "keep",
        on_error: Fallback = "keep",
        on_split: OnSplit = "majority",
        class_names: Sequence[str] | None = None,
        max_dropped: float | Literal["saved"] | None = "saved",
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
            clip: An update is shortened to this many times the median length, or the length that its client has earned.
            seed: Decides each round's probes. By default it is the saved one, or else a secret one is drawn.
            threshold: A client whose score is higher is rejected. By default it is the saved one, or else 0.5.
            triggers: Let the reasoner read what a client's inputs hold that the others' lack, as a backdoor's do.
            monitor: Score and log, but admit every upload that can be averaged, and change none.
            on_all_rejected: `keep` the model and warn, `admit` the well-formed uploads and warn, or `raise`.
            on_error: The same choice, for when screening itself fails.
            on_split: Of two camps that label differently, with no anchor, side with the `majority` or `admit` both.
            class_names: What the evidence calls each class, label or token.
            max_dropped: At most this share of a round's weight is dropped. None is no limit, as by default
                if no limit was saved.
            overrides_file: A YAML file of lines `client: admit` or `client: reject`, read anew in each round.
            log: The audit log, to which a JSON line is added for each client and round. The filter goes on after
                its last round.
            state_file: The state is saved there after each round and each control. If it exists, the filter goes on
                from it.
        """
        policy = Policy(monitor=monitor, on_all_rejected=on_all_rejected, on_error=on_error, on_split=on_split)
        if isinstance(class_names, str | Mapping):
            raise ValueError("class_names must be a list, with a name for each class in the order of the outputs")
        names = [] if class_names is None else list(class_names)
        features = FeatureExtractor(model, proxy, labels, task, triggers, output=output, class_names=names)
        clip = checks.positive("clip", clip)
        network = reasoner if isinstance(reasoner, Reasoner) else load_reasoner(reasoner)[0]
        scorer = Scorer(network, clip=clip, both_camps=on_split == "admit", class_names=features.class_names)
        guard = cls(features, scorer, policy, Controls(_path(overrides_file)), clip=clip)
        guard.trusted = trusted
        if seed is not None:
            guard._seed = guard._given["seed"] = int(seed)
        if threshold is not None:
            guard.threshold = threshold
        if max_dropped != "saved":
            guard.max_dropped = max_dropped
        guard._open(Files(_path(state_file), _path(log)))
        return guard

    def _open(self, files: Files) -> None:
        """Go on from the state file and the log, where they exist."""
        self._files, self._round = files, files.last_logged_round
        if not files.state:
            return
        if files.state.exists():
            stored = saving.read(files.state)
            self._restore(stored)
            same_form = stored["format_version"] == saving.VERSION and stored["reasoner"] == self.fingerprint
            if same_form and state_file.is_database(files.state):
                self._scorer.memory.changed = set()
                return
        self._keep()  # now, since a challenge may go out before the first round

    @property
    def threshold(self) -> float:
        return self._scorer.threshold

    @threshold.setter
    def threshold(self, value: float) -> None:
        self._scorer.threshold = self._given["threshold"] = checks.fraction("threshold", float(value))
        self._keep()

    @property
    def trusted(self) -> frozenset[Hashable]:
        return self._controls.trusted

    @trusted.setter
    def trusted(self, clients: Iterable[Hashable]) -> None:
        self._controls.trusted = clients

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
        self._given["max_dropped"] = self.max_dropped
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
        if (name := self._remembered_as(client)) is None:
            raise ValueError(f"the filter has no history of client {name_of(client)}")
        self._scorer.memory.drop(name)
        self.means.forget(name)
        self._groups.forget(name)
        self._controls.forgotten[str(client)] = self._round + 1
        self._keep()

    def _remembered_as(self, client: Hashable) -> str | None:
        """The name of the history of the client with this id, or with one that reads the same, such as 7 for "7"."""
        names = (name_of(client), repr(str(client)), str(client))
        return next((name for name in names if name in self._scorer.memory), None)

    def calibrate(self, clean_rounds: Iterable[Mapping[Id, Verdict]], false_positive_rate: float = 0.05) -> float:
        """Set and return the threshold that drops this share of honest clients, from `screen`'s on clean rounds."""
        self.threshold = calibrated_threshold(clean_rounds, false_positive_rate)
        return self.threshold

    def challenge(self, round: int | None = None) -> int:
        """The probe seed of a round, by default of the next to be screened. Clients pass it to `extract_belief`."""
        round = self._round + 1 if round is None else round
        return self._announced.get(round, derive(self._seed, "challenge", round))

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
            weights: Each client's weight in the mean, for `aggregate`, `max_dropped` and the log. They are equal by
                default.
        """
        model = self._features.replica.model

        def read(sent: Mapping[Any, Any], seed: int) -> Received:
            return receive(model, global_state, sent, beliefs or {}, seed)

        return self._screen(round, global_state, uploads, read, sizes, steps, weights)

    def screen_beliefs(
        self,
        global_state: State,
        beliefs: Mapping[Id, Belief | bytes | None],
        round: int | None = None,
        sizes: Mapping[Id, float] | None = None,
        *,
        steps: Mapping[Id, float] | None = None,
        weights: Mapping[Id, float] | None = None,
    ) -> dict[Id, Verdict]:
        """A verdict on each client from its belief alone. Only the broadcast model is run, once.

        Nothing here checks that a belief is that of the client's weights.

        Args:
            global_state: As for `screen`, and likewise `round`, `sizes`, `steps` and `weights`.
            beliefs: Each client's `extract_belief`, all of the whole-step form or all of the additive one.
        """
        read = partial(receive_beliefs, self._features.replica.model, global_state)
        return self._screen(round, global_state, beliefs, read, sizes, steps, weights)

    def _screen(
        self,
        round: int | None,
        global_state: State,
        sent: Mapping[Any, Any],
        read: Callable[[Mapping[Any, Any], int], Received],
        sizes: Mapping[Any, float] | None,
        steps: Mapping[Any, float] | None,
        weights: Mapping[Any, float] | None,
    ) -> dict[Any, Verdict]:
        """The steps of a round. `read` checks what was sent against the round's challenge."""
        with self._playing(round) as round:
            share = self._weighed(list(sent), weights)
            received = read(self._without_barred(round, sent), self.challenge(round))
            self._warn_of_outdated(received.outdated)
            self._advance(round, global_state)
            own, error = self._scored(round, global_state, received, read_sizes(received.clients, sizes, steps))
            usable = self._usable(received, global_state)
            outcomes = outcomes_of(round, own, error, share, usable, self._controls, self._policy)
            self._note_admissions(round, outcomes)
            self._log_round(round, outcomes, sizes, share)
            self._keep()
        return {client: outcome.verdict for client, outcome in outcomes.items()}

    @contextmanager
    def _playing(self, round: int | None) -> Iterator[int]:
        """Gives the round's number. If the caller gets no verdicts, that round is still to be played."""
        self._files.claim()
        before, self.record = (self._round, self._broadcast), None
        self._committed, self.group_verdicts = None, {}
        try:
            yield self._round + 1 if round is None else round
        except BaseException:
            (self._round, self._broadcast), self.record = before, None
            raise

    def _weighed(self, clients: list[Any], weights: Mapping[Any, float] | None) -> dict[Any, float]:
        """Each client's share of the round's weight. The weights are kept for `aggregate`."""
        share = dict(zip(clients, shares(clients, weights).tolist(), strict=True)) if clients else {}
        self._weights = None if weights is None else dict(weights)
        return share

    def _without_barred(self, round: int, sent: Mapping[Any, Any]) -> Mapping[Any, Any]:
        """What an override bars is never read."""
        if self._files.log and len(set(map(str, sent))) < len(sent):
            raise ValueError("two clients have ids that read alike as text, and the log could not tell them apart")
        self._controls.refresh()
        self._controls.match(round, sent.keys(), lambda text: self._remembered_as(text) is not None)
        barred = self._controls.barred_among(sent)
        return {**sent, **dict.fromkeys(barred, _BARRED)} if barred else sent

    def _warn_of_outdated(self, clients: Sequence[Hashable]) -> None:
        if clients and not self._warned_of_outdated:
            self._warned_of_outdated = True
            message = (
                f"client {clients[0]!r} sends a belief of another version than {BELIEF_VERSION}, which is not read: "
                "`screen` judges such a client by its weights, and `screen_beliefs` leaves it out. Upgrade the clients"
            )
            warnings.warn(message, RuntimeWarning, stacklevel=4)

    def _advance(self, round: int, global_state: State) -> None:
        if round >= self._round:
            self._round, self._broadcast = round, _digest(global_state)

    def _usable(self, received: Received, global_state: State) -> Callable[[Any], bool]:
        """Says whether a client's upload can be averaged. One that is not in hand can, unless it is barred."""
        if (formed := received.formed) is None:
            return lambda client: not self._controls.barred_among([client])
        return cache(lambda client: client in formed and is_finite(loaded(formed[client]), global_state))

    def _scored(
        self, round: int, global_state: State, received: Received, counts: Tensor
    ) -> tuple[dict[Any, Verdict], Exception | None]:
        """The filter's own verdicts on every client; and the error, if screening failed."""
        names, error, self._scorer.split = received.names, None, False
        try:
            found = self._features.extract(global_state, received, counts, self.challenge(round))
            record = self._scorer.score(round, found, set(map(name_of, self._controls.trusted_among(names))))
            self._committed = Commitments.of(found)
        except Exception as caught:
            failed = Verdict.left_out(f"screening failed: {caught}")
            record, error = RoundRecord(round, {names[client]: failed for client in received.clients}, {}, None), caught
        record.verdicts.update({names[client]: verdict for client, verdict in received.refused.items()})
        if received.formed is None:  # a server that holds the weights can check a claim itself
            liars = self._groups.named(round, self._controls.trusted_among(names))
            record.verdicts.update({name: liars[name] for name in liars.keys() & record.verdicts.keys()})
        if self.split:
            self._policy.report_split(round, len(record.histories))
        self.record, self._ids = record, {name: client for client, name in names.items()}
        return {client: record.verdicts[name] for client, name in names.items()}, error

    def _note_admissions(self, round: int, outcomes: Mapping[Any, Outcome]) -> None:
        named = {name_of(client): outcome for client, outcome in outcomes.items()}
        self.means.admit(round, {name: outcome.verdict.admitted for name, outcome in named.items()})
        self._overruled = {
            name: outcome.override for name, outcome in named.items() if outcome.override and outcome.verdict.admitted
        }

    def _log_round(
        self,
        round: int,
        outcomes: Mapping[Any, Outcome],
        sizes: Mapping[Any, float] | None,
        share: Mapping[Any, float],
    ) -> None:
        if not self._files.log:
            return
        settings = {"threshold": self.threshold, "monitor": self.monitor, "split": self.split}
        versions = {"reasoner": self.fingerprint, "belief_version": BELIEF_VERSION}
        claimed = read_sizes(list(outcomes), sizes)[:, 0].nan_to_num(0).tolist()
        self._logged = {}
        for (client, outcome), size in zip(outcomes.items(), claimed, strict=True):
            since = self._controls.forgotten.get(str(client))
            own = {"history_from": since, "size": size or None, "weight": share[client]}
            self._logged[str(client)] = outcome.plain() | own | settings | versions
        self._files.log.add(round, self._logged)

    def explain(self, client: Hashable, round: int | None = None) -> Explanation:
        """Why a client got its verdict: in the round that was last screened, or in any that the audit log holds."""
        record, name, log = self.record, name_of(client), self._files.log
        if record and round in (None, record.round) and (name in record.verdicts or not log):
            found = explain(self.reasoner, record, name, override=self._overruled.get(name))
            return replace(
                found, neighbors={self._ids[str(neighbor)]: score for neighbor, score in found.neighbors.items()}
            )
        if log:
            return explain_logged(log.path, str(client), round)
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
        """The next global state: the weighted mean of the admitted uploads, each held to its bound.

        If nobody is admitted, it is a copy of `global_state`. By default the `weights` are those that `screen` got.
        """
        admitted = Admitted(self._features.replica.model, global_state, uploads, verdicts)
        weights = self._weights if weights is None else weights
        return admitted.next_state(weights, None if self.monitor else self.standings(admitted.uploads), self._clip)

    def groups(self, verdicts: Mapping[Id, Verdict], size: int = 4) -> list[tuple[Id, ...]]:
        """The admitted clients in secret random groups of at least `size`, each of which is to be summed once.

        A round is dealt once, also across a restart: another call gives the same groups, but for any with a member who
        is no longer admitted. With fewer than `size` admitted clients there are none.

        Args:
            verdicts: Those of `screen_beliefs`, on additive beliefs.
        """
        checks.at_least("size", 2, size)
        ids = {name_of(client): client for client, verdict in verdicts.items() if verdict.admitted}
        round = self._round_of_beliefs(any_admitted=bool(ids))
        if strangers := ids.keys() - self._ids.keys():
            raise ValueError(f"client {min(strangers)} was not screened in round {round}")
        trusted = self._controls.trusted_among(verdicts)
        dealt = self._groups.deal(round, ids, size, derive(self._seed, "deal", round), trusted)
        self._keep()
        if ids and not dealt:
            warnings.warn(f"the {len(ids)} admitted clients make no group of {size}", RuntimeWarning, stacklevel=2)
        return [tuple(ids[name] for name in group) for group in dealt]

    def _round_of_beliefs(self, *, any_admitted: bool) -> int:
        if not self.record or (any_admitted and not self._committed):
            raise ValueError("groups follow `screen_beliefs`, on the beliefs of `extract_belief(..., additive=True)`")
        return self.record.round

    def aggregate_groups(
        self,
        global_state: State,
        means: Mapping[tuple[Id, ...], Upload],
        weights: Mapping[Id, float] | None = None,
    ) -> dict[str, Tensor]:
        """The next global state, from those groups whose means fit their members' beliefs. See `group_verdicts`.

        Args:
            means: Each group's mean state dict, by its tuple. Leave out a group that was not summed. One that was
                summed without a member who dropped out goes by the tuple of the others.
            weights: Each client's weight in its group's mean. By default they are those that `screen_beliefs` got.
        """
        model, round = self._features.replica.model, self._round_of_beliefs(any_admitted=bool(means))
        self._groups.check_dealt(round, means)
        if not (means and self._committed):
            return Admitted(model, global_state, {}, {}).next_state(None, None, self._clip)
        if round == self._round and _digest(global_state) != self._broadcast:
            raise ValueError("the global state is not the one that `screen_beliefs` got")
        weights = self._weights if weights is None else weights
        judged = JudgedMeans(model, global_state, means, weights, self._committed)
        self._note_groups(round, judged)
        kept = {
            group: state for group, state in judged.states.items() if self.monitor or judged.verdicts[group].admitted
        }
        totals = {group: sum(weights[client] for client in group) if weights else len(group) for group in kept}
        admitted = Admitted(model, global_state, kept, dict.fromkeys(kept, ADMITTED))
        standings = [Standing(max(own.earned for own in self.standings(group))) for group in admitted.uploads]
        return admitted.next_state(totals, None if self.monitor else standings, self._clip)

    def _note_groups(self, round: int, judged: JudgedMeans) -> None:
        self.group_verdicts = judged.verdicts
        self._groups.note(round, judged.failed)
        if not any(verdict.admitted for verdict in judged.verdicts.values()):
            _log.warning(f"round {round}: every group fails. If that goes on, check that `weights` are the sums' own")
        if self._files.log and (changes := judged.log_changes(monitor=self.monitor)):
            self._files.log.add(round, {client: self._logged[client] | own for client, own in changes.items()})
        self._keep()

    def sanitize(
        self,
        global_state: State,
        uploads: Mapping[Id, Upload],
        verdicts: Mapping[Id, Verdict],
        *,
        weights: Mapping[Id, float] | None = None,
    ) -> dict[Id, dict[str, Tensor]]:
        """The admitted uploads for another aggregator: each held to its bound, and with the round's mean buffers.

        `weights` are those that it will give them, and by default those that `screen` got.
        """
        admitted = Admitted(self._features.replica.model, global_state, uploads, verdicts)
        if self.monitor or not admitted.uploads:
            return admitted.copies()
        weights = self._weights if weights is None else weights
        return admitted.cleaned(weights, admitted.terms(weights, self.standings(admitted.uploads), self._clip))

    def standings(self, clients: Iterable[Hashable]) -> list[Standing]:
        """What these clients' records allow them in the round that was last screened."""
        standings = self._scorer.standings | dict.fromkeys(self._overruled, Standing(overruled=True))
        return [standings.get(name_of(client), Standing()) for client in clients]

    def _options(self) -> dict[str, Any]:
        given = {"clip": float(self._clip), "triggers": self._features.triggers}
        return asdict(self._policy) | given | {"trusted": sorted(map(str, self.trusted))} | self._fixed

    def state_dict(self) -> dict[str, Any]:
        """The round counter, seed, threshold, options, controls and clients' histories: tensors and plain values."""
        return self._state(None)

    def _state(self, clients: Iterable[str] | None) -> dict[str, Any]:
        """With the histories of these clients, or with None of all."""
        own = {
            "format_version": saving.VERSION,
            "reasoner": self.fingerprint,
            "round": self._round,
            "broadcast": self._broadcast,
            "seed": self._seed,
            "announced": list(map(list, self._announced.items())),
            "threshold": self.threshold,
            "options": self._options(),
        }
        return own | self._controls.state_dict() | self._groups.state_dict() | self._scorer.state_dict(clients)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from a state. What this filter was given stands, and it warns of the options that were others then."""
        self._restore(state)
        self._keep()

    def _restore(self, stored: Mapping[str, Any]) -> None:
        state = saving.checked(stored, self.reasoner, self.fingerprint, self._options()) | self._given
        self._scorer.load_state_dict(state)
        self._controls.load_state_dict(state)
        self._groups.load_state_dict(state)
        self._seed, self._scorer.threshold = state["seed"], state["threshold"]
        self._announced = {} if "seed" in self._given else dict(state["announced"])
        self._round, self._broadcast, self.record = state["round"], state["broadcast"], None
        if self._files.last_logged_round > self._round:
            self._round, self._broadcast = self._files.last_logged_round, None

    def save(self, path: str | Path) -> None:
        """Write `state_dict()` as a safetensors file."""
        saving.write(Path(path).expanduser(), self.state_dict())

    def load(self, path: str | Path) -> None:
        """Go on from a file that `save` wrote, or from a state file."""
        self.load_state_dict(saving.read(Path(path).expanduser()))

    def _keep(self) -> None:
        try:
            self._files.write(self._scorer.memory, self._state)
        except OSError as error:
            if not self.monitor:
                raise
            _log.warning(f"monitoring goes on, and what could not be written waits for the next round: {error}")


def _digest(state: State) -> str:
    return digest(state[name] for name in sorted(state))
