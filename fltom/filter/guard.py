"""FLToM in front of any aggregator."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, TypeVar

from torch import Tensor, nn

from fltom.belief.definition import Belief
from fltom.belief.inputs import Proxy
from fltom.core import checks
from fltom.core.intention import ADMITTED, Verdict
from fltom.core.layout import State
from fltom.filter import saving
from fltom.filter.admitted import Admitted
from fltom.filter.bounds import Standing, Terms
from fltom.filter.clock import Clock
from fltom.filter.controls import Controls, Override
from fltom.filter.explanation import Explanation, explain, explain_logged
from fltom.filter.extras import Part, mean_extras, parts_of
from fltom.filter.features import FeatureExtractor
from fltom.filter.files import Files
from fltom.filter.intake import name_of
from fltom.filter.labels import Labels
from fltom.filter.policy import Fallback, OnSplit, Policy, calibrated_threshold
from fltom.filter.record import RoundRecord
from fltom.filter.remedies import Remedies
from fltom.filter.rounds import Rounds, Sent
from fltom.filter.starts import rebased
from fltom.filter.uploads import Upload
from fltom.reasoner.network import Reasoner
from fltom.reasoner.store import load_reasoner

Id = TypeVar("Id", bound=Hashable)


def _path(given: str | Path | None) -> Path | None:
    return None if given is None else Path(given).expanduser().absolute()


class FLToMFilter:
    """Screens each client's upload, and aggregates the admitted ones. No call changes the caller's model or tensors."""

    def __init__(self, rounds: Rounds) -> None:
        """Use `pretrained`."""
        self._rounds, self._features, self._controls = rounds, rounds.features, rounds.controls
        self.reasoner, self.fingerprint, self.means = rounds.scorer.reasoner, rounds.fingerprint, rounds.scorer.means
        self._parts: dict[Any, Part] | None = None  # of the uploads in the last round's mean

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
        on_split: OnSplit = "camps",
        class_names: Sequence[str] | None = None,
        max_dropped: float | Literal["saved"] | None = "saved",
        overrides_file: str | Path | None = None,
        log: str | Path | None = None,
        state_file: str | Path | None = None,
        repair: int | None = None,
        pretrained: bool | None = None,
        trace: bool = False,
    ) -> "FLToMFilter":
        """A filter with a frozen, pre-trained reasoner.

        Args:
            model: Any module that returns logits or quantities. The filter keeps its own copy, on the same device,
                of all but its frozen parameters.
            proxy: Unlabelled inputs, ready for the model: a tensor, a dict of tensors or a DataLoader.
            task: `multi-label` or `regression`, which no output's shape can tell from `classification`. The others are
                `tokens`, `segmentation` and `detection`, and need not be named.
            output: The position or key of the logits, if the model returns several things.
            labels: The classes of the proxy's first inputs, or of all, in case label attackers are the majority.
            trusted: The ids of clients who are known to be honest, for the same case. They are not scored.
            reasoner: `zero-shot` (five intentions, the default), `zero-shot-binary`, or a file from `fltom fit`.
            clip: An update is shortened to this many times the median length, or the length that its client has earned.
            seed: Decides each round's probes. By default it is the saved one, or else a secret one is drawn.
            threshold: A client whose score is higher is rejected. By default it is the saved one, or else 0.5.
            triggers: Let the reasoner read what a client's inputs hold that the others' lack, as a backdoor's do.
            monitor: Score and log, but admit every upload that can be averaged, and change none.
            on_all_rejected: `keep` the model and warn, `admit` the well-formed uploads and warn, or `raise`.
            on_error: The same choice, for when screening itself fails.
            on_split: Of two camps that label differently, with no anchor: give both `camps` a model, which needs
                `state_for`; side with the `majority`; or `admit` both.
            class_names: What the evidence calls each class, label or token.
            max_dropped: At most this share of a round's weight is dropped. None is no limit, as by default
                if no limit was saved.
            overrides_file: A YAML file of lines `client: admit` or `client: reject`, read anew in each round.
            log: The audit log, to which a JSON line is added for each client and round. The filter goes on after
                its last round.
            state_file: The state is saved there after each round and each control. If it exists, the filter goes on
                from it.
            repair: The number of the federation's last round. The model is then repaired after 70% of the
                rounds, and lightly after the last.
            pretrained: `model` holds pre-trained weights, from which a repair starts again. By default it does if
                some are frozen.
            trace: Keep what `trace` needs: up to 256 KB for each client.
        """
        policy = Policy(monitor=monitor, on_all_rejected=on_all_rejected, on_error=on_error, on_split=on_split)
        if isinstance(class_names, str | Mapping):
            raise ValueError("class_names must be a list, with a name for each class in the order of the outputs")
        names = [] if class_names is None else list(class_names)
        features = FeatureExtractor(model, proxy, labels, task, triggers, output=output, class_names=names)
        network = reasoner if isinstance(reasoner, Reasoner) else load_reasoner(reasoner)[0]
        remedies = Remedies(model, features, last_round=repair, pretrained=pretrained, traces=trace)
        controls, clip = Controls(_path(overrides_file)), checks.positive("clip", clip)
        guard = cls(Rounds(features, network, policy, controls, Clock(seed), remedies, clip=clip))
        guard.trusted = trusted
        if threshold is not None:
            guard.threshold = threshold
        if max_dropped != "saved":
            guard.max_dropped = max_dropped
        guard._rounds.open(Files(_path(state_file), _path(log)))
        return guard

    # Settings and controls

    @property
    def threshold(self) -> float:
        return self._rounds.scorer.threshold

    @threshold.setter
    def threshold(self, value: float) -> None:
        self._rounds.scorer.threshold = self._rounds.given["threshold"] = checks.fraction("threshold", float(value))
        self._rounds.keep()

    @property
    def trusted(self) -> frozenset[Hashable]:
        return self._controls.trusted

    @trusted.setter
    def trusted(self, clients: Iterable[Hashable]) -> None:
        self._controls.trusted = clients

    @property
    def monitor(self) -> bool:
        return self._rounds.policy.monitor

    @monitor.setter
    def monitor(self, value: bool) -> None:
        self._rounds.policy = replace(self._rounds.policy, monitor=value)

    @property
    def max_dropped(self) -> float | None:
        return self._controls.max_dropped

    @max_dropped.setter
    def max_dropped(self, share: float | None) -> None:
        self._controls.max_dropped = share
        self._rounds.given["max_dropped"] = self.max_dropped
        self._rounds.keep()

    @property
    def overrides(self) -> dict[str, Override]:
        """Those in force, by `str` of the client's id."""
        return self._controls.overrides

    def override(self, client: Hashable, choice: Override | None) -> None:
        """Always `admit` this client's upload, if it can be averaged; always `reject` it; or, with None, judge it."""
        self._controls.override(client, choice)
        self._rounds.keep()

    def forget(self, client: Hashable) -> None:
        """Drop a client's history, so that it is judged as a newcomer. The audit log keeps its lines."""
        self._rounds.forget(client)

    def calibrate(self, clean_rounds: Iterable[Mapping[Id, Verdict]], false_positive_rate: float = 0.05) -> float:
        """Set and return the threshold that drops this share of honest clients, from `screen`'s on clean rounds."""
        self.threshold = calibrated_threshold(clean_rounds, false_positive_rate)
        return self.threshold

    # A round

    def challenge(self, round: int | None = None) -> int:
        """The probe seed of a round, by default of the next to be screened. Clients pass it to `extract_belief`."""
        clock = self._rounds.clock
        return clock.challenge(clock.round + 1 if round is None else round)

    def next_round(self, global_state: State) -> int:
        """The number to go on with after a restart: that of the last round again, if its result never got out."""
        return self._rounds.next_round(global_state)

    def state_for(self, client: Hashable, global_state: State) -> State:
        """The state dict to send this client: `global_state` itself, unless it is in a second camp."""
        camps = self._rounds.camps
        camps.served = True
        if not (camps.exist and self._rounds.has_camps):
            return global_state
        division = camps.at(self.next_round(global_state))
        if str(client) not in division.second:
            return global_state
        return {name: tensor.clone() for name, tensor in division.second_state(global_state).items()}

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
        starts: Mapping[Id, State] | None = None,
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
            starts: The state dict that a client trained from, if that is not the one that it would be sent now. Its
                step is judged and averaged as if taken from there, and its claim is not read.
        """
        self._parts = None
        return self._rounds.screen(
            round, global_state, Sent(uploads, beliefs or {}, sizes, steps, weights, starts or {})
        )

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
        self._parts = None
        return self._rounds.screen(round, global_state, Sent(None, beliefs, sizes, steps, weights, {}))

    def aggregate(
        self,
        global_state: State,
        uploads: Mapping[Id, Upload],
        verdicts: Mapping[Id, Verdict],
        *,
        weights: Mapping[Id, float] | None = None,
        starts: Mapping[Id, State] | None = None,
    ) -> dict[str, Tensor]:
        """The next global state: the weighted mean of the admitted uploads, each held to its bound, after `finish`.

        If nobody is admitted, that mean is `global_state`. By default `weights` and `starts` are those of `screen`.
        """
        admitted, found = self._admitted(global_state, uploads, verdicts, weights, starts)
        return self.finish(admitted.next_state(self._weights(weights), found))

    def sanitize(
        self,
        global_state: State,
        uploads: Mapping[Id, Upload],
        verdicts: Mapping[Id, Verdict],
        *,
        weights: Mapping[Id, float] | None = None,
        starts: Mapping[Id, State] | None = None,
    ) -> dict[Id, dict[str, Tensor]]:
        """The admitted uploads for another aggregator: each held to its bound, and with the round's mean buffers.

        `weights` are those that it will give them. They and `starts` are by default those of `screen`.
        """
        admitted, found = self._admitted(global_state, uploads, verdicts, weights, starts)
        return admitted.cleaned(self._weights(weights), found) if found else admitted.copies()

    def _weights(self, given: Mapping[Any, float] | None) -> Mapping[Any, float] | None:
        return self._rounds.weights if given is None else given

    def _admitted(
        self,
        global_state: State,
        uploads: Mapping[Any, Upload],
        verdicts: Mapping[Any, Verdict],
        weights: Mapping[Any, float] | None,
        starts: Mapping[Any, State] | None,
    ) -> tuple[Admitted, Terms | None]:
        """The admitted uploads, and the terms on which they are averaged. In monitor mode there are none."""
        model, weights = self._features.replica.model, self._weights(weights)
        starts = self._rounds.starts if starts is None else starts
        late = {client: starts[client] for client in starts if client in verdicts and verdicts[client].admitted}
        admitted = Admitted(model, global_state, rebased(model, global_state, uploads, late), verdicts)
        clients, standings = list(admitted.uploads), self.standings(admitted.uploads)
        found = admitted.terms(weights, standings, self._rounds.clip) if clients and not self.monitor else None
        self._parts = parts_of(clients, weights, standings, found)
        return admitted, found

    def aggregate_extras(self, extras: Mapping[Id, Mapping[str, Tensor]]) -> dict[str, Tensor]:
        """The mean of further tensors that came with the uploads, such as control variates; empty if there are none.

        Call it after `aggregate` or `sanitize`. Each client's count as its update did, and are shortened as that was.
        Those that are unusually long themselves are shortened too, and malformed ones are left out.
        """
        if self._parts is None:
            raise ValueError("extras follow their updates: call `aggregate` or `sanitize` first")
        return mean_extras(extras, self._parts, None if self.monitor else self._rounds.clip)

    def finish(self, state: State) -> dict[str, Tensor]:
        """The round's aggregate, after any repair that is due, and as the one model that goes on if two camps end.

        `aggregate` and `aggregate_groups` call it. With an aggregator of your own, call it on that one's result.
        """
        return dict(self._rounds.finish(state))

    def standings(self, clients: Iterable[Hashable]) -> list[Standing]:
        """What these clients' records allow them in the round that was last screened."""
        return self._rounds.standings(clients)

    # Behind secure aggregation

    @property
    def group_verdicts(self) -> dict[tuple[Any, ...], Verdict]:
        return self._rounds.secure.verdicts

    def groups(self, verdicts: Mapping[Id, Verdict], size: int = 4) -> list[tuple[Id, ...]]:
        """The admitted clients in secret random groups of at least `size`, each of which is to be summed once.

        A round is dealt once, also across a restart: another call gives the same groups, but for any with a member who
        is no longer admitted. With fewer than `size` admitted clients there are none.

        Args:
            verdicts: Those of `screen_beliefs`, on additive beliefs.
        """
        seed = self._rounds.clock.seed_for("deal", self.record.round if self.record else 0)
        trusted = self._controls.trusted_among(verdicts)
        dealt = self._rounds.secure.deal(verdicts, checks.at_least("size", 2, size), seed, trusted)
        self._rounds.keep()
        return dealt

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
        weights = self._weights(weights)
        kept = self._rounds.kept_means(global_state, means, weights)
        totals = {group: sum(weights[client] for client in group) if weights else len(group) for group in kept}
        admitted = Admitted(self._features.replica.model, global_state, kept, dict.fromkeys(kept, ADMITTED))
        standings = [Standing(max(own.earned for own in self.standings(group))) for group in admitted.uploads]
        found = admitted.terms(totals, standings, self._rounds.clip) if kept and not self.monitor else None
        return self.finish(admitted.next_state(totals, found))

    # Camps

    @property
    def split(self) -> bool:
        """Whether the last round had two camps that label differently, and no anchor."""
        return self._rounds.split

    @property
    def second_camp(self) -> frozenset[str]:
        """`str` of the ids of the clients who get a model of their own in the next round."""
        rounds = self._rounds
        return rounds.camps.at(rounds.clock.round + 1).second if rounds.has_camps else frozenset()

    def choose_camp(self, client: Hashable) -> None:
        """After the next round, this client's camp has the only model, and overrides reject the other's clients."""
        self._rounds.camps.choose(self._rounds.clock.round + 1, str(client))
        self._rounds.keep()

    # Why, and by whom

    @property
    def record(self) -> RoundRecord | None:
        """That of the round that was last screened; of two camps, the first's."""
        return next(iter(self._rounds.records), None)

    def explain(self, client: Hashable, round: int | None = None) -> Explanation:
        """Why a client got its verdict: in the round that was last screened, or in any that the audit log holds."""
        rounds, name, log = self._rounds, name_of(client), self._rounds.files.log
        record = next((own for own in rounds.records if name in own.verdicts), self.record)
        if record and round in (None, record.round) and (name in record.verdicts or not log):
            found = explain(self.reasoner, record, name, override=rounds.overruled.get(name))
            return replace(found, neighbors={rounds.ids[str(other)]: score for other, score in found.neighbors.items()})
        if log:
            return explain_logged(log.path, str(client), round)
        if round is None:
            raise ValueError("there is no verdict to explain: screen a round first")
        raise ValueError(f"round {round} can be explained only from an audit log: give the filter a `log`")

    def trace(self, inputs: Proxy, global_state: State | None = None) -> dict[Hashable, float]:
        """The clients, highest first, by how far their updates taught the model its answers to these inputs.

        Somebody comes first even if nobody attacked, and low scores do not show that a model is clean.

        Args:
            inputs: A few that the model gets wrong, in a form that a proxy may have.
            global_state: The model that does. By default it is the one that was last screened against.
        """
        return self._rounds.remedies.trace(inputs, global_state)

    def note_repair(self) -> None:
        """Tell the filter that you have repaired the model yourself, after the round that it last screened."""
        self._rounds.note_repair()

    # Its state

    def state_dict(self) -> dict[str, Any]:
        """The round counter, seed, threshold, options, controls and clients' histories: tensors and plain values."""
        return self._rounds.state(None)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from a state. What this filter was given stands, and it warns of the options that were others then."""
        self._rounds.restore(state)
        self._rounds.keep()

    def save(self, path: str | Path) -> None:
        """Write `state_dict()` as a safetensors file."""
        saving.write(Path(path).expanduser(), self.state_dict())

    def load(self, path: str | Path) -> None:
        """Go on from a file that `save` wrote, or from a state file."""
        self.load_state_dict(saving.read(Path(path).expanduser()))
