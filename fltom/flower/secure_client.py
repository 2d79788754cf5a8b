"""The client's side of secure aggregation in groups."""

from collections.abc import Callable, Sequence

from flwr.app import Array, ArrayRecord, Context, Message, MessageType, MetricRecord
from flwr.client.mod import secaggplus_mod
from flwr.clientapp.typing import ClientAppCallable, Mod
from flwr.common import Code, FitRes, Status, ndarrays_to_parameters
from flwr.common.secure_aggregation.secaggplus_constants import RECORD_KEY_CONFIGS as SECURE_AGGREGATION
from flwr.compat.common import recorddict_compat as compat
from torch import nn

from fltom.belief.claims import extract_belief
from fltom.belief.inputs import Proxy
from fltom.core.replica import Replica
from fltom.flower.packing import Packing
from fltom.flower.wire import CLAIM, COMMIT, KEPT_UPDATE, MOST_WEIGHT, Keys

_KEPT_COUNT = "fltom-examples"  # in the node's own state


def secure_mod(
    model: nn.Module,
    proxy: Proxy | Callable[[Context], Proxy],
    names: Sequence[str] | None = None,
    *,
    task: str | None = None,
    output: int | str | None = None,
) -> Mod:
    """A mod for `SecureGroupsWorkflow`, in the place of `secaggplus_mod`. The arguments are those of `claims_mod`.

    The client trains, replies with its belief, and keeps its update. It hands that to one SecAgg+ sum, and refuses
    any other request to train. List it before any mod that changes the arrays.
    """

    def commit(message: Message, context: Context, call_next: ClientAppCallable) -> Message:
        context.state.pop(KEPT_UPDATE, None)
        seed = message.content.config_records["fitins.config"].pop(COMMIT)
        sent = message.content.array_records["fitins.parameters"]
        keys = Keys(model, list(sent), names)
        global_state = keys.state(sent)
        reply = call_next(message, context)
        if reply.has_error():
            return reply
        result = compat.recorddict_to_fitres(reply.content, keep_input=True)
        arrays = reply.content.array_records["fitres.parameters"]
        packing = Packing(model, global_state)
        update = packing.packed(global_state | keys.of_reply(list(arrays)).state(arrays))
        trained = Replica(model, frugal=True).take(packing.unpacked(update))  # as it will be summed, after clipping
        inputs = proxy(context) if callable(proxy) else proxy
        belief = extract_belief(trained, global_state, inputs, seed, task=task, output=output, additive=True)  # type: ignore[arg-type]
        context.state[KEPT_UPDATE] = ArrayRecord({"update": Array(update.numpy())})
        context.state[_KEPT_COUNT] = MetricRecord({"count": result.num_examples})
        metrics = {**result.metrics, CLAIM: belief.to_bytes()}
        return _reply(message, FitRes(result.status, ndarrays_to_parameters([]), result.num_examples, metrics))

    def mod(message: Message, context: Context, call_next: ClientAppCallable) -> Message:
        if message.metadata.message_type.partition(".")[0] != MessageType.TRAIN:
            return call_next(message, context)
        configs = message.content.config_records
        if SECURE_AGGREGATION in configs:
            return secaggplus_mod(message, context, _hand_over)
        if COMMIT not in configs.get("fitins.config", {}):
            raise ValueError("this client sends its update only to a secret sum: the server needs SecureGroupsWorkflow")
        return commit(message, context, call_next)

    return mod


def _hand_over(message: Message, context: Context) -> Message:
    """To `secaggplus_mod`, and only once: two sums with one update could be subtracted from each other."""
    if KEPT_UPDATE not in context.state:
        raise ValueError("this client has no update that it committed to and that is not yet summed")
    update = context.state.array_records.pop(KEPT_UPDATE).to_numpy_ndarrays()
    most = message.content.config_records["fitins.config"][MOST_WEIGHT]
    weight = min(context.state.metric_records[_KEPT_COUNT]["count"], most)
    return _reply(message, FitRes(Status(Code.OK, ""), ndarrays_to_parameters(update), weight, {}))  # type: ignore[arg-type]


def _reply(message: Message, result: FitRes) -> Message:
    return Message(compat.fitres_to_recorddict(result, keep_input=True), reply_to=message)
