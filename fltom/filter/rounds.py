"""The steps of the filter's round, and all that it keeps from one round to the next."""

import logging
import warnings
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import asdict
from functools import cache, partial
from typing import Any, NamedTuple

from torch import Tensor

from fltom.belief.definition import BELIEF_VERSION
from fltom.core.intention import ADMITTED, Intention, Verdict
from fltom.core.layout import State, frozen_parameters
from fltom.filter import saving, state_file
from fltom.filter.admitted import Admitted
from fltom.filter.aggregation import shares
from fltom.filter.bounds import Standing
from fltom.filter.camps import Camps, in_second_camp
from fltom.filter.clock import Clock
from fltom.filter.controls import Controls
from fltom.filter.features import FeatureExtractor
from fltom.filter.files import Files
from fltom.filter.group_means import Group
from fltom.filter.intake import name_of, read_sizes, receive, receive_beliefs
from fltom.filter.journal import Journal
from fltom.filter.judging import Judged, judge
from fltom.filter.outcomes import Outcome, outcomes_of
from fltom.filter.policy import Policy
from fltom.filter.record import RoundRecord
from fltom.filter.remedies import Remedies
from fltom.filter.scoring import Scorer
from fltom.filter.secure_rounds import SecureRounds
from fltom.filter.starts import rebased
from fltom.filter.uploads import Unreadable
from fltom.reasoner.network import Reasoner
from fltom.reasoner.store import fingerprint

_BARRED: Any = Unreadable("an override always rejects it", blamed=False)
_log = logging.getLogger("fltom")


class Sent(NamedTuple):
    """The arguments of `FLToMFilter.screen`. From beliefs alone there are no `uploads`."""

    uploads: Mapping[Any, Any] | None
    beliefs: Mapping[Any, Any]
    sizes: Mapping[Any, float] | None
    steps: Mapping[Any, float] | None
    weights: Mapping[Any, float] | None
    starts: Mapping[Any, State]

    @property
    def judged(self) -> Mapping[Any, Any]:
        """What each client is judged by."""
        return self.beliefs if self.uploads is None else self.uploads


