"""The server's side of secure aggregation in groups. The cryptography is all Flower's."""

from collections.abc import Hashable, Mapping, Sequence
from copy import copy
from logging import INFO, WARNING
from typing import Any

import torch
from flwr.app import ArrayRecord, Context, Message, MessageType
from flwr.common import Code, FitIns, FitRes, log, ndarrays_to_parameters, parameters_to_ndarrays
from flwr.compat.common import recorddict_compat as compat
from flwr.server import LegacyContext
from flwr.server.workflow import SecAggPlusWorkflow
from flwr.server.workflow.constant import MAIN_CONFIGS_RECORD, MAIN_PARAMS_RECORD, Key
from flwr.serverapp import Grid
from torch import Tensor, nn

from fltom.belief.inputs import Proxy
from fltom.core import checks
from fltom.core.intention import Verdict
from fltom.filter.counts import believed, checked_max_weight
from fltom.filter.guard import FLToMFilter
from fltom.filter.uploads import described
from fltom.flower.metrics import evened
from fltom.flower.packing import CLIPPING_RANGE, Packing
from fltom.flower.replies import as_parameters
from fltom.flower.wire import CLAIM, COMMIT, MOST_WEIGHT, STEPS, Keys

MODULUS = 2**32  # Flower's. A group's sum must stay below it


class _OneGroup:
    """All that `SecAggPlusWorkflow` asks of a strategy: it names one group, and keeps that group's mean."""

    def __init__(self, proxies: Sequence[Any], most_weight: float) -> None:
        self._proxies, self._config = proxies, {MOST_WEIGHT: most_weight}
        self.summed: set[int] = set()
        self.mean = torch.empty(0)

    def configure_fit(self, *_: object) -> list[tuple[Any, FitIns]]:
        return [(proxy, FitIns(ndarrays_to_parameters([]), dict(self._config))) for proxy in self._proxies]

    def aggregate_fit(
        self, round: int, results: Sequence[tuple[Any, FitRes]], failures: object
    ) -> tuple[None, dict[str, Any]]:
        (mean,) = parameters_to_ndarrays(results[0][1].parameters)  # every result holds the same
        self.summed, self.mean = {proxy.node_id for proxy, _ in results}, torch.from_numpy(mean)
        return None, {}


