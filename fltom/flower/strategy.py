"""The server's side."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from logging import ERROR, INFO, WARNING
from statistics import fmean
from typing import Any

from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.common import FitIns, Parameters, log, ndarrays_to_parameters
from flwr.server.strategy import Strategy as OlderStrategy
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Strategy
from torch import nn

from fltom.belief.inputs import Proxy
from fltom.core.intention import Verdict
from fltom.core.layout import State, frozen_parameters
from fltom.filter.counts import believed, checked_max_weight
from fltom.filter.guard import FLToMFilter
from fltom.filter.uploads import Unreadable, described
from fltom.flower.metrics import evened
from fltom.flower.replies import MessageReply, Reply, ResultReply, are_one_sum, as_parameters, as_record
from fltom.flower.wire import CHALLENGE, STEPS, Keys
from fltom.flower.wrapped import Wrapped, checked_result

_SECURE_AGGREGATION = (
    "FLToMStrategy must see each client's update, and secure aggregation shows it only their mean. To keep the updates "
    "secret, use the strategy without it, fltom.flower.SecureGroupsWorkflow as the fit_workflow, and "
    "fltom.flower.secure_mod on the clients. Or run DefaultWorkflow() with no fit_workflow, and take secaggplus_mod "
    "or secagg_mod off the clients"
)


class FLToMStrategy(Strategy, OlderStrategy):
    """Wraps a strategy of either API, and passes on only the admitted replies: clipped, and with cleaned buffers.

    Attributes:
        guard: The `FLToMFilter`, to calibrate, save or load.
        verdicts: The last round's, by node id.
    """

    def __init__(
        self,
        strategy: Strategy | OlderStrategy,
        model: nn.Module,
        proxy: Proxy,
        *,
        names: Sequence[str] | None = None,
        max_weight: float | None = None,
        **options: Any,
    ) -> None:
        """
        Args:
            strategy: The one that samples the clients and aggregates.
            model: See `FLToMFilter.pretrained`, also for `proxy` and `options`.
            names: What arrays that come by position are called in the model's state dict. By default they are that
                whole dict, the parameters, or the trainable ones: whichever has as many. So are a reply's.
            max_weight: No client counts for more examples than this many times the median. By default that is
                ten times, and no more than all the others together.
        """
        self.strategy: Any = strategy
        if not options.get("monitor"):
            Wrapped(strategy).refuse_accountant()
        self.guard = FLToMFilter.pretrained(model, proxy, **options)
        self.verdicts: dict[Hashable, Verdict] = {}
        self._model, self._names = model, names
        self._announced = False  # the round's global state could be read
        self._form: Hashable = None  # of the last round's replies
        self._offset: int | None = None  # from Flower's rounds, which begin at 1 after a restart, to the filter's
        self._max_weight = checked_max_weight(max_weight)

    @contextmanager
    def _harmless_in_monitor_mode(self) -> Iterator[None]:
        """Monitoring never stops training, even when an attacker has wrecked the model."""
        try:
            yield
        except Exception as error:
            if not self.guard.monitor:
                raise
            log(ERROR, "FLToM cannot screen this round: %s", described(error))

    def _announce(self, round: int, arrays: ArrayRecord) -> dict[str, int]:
        """Begin a round, and return what is added to each client's config."""
        self._wrapped = Wrapped(self.strategy)
        if not self.guard.monitor:
            self._wrapped.refuse_accountant()
        self.verdicts, self._announced = {}, False
        with self._harmless_in_monitor_mode():
            self._keys = self._reply_keys = Keys(self._model, list(arrays), self._names)
            self._global = self._keys.state(arrays)
            if self._offset is None:
                self._offset = max(0, self.guard.next_round(self._global) - round)
            self._round, self._announced = round + self._offset, True
        return {CHALLENGE: self.guard.challenge(self._round)} if self._announced else {}

    def _decoded(self, reply: Reply) -> Any:
        if len(reply.arrays) != 1:
            return Unreadable(f"its reply holds {len(reply.arrays)} ArrayRecords, not one")
        if fault := reply.fault():
            return fault
        if reason := self._wrapped.fault(reply):
            return Unreadable(reason, blamed=False)
        try:
            return self._reply_keys.state(reply.arrays[0])
        except Exception as error:  # NumPy's reader fails in many ways on bytes that are no array
            return Unreadable(f"its arrays cannot be read: {error}")

    def _uploads(self, replies: Sequence[Reply]) -> tuple[dict[Hashable, Any], list[Reply]]:
        """What each reply holds; and the replies that the wrapped strategy could take together."""
        if are_one_sum(replies):
            raise ValueError(_SECURE_AGGREGATION)
        keys = Counter(tuple(sorted(reply.arrays[0])) for reply in replies if len(reply.arrays) == 1)
        if commonest := max(keys, key=lambda own: (keys[own], len(own)), default=None):
            self._reply_keys = self._keys.of_reply(commonest)
        uploads = {reply.client: self._decoded(reply) for reply in replies}
        readable = [reply for reply in replies if not isinstance(uploads[reply.client], Unreadable)]
        usual = _usual(readable, self._form)
        self._form, outvoted = usual[0].form if usual else self._form, 2 * len(usual) > len(readable)
        for reply in set(readable) - set(usual):
            uploads[reply.client] = Unreadable("its records are unlike the rest", blamed=outvoted)
        return uploads, usual

    def _screen(self, replies: Sequence[Reply]) -> dict[Hashable, Any]:
        """Find the verdicts, and return the uploads."""
        uploads, usual = self._uploads(replies)
        whole = {
            client: upload if isinstance(upload, Unreadable) else self._global | upload
            for client, upload in uploads.items()
        }
        self.verdicts = self.guard.screen(
            self._global,
            whole,  # type: ignore[arg-type]
            beliefs={reply.client: reply.claim for reply in usual},
            round=self._round,
            sizes={reply.client: reply.examples for reply in usual},
            steps={reply.client: reply.metrics[STEPS] for reply in usual if STEPS in reply.metrics},
            weights=dict.fromkeys(uploads, 0.0) | self._counts(usual) if usual else None,
        )
        for client, verdict in self.verdicts.items():
            if verdict.reason and (verdict.flagged or str(client) not in self.guard.second_camp):
                outcome = "drops" if not verdict.admitted else "would drop" if self.guard.monitor else "admits"
                log(INFO, "FLToM %s node %s: %s", outcome, client, verdict.reason)
        return uploads

    def _screened(self, replies: Sequence[Reply]) -> tuple[list[Any], dict[str, Any]]:
        """What the wrapped strategy gets, and the round's rates."""
        if self.guard.monitor:
            if self._announced:
                with self._harmless_in_monitor_mode():
                    self._screen(replies)
            passed = [reply.unclaimed() for reply in replies if not self._is_barred(reply)]
        else:
            uploads = self._screen(replies)
            passed = self._cleaned(uploads, [reply for reply in replies if self.verdicts[reply.client].admitted])
        rates = {
            "fltom-admitted": len(passed),
            "fltom-rejected": len(replies) - len(passed),
            "fltom-rejected-share": (len(replies) - len(passed)) / max(1, len(replies)),
        }
        if self.verdicts:  # or a round that could not be screened would look clean
            rates["fltom-flagged-share"] = fmean(bool(verdict.reason) for verdict in self.verdicts.values())
            rates["fltom-mean-score"] = fmean(verdict.score for verdict in self.verdicts.values())
        return passed, rates

    def _is_barred(self, reply: Reply) -> bool:
        return self.guard.overrides.get(str(reply.client)) == "reject"

    def _cleaned(self, uploads: dict[Hashable, Any], admitted: list[Reply]) -> list[Any]:
        returned = {name: self._global[name] for name in self._reply_keys.names.values()}
        states = self.guard.sanitize(returned, uploads, self.verdicts, weights=self._counts(admitted))
        kept = [reply for reply in admitted if reply.client in states]
        counts = self._counts(kept)
        metrics = self._wrapped.held(evened({reply.client: reply.metrics for reply in kept}, counts))
        cleaned = []
        for reply in kept:
            arrays = self._reply_keys.record(states.pop(reply.client))
            cleaned.append(reply.changed(counts[reply.client], metrics[reply.client], arrays))
        return cleaned

    def _counts(self, replies: Sequence[Reply]) -> dict[Hashable, float]:
        return believed({reply.client: reply.examples or 1 for reply in replies}, self._max_weight)

    def _finished(self, arrays: ArrayRecord) -> ArrayRecord | None:
        """The wrapped strategy's result, if it is finite, after `FLToMFilter.finish`."""
        keys = self._reply_keys
        if (found := checked_result(arrays, keys, self._global)) is None:
            log(WARNING, "FLToM keeps the model as it is: the strategy's result is not finite")
        if found is None or set(found) != keys.names.keys():  # the strategy may have a layout of its own
            return found
        return self._changed_by_finish(keys.state(found)) or found

    def _changed_by_finish(self, state: State) -> ArrayRecord | None:
        """None if there is neither a repair nor an end of the camps."""
        whole = {name: self._global[name] for name in frozen_parameters(self._model) if name in self._global}
        whole.update(state)
        finished = self.guard.finish(whole)
        if all(finished[name] is whole[name] for name in whole):
            return None
        self._wrapped.adopt(changed := self._reply_keys.record(finished))
        return changed

    def _with_nobody_admitted(self) -> ArrayRecord | None:
        return self._changed_by_finish({name: self._global[name] for name in self._reply_keys.names.values()})

    def _second_model(self, client: Hashable) -> ArrayRecord | None:
        """The model of the second camp, if the client is in one."""
        if not self._announced or (state := self.guard.state_for(client, self._global)) is self._global:
            return None
        return self._keys.record(state)

    def _split(self, replies: Iterable[Message]) -> tuple[list[Reply], list[Message]]:
        """The answers, and the errors, which are the wrapped strategy's business."""
        messages, key = list(replies), Wrapped(self.strategy).weight_key
        errors = [message for message in messages if message.has_error()]
        return [MessageReply(message, key) for message in messages if not message.has_error()], errors

    # The Message API

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> list[Message]:
        challenge = self._announce(server_round, arrays)
        messages = list(self.strategy.configure_train(server_round, arrays, config, grid))
        for message in messages:
            configs = message.content.config_records
            name = next(iter(configs), "config")
            configs[name] = ConfigRecord({**configs.get(name, {}), **challenge})
        return list(map(self._for_its_camp, messages))

    def _for_its_camp(self, message: Message) -> Message:
        if arrays := self._second_model(message.metadata.dst_node_id):
            # Flower's strategies put one RecordDict into all their messages.
            message.content = RecordDict(dict(message.content) | dict.fromkeys(message.content.array_records, arrays))
        return message

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        answers, errors = self._split(replies)
        (passed, rates), arrays, metrics = self._screened(answers), None, None
        if self.guard.monitor:
            arrays, metrics = self.strategy.aggregate_train(server_round, passed + errors)
        elif passed:
            with self._wrapped.sized_for(len(passed)):
                arrays, metrics = self.strategy.aggregate_train(server_round, passed + errors)
            arrays = arrays and self._finished(arrays)
        else:
            arrays = self._with_nobody_admitted()
            for message in errors:
                log(WARNING, "Node %s failed: %s", message.metadata.src_node_id, message.error.reason)
        return arrays, MetricRecord({**(metrics or {}), **rates})

    def summary(self) -> None:
        log(INFO, "\t├──> FLToM: threshold %.3g%s", self.guard.threshold, ", monitor only" * self.guard.monitor)
        self.strategy.summary()

    # The older API

    def initialize_parameters(self, client_manager: Any) -> Parameters | None:
        return self.strategy.initialize_parameters(client_manager)

    def configure_fit(self, server_round: int, parameters: Parameters, client_manager: Any) -> list[tuple[Any, FitIns]]:
        challenge = self._announce(server_round, as_record(parameters))
        chosen = self.strategy.configure_fit(server_round, parameters, client_manager)
        instructions = [(client, FitIns(ins.parameters, {**ins.config, **challenge})) for client, ins in chosen]
        return list(map(self._for_its_camp_in_older_api, instructions))

    def _for_its_camp_in_older_api(self, instruction: tuple[Any, Any]) -> tuple[Any, Any]:
        client, ins = instruction
        arrays = self._second_model(client.cid)
        return (client, replace(ins, parameters=as_parameters(arrays, ins.parameters))) if arrays else instruction

    def aggregate_fit(self, server_round: int, results: Any, failures: Any) -> tuple[Parameters | None, dict[str, Any]]:
        (passed, rates), parameters, metrics = self._screened(list(map(ResultReply, results))), None, {}
        if self.guard.monitor:
            parameters, metrics = self.strategy.aggregate_fit(server_round, passed, failures)
        elif passed:
            with self._wrapped.sized_for(len(passed)):
                parameters, metrics = self.strategy.aggregate_fit(server_round, passed, failures)
            arrays = parameters and self._finished(as_record(parameters))
            parameters = as_parameters(arrays, parameters) if arrays else None
        else:
            arrays = self._with_nobody_admitted()
            parameters = ndarrays_to_parameters(arrays.to_numpy_ndarrays()) if arrays else None
            for failure in failures:
                log(WARNING, "A client failed: %r", failure[1].status if isinstance(failure, tuple) else failure)
        return parameters, {**metrics, **rates}

    def evaluate(self, server_round: int, parameters: Parameters) -> Any:
        return self.strategy.evaluate(server_round, parameters)

    # Both

    def configure_evaluate(self, server_round: int, *args: Any, **options: Any) -> Any:
        chosen = self.strategy.configure_evaluate(server_round, *args, **options)
        if not self.guard.second_camp:
            return chosen
        older = not isinstance(self.strategy, Strategy)
        return list(map(self._for_its_camp_in_older_api if older else self._for_its_camp, chosen))

    def aggregate_evaluate(self, server_round: int, replies: Any = (), failures: Any = (), results: Any = ()) -> Any:  # type: ignore[override]
        """Scores cannot be screened. Those of dropped nodes and malformed ones are left out, and counts are capped."""
        older, given = not isinstance(self.strategy, Strategy), [*replies, *results]
        if not self.guard.monitor:
            answers, errors = (list(map(ResultReply, given)), []) if older else self._split(given)
            given = self._believed_scores(answers) + errors
        return self.strategy.aggregate_evaluate(server_round, given, *([failures] if older else []))

    def _believed_scores(self, replies: Sequence[Reply]) -> list[Any]:
        dropped = {client for client, verdict in self.verdicts.items() if verdict.flagged and not verdict.admitted}
        heard = [reply for reply in replies if reply.client not in dropped and not self._is_barred(reply)]
        usual = _usual([reply for reply in heard if not reply.fault()])
        counts = self._counts(usual)
        metrics = evened({reply.client: reply.metrics for reply in usual}, counts)
        return [reply.changed(counts[reply.client], metrics[reply.client]) for reply in usual]


def _usual(replies: Sequence[Reply], before: Hashable = None) -> list[Reply]:
    """The replies that have the commonest form; of two as common, the form that they had before."""
    counts = Counter(reply.form for reply in replies)
    form = max(counts, key=lambda own: (counts[own], own == before), default=None)
    return [reply for reply in replies if reply.form == form]