class Rounds:
    """All that lies behind `FLToMFilter`.

    Attributes:
        given: The settings that the caller chose, which no loaded state replaces.
        records: Of the round that was last screened, one for each camp. The attributes below are of that round too.
        ids: The clients', by name.
        overruled: By name, what admitted those whom the filter itself would not.
    """

    def __init__(
        self,
        features: FeatureExtractor,
        reasoner: Reasoner,
        policy: Policy,
        controls: Controls,
        clock: Clock,
        remedies: Remedies,
        *,
        clip: float,
    ) -> None:
        self.features, self.policy, self.controls, self.clock = features, policy, controls, clock
        self.remedies, self.clip = remedies, clip
        self._reasoner, self.fingerprint, self._fixed = reasoner, fingerprint(reasoner), features.description()
        both_camps = policy.on_split == "admit"
        new_scorer = partial(Scorer, reasoner, clip=clip, both_camps=both_camps, class_names=features.class_names)
        self.scorer, self.secure, self.camps = new_scorer(), SecureRounds(), Camps(new_scorer)
        self.files, self._journal = Files(), Journal(None, ())
        self.given: dict[str, Any] = {}
        self._warned_of_outdated = False

        self.records: list[RoundRecord] = []
        self.ids: dict[str, Hashable] = {}
        self.overruled: dict[str, str] = {}
        self.weights: Mapping[Any, float] | None = None
        self.starts: Mapping[Any, State] = {}
        self.split = False

    @property
    def has_camps(self) -> bool:
        """Whether a split gives two models. A reasoner with two intentions cannot tell one from any other attack."""
        return self.policy.on_split == "camps" and not self.policy.monitor and self.scorer.poisoner == Intention.DATA

    def next_round(self, global_state: State) -> int:
        return self.clock.round + (bool(self.records) or not self.clock.was_broadcast(global_state))

    def screen(self, round: int | None, global_state: State, sent: Sent) -> dict[Any, Verdict]:
        """If the caller gets no verdicts, the round is still to be played."""
        self.files.claim()
        if round is None and self.camps.exist:  # after a crash, the round whose models `state_for` has sent again
            round = self.next_round(global_state)
        self.records = []
        self.secure.clear()
        with self.clock.playing(round) as round:
            clients = list(sent.judged)
            share = dict(zip(clients, shares(clients, sent.weights).tolist(), strict=True)) if clients else {}
            self.weights, self.starts = None if sent.weights is None else dict(sent.weights), dict(sent.starts)
            self._check_controls(round, sent.judged)
            camps = self._judge_camps(round, global_state, sent)
            outcomes = self._outcomes(camps, share)
            self._note_admissions(camps[0], outcomes)
            self._log_round(camps[0].record, outcomes, sent.sizes, share)
            self.keep()
        self.records = [judged.record for judged in camps]
        self.ids = {name_of(client): client for client in clients}
        return {client: outcomes[client].verdict for client in clients}

    def _check_controls(self, round: int, sent: Mapping[Any, Any]) -> None:
        self._journal.check_ids(sent)
        self.controls.refresh()
        self.controls.match(round, sent.keys(), lambda text: self._remembered_as(text) is not None)

    def _judge_camps(self, round: int, global_state: State, sent: Sent) -> list[Judged]:
        """The whole cohort; or the first camp, and then the second."""
        members = self.camps.at(round).second if self.has_camps and sent.uploads is not None else frozenset()
        second = [client for client in sent.judged if str(client) in members]
        first = [client for client in sent.judged if str(client) not in members]
        judged = self._judge(self.scorer, round, global_state, sent, first)
        self.clock.advance(round, global_state)
        self.secure.begin(judged, self.controls.trusted_among(first))
        self.split = judged.split or bool(members)
        if members:

            def judge_second(scorer: Scorer, state: State) -> Judged:
                scorer.threshold = self.scorer.threshold
                return self._judge(scorer, round, state, sent, second)

            return [judged, self.camps.play(judged, judge_second, self._mean_of, self.controls)]
        if judged.split:
            self.policy.report_split(round, len(judged.record.histories))
        if self.has_camps:
            self.camps.watch(judged, None if sent.uploads is None else self._mean_of)
        return [judged]

    def _judge(self, scorer: Scorer, round: int, state: State, sent: Sent, clients: Sequence[Any]) -> Judged:
        """What an override bars is never read."""
        model, seed, own = self.features.replica.model, self.clock.challenge(round), sent.judged
        barred = self.controls.barred_among(clients)
        if barred or len(clients) < len(own):
            own = {client: own[client] for client in clients} | dict.fromkeys(barred, _BARRED)
        if sent.uploads is None:
            received = receive_beliefs(model, state, own, seed)
        else:
            claims = {
                client: claim for client, claim in sent.beliefs.items() if sent.starts.get(client, state) is state
            }
            received = receive(model, state, rebased(model, state, own, sent.starts), claims, seed)
        self._warn_of_outdated(received.outdated)
        counts, trusted = read_sizes(received.clients, sent.sizes, sent.steps), self.controls.trusted_among(clients)
        return judge(self.features, scorer, round, seed, state, received, counts, trusted)

    def _warn_of_outdated(self, clients: Sequence[Hashable]) -> None:
        if clients and not self._warned_of_outdated:
            self._warned_of_outdated = True
            message = (
                f"client {clients[0]!r} sends a belief of another version than {BELIEF_VERSION}, which is not read: "
                "`screen` judges such a client by its weights, and `screen_beliefs` leaves it out. Upgrade the clients"
            )
            warnings.warn(message, RuntimeWarning, stacklevel=6)

    def _mean_of(self, judged: Judged, standings: Mapping[Any, Standing]) -> dict[str, Tensor]:
        """A camp's next model from these clients' uploads, without the frozen parameters."""
        model, formed = self.features.replica.model, judged.received.formed or {}
        uploads = {client: formed[client] for client in standings if judged.can_be_averaged(client)}
        if self.weights:
            uploads = {client: upload for client, upload in uploads.items() if self.weights[client] > 0}
        admitted = Admitted(model, judged.state, uploads, dict.fromkeys(uploads, ADMITTED))
        own = [standings[client] for client in admitted.uploads]
        state = admitted.next_state(self.weights, admitted.terms(self.weights, own, self.clip) if own else None)
        frozen = frozen_parameters(model)
        return {name: tensor for name, tensor in state.items() if name not in frozen}

    def _outcomes(self, camps: Sequence[Judged], share: Mapping[Any, float]) -> dict[Any, Outcome]:
        first, *others = camps

        @cache
        def usable(client: Hashable) -> bool:
            in_hand = first.received.formed is not None
            return first.can_be_averaged(client) if in_hand else not self.controls.barred_among([client])

        round, controls = first.record.round, self.controls
        outcomes = outcomes_of(round, first.verdicts, first.error, share, usable, controls, self.policy)
        for second in others:
            if second.error:
                self.policy.lenient(round, False, second.error)
            outcomes = {client: outcome._replace(camp=1) for client, outcome in outcomes.items()}
            for client, verdict in second.verdicts.items():
                override = "reject" if controls.barred_among([client]) else None
                outcomes[client] = Outcome(in_second_camp(verdict), not verdict.admitted, override, camp=2)
        return outcomes

    def _note_admissions(self, judged: Judged, outcomes: Mapping[Any, Outcome]) -> None:
        named = {name_of(client): outcome for client, outcome in outcomes.items()}
        admitted = {name: outcome.verdict.admitted for name, outcome in named.items()}
        self.scorer.means.admit(judged.record.round, admitted)
        self.overruled = {
            name: outcome.override for name, outcome in named.items() if outcome.override and admitted[name]
        }
        self.remedies.note_round(judged, {client for client, outcome in outcomes.items() if outcome.verdict.admitted})

    def _log_round(
        self,
        record: RoundRecord,
        outcomes: Mapping[Any, Outcome],
        sizes: Mapping[Any, float] | None,
        share: Mapping[Any, float],
    ) -> None:
        settings: dict[str, Any] = {"threshold": self.scorer.threshold}
        settings |= {"monitor": self.policy.monitor, "split": self.split}
        settings |= {"reasoner": self.fingerprint, "belief_version": BELIEF_VERSION}
        if 0 < self.remedies.repaired < record.round:
            settings["repaired"] = self.remedies.repaired
        forgotten = self.controls.forgotten
        self._journal.add_round(record, outcomes, sizes=sizes, shares=share, forgotten=forgotten, settings=settings)

    def standings(self, clients: Iterable[Hashable]) -> list[Standing]:
        standings = self.scorer.standings | dict.fromkeys(self.overruled, Standing(overruled=True))
        return [standings.get(name_of(client), Standing()) for client in clients]

    def kept_means(
        self, global_state: State, means: Mapping[Group, Any], weights: Mapping[Any, float] | None
    ) -> dict[Group, State]:
        """Those of the groups' means that go into the model."""
        self.secure.check_dealt(means)
        if not means:
            return {}
        round, monitor = self.records[0].round, self.policy.monitor
        if round == self.clock.round and not self.clock.was_broadcast(global_state):
            raise ValueError("the global state is not the one that `screen_beliefs` got")
        judged = self.secure.judge(self.features.replica.model, global_state, means, weights)
        self._journal.amend(round, judged.log_changes(monitor=monitor))
        self.keep()
        return {group: state for group, state in judged.states.items() if monitor or judged.verdicts[group].admitted}

    def finish(self, state: State) -> State:
        if self.policy.monitor or not self.records:
            return state
        round = self.records[0].round
        if (handover := self.camps.handover_after(round)) is not None:
            state, losers = self.camps.finish(state, self.scorer)
            self.controls.reject(losers)
            if handover == 1:
                self.remedies.forget_updates()
            self.keep()
        if (repaired := self.remedies.repair_if_due(round, state)) is None:
            return state
        self.camps.repair(round, state, partial(self.remedies.repair_if_due, round))
        if round != self.remedies.last_round:  # the last repair keeps the weights, and no round follows it
            self.note_repair()
        return repaired

    def note_repair(self) -> None:
        self.remedies.note_repair(self.clock.round)
        self.scorer.restart()
        self.keep()

    def forget(self, client: Hashable) -> None:
        if (name := self._remembered_as(client)) is None:
            raise ValueError(f"the filter has no history of client {name_of(client)}")
        for scorer in (self.scorer, self.camps.scorer):
            scorer.forget(name)
        self.secure.record.forget(name)
        self.controls.forgotten[str(client)] = self.clock.round + 1
        self.keep()

    def _remembered_as(self, client: Hashable) -> str | None:
        """The name of the history of the client with this id, or with one that reads the same, such as 7 for "7"."""
        names = (name_of(client), repr(str(client)), str(client))
        return next((name for name in names if name in self.scorer.memory), None)

    def open(self, files: Files) -> None:
        """Go on from the state file and the log, where they exist."""
        self.files, self._journal = files, Journal(files.log, self.features.class_names)
        self.clock.skip_to(files.last_logged_round)
        if not files.state:
            return
        if files.state.exists():
            stored = saving.read(files.state)
            self.restore(stored)
            same_form = stored["format_version"] == saving.VERSION and stored["reasoner"] == self.fingerprint
            if same_form and state_file.is_database(files.state):
                self.scorer.memory.changed = set()
                return
        self.keep()  # now, since a challenge may go out before the first round

    def keep(self) -> None:
        try:
            self.files.write(self.scorer.memory, self.state)
        except OSError as error:
            if not self.policy.monitor:
                raise
            _log.warning(f"monitoring goes on, and what could not be written waits for the next round: {error}")

    def _options(self) -> dict[str, Any]:
        given = {"clip": float(self.clip), "triggers": self.features.triggers}
        return asdict(self.policy) | given | {"trusted": sorted(map(str, self.controls.trusted))} | self._fixed

    def _parts(self) -> Collection[Any]:
        return self.clock, self.controls, self.secure.record, self.camps, self.remedies

    def state(self, clients: Iterable[str] | None) -> dict[str, Any]:
        """With the histories of these clients, or with None of all."""
        state = {"format_version": saving.VERSION, "reasoner": self.fingerprint, "options": self._options()}
        for part in self._parts():
            state |= part.state_dict()
        return state | {"threshold": self.scorer.threshold} | self.scorer.state_dict(clients)

    def restore(self, stored: Mapping[str, Any]) -> None:
        state = saving.checked(stored, self._reasoner, self.fingerprint, self._options()) | self.given
        for part in (self.scorer, *self._parts()):
            part.load_state_dict(state)
        self.scorer.threshold, self.records = state["threshold"], []
        self.secure.clear()
        if self.policy.on_split != "camps":
            self.camps.clear()
        self.clock.skip_to(self.files.last_logged_round)