class SecureGroupsWorkflow:
    """A `fit_workflow` for `DefaultWorkflow`. It screens the clients' beliefs, and runs SecAgg+ once for each group.

    The clients need `secure_mod`. The context's strategy samples them, and gets the checked mean as every result.

    Attributes:
        guard: The `FLToMFilter`.
        verdicts: The last round's, by node id.
    """

    def __init__(
        self,
        model: nn.Module,
        proxy: Proxy,
        *,
        size: int = 4,
        timeout: float | None = 600,
        names: Sequence[str] | None = None,
        max_weight: float | None = None,
        **options: Any,
    ) -> None:
        """
        Args:
            model: See `FLToMStrategy`, also for `proxy`, `names`, `max_weight` and `options`.
            size: No sum is of fewer clients. A group that drop-outs make smaller is not unmasked.
            timeout: How many seconds to wait for each step's replies, the first of which includes the training.
        """
        if options.get("repair"):
            raise ValueError(
                "the strategy would take a repair for the clients' mean: call fltom.repair on the last model"
            )
        self.guard = FLToMFilter.pretrained(model, proxy, **options)
        self.verdicts: dict[Hashable, Verdict] = {}
        self._size, self._timeout = checks.at_least("size", 2, size), timeout
        self._model, self._names, self._max_weight = model, names, checked_max_weight(max_weight)

    def __call__(self, grid: Grid, context: Context) -> None:
        if not isinstance(context, LegacyContext):
            raise TypeError(f"like SecAggPlusWorkflow, this needs a LegacyContext, not a {type(context).__name__}")
        arrays = context.state.array_records[MAIN_PARAMS_RECORD]
        keys = Keys(self._model, list(arrays), self._names)
        global_state = keys.state(arrays)
        proxies, results = self._commitments(grid, context)
        counts = believed({node: result.num_examples for node, result in results.items()}, self._max_weight)
        self.verdicts = self.guard.screen_beliefs(
            global_state,
            {node: result.metrics.pop(CLAIM, None) for node, result in results.items()},  # type: ignore[misc]
            sizes={node: result.num_examples for node, result in results.items()},
            steps={node: result.metrics.get(STEPS) for node, result in results.items()},  # type: ignore[misc]
            weights=counts,
        )
        for node, verdict in self.verdicts.items():
            if not verdict.admitted:
                log(INFO, "FLToM drops node %s: %s", node, verdict.reason)
        packing, groups = Packing(self._model, global_state), self.guard.groups(self.verdicts, self._size)
        means: dict[tuple[Any, ...], dict[str, Tensor]] = {}
        for group in groups:
            try:
                means |= self._summed(grid, context, [proxies[node] for node in group], counts, packing)
            except Exception as error:  # Flower's protocol fails in many ways on a reply that is malformed
                log(WARNING, "FLToM goes on without the group of nodes %s: %s", group, described(error))
        state = self.guard.aggregate_groups(global_state, means)
        for group, verdict in self.guard.group_verdicts.items():
            if not verdict.admitted:
                log(INFO, "FLToM leaves out the group of nodes %s: %s", group, verdict.reason)
        kept = [group for group, verdict in self.guard.group_verdicts.items() if verdict.admitted or self.guard.monitor]
        rates = {
            "fltom-rejected": sum(not verdict.admitted for verdict in self.verdicts.values()),
            "fltom-groups": len(groups),
            "fltom-groups-kept": len(kept),
        }
        heard = {proxies[node]: results[node] for group in kept for node in group}
        _finish(context, keys.record(state), heard, counts, rates)

    def _commitments(self, grid: Grid, context: LegacyContext) -> tuple[dict[Any, Any], dict[Any, FitRes]]:
        """By node: the sampled clients, and the replies of those who trained."""
        round = _round(context)
        parameters = compat.arrayrecord_to_parameters(context.state.array_records[MAIN_PARAMS_RECORD], keep_input=True)
        chosen, messages = context.strategy.configure_fit(round, parameters, context.client_manager), []
        for proxy, asked in chosen:
            instruction = FitIns(asked.parameters, {**asked.config, COMMIT: self.guard.challenge()})
            content = compat.fitins_to_recorddict(instruction, keep_input=True)
            messages.append(Message(content, proxy.node_id, MessageType.TRAIN, group_id=str(round)))
        results = {}
        for reply in grid.send_and_receive(messages, timeout=self._timeout):
            try:
                results[reply.metadata.src_node_id] = _result_of(reply)
            except Exception as error:
                log(WARNING, "Node %s failed: %s", reply.metadata.src_node_id, described(error))
        return {proxy.node_id: proxy for proxy, _ in chosen}, results

    def _summed(
        self, grid: Grid, context: LegacyContext, proxies: list[Any], counts: Mapping[Any, float], packing: Packing
    ) -> dict[tuple[Any, ...], dict[str, Tensor]]:
        """The group's mean, by the tuple of those who stayed to the end; or nothing, if too few did."""
        most_weight = max(counts[proxy.node_id] for proxy in proxies)
        group, own_context = _OneGroup(proxies, most_weight), copy(context)
        own_context.strategy = group  # type: ignore[assignment]
        SecAggPlusWorkflow(
            num_shares=1.0,
            reconstruction_threshold=self._size,
            max_weight=most_weight,
            clipping_range=CLIPPING_RANGE,
            quantization_range=MODULUS // (2 * len(proxies)),
            modulus_range=MODULUS,
            timeout=self._timeout,
        )(grid, own_context)
        members = tuple(proxy.node_id for proxy in proxies if proxy.node_id in group.summed)
        return {members: packing.unpacked(group.mean)} if members else {}


def _round(context: Context) -> int:
    return int(context.state.config_records[MAIN_CONFIGS_RECORD][Key.CURRENT_ROUND])  # type: ignore[arg-type]


def _result_of(reply: Message) -> FitRes:
    if reply.has_error():
        raise ValueError(reply.error.reason)
    result = compat.recorddict_to_fitres(reply.content, keep_input=True)
    if result.status.code != Code.OK:
        raise ValueError(result.status.message)
    if result.parameters.tensors:
        raise ValueError("it sent its weights in the clear, so it lacks secure_mod")
    checks.positive("its number of examples", result.num_examples)
    return result


def _finish(
    context: LegacyContext,
    arrays: ArrayRecord,
    results: Mapping[Any, FitRes],
    counts: Mapping[Any, float],
    rates: dict[str, int],
) -> None:
    """The strategy takes its step towards the mean, and adds up the metrics. `results` are by the clients' proxies."""
    metrics: dict[str, Any] = {}
    if results:
        mean = as_parameters(arrays, ndarrays_to_parameters([]))
        reported = evened({proxy.node_id: dict(result.metrics) for proxy, result in results.items()}, counts)
        passed = [
            (proxy, FitRes(result.status, mean, max(1, int(counts[proxy.node_id])), reported[proxy.node_id]))
            for proxy, result in results.items()
        ]
        parameters, metrics = context.strategy.aggregate_fit(_round(context), passed, [])
        if parameters:
            context.state[MAIN_PARAMS_RECORD] = compat.parameters_to_arrayrecord(parameters, keep_input=True)
    context.history.add_metrics_distributed_fit(_round(context), {**metrics, **rates})
