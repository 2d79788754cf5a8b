"""The client's side."""

from collections.abc import Callable, Sequence
from logging import WARNING

from flwr.app import ArrayRecord, ConfigRecord, Context, Message
from flwr.clientapp.typing import ClientAppCallable, Mod
from flwr.common import log
from flwr.common.secure_aggregation.secaggplus_constants import RECORD_KEY_CONFIGS as SECURE_AGGREGATION
from torch import nn

from fltom.belief.claims import extract_belief
from fltom.belief.inputs import Proxy
from fltom.core.replica import Replica
from fltom.flower.wire import CHALLENGE, CLAIM, Keys


def claims_mod(
    model: nn.Module,
    proxy: Proxy | Callable[[Context], Proxy],
    names: Sequence[str] | None = None,
    *,
    task: str | None = None,
    output: int | str | None = None,
) -> Mod:
    """A mod that attaches the 4 KB claim to each training reply, of a `ClientApp` in either API.

    List it before any mod that changes the arrays, so that it sees what is really sent. A claim is optional, so
    where none can be made, the mod logs why and sends the reply without one.

    Args:
        model: A model of the federation's architecture, with any weights that are not federated. It is not changed.
        proxy: The server's proxy, or a function that loads it for a node.
        names: See `FLToMStrategy`.
        task: The one that the strategy was given, if any.
        output: Likewise.
    """

    def claim_of(sent: ArrayRecord, reply: Message, context: Context, seed: int) -> bytes:
        keys = Keys(model, list(sent), names)
        global_state = keys.state(sent)
        (arrays,) = reply.content.array_records.values()
        trained = Replica(model, frugal=True).take(global_state | keys.of_reply(list(arrays)).state(arrays))
        inputs = proxy(context) if callable(proxy) else proxy
        return extract_belief(trained, global_state, inputs, seed, task=task, output=output).to_bytes()

    def attach(message: Message, context: Context, call_next: ClientAppCallable) -> Message:
        asked = message.content.config_records
        seeds = [config.pop(CHALLENGE) for config in asked.values() if CHALLENGE in config]
        if not seeds or SECURE_AGGREGATION in asked:  # there, a claim would tell of the update that is to be secret
            return call_next(message, context)
        sent = ArrayRecord(dict(next(iter(message.content.array_records.values()))))  # the app may empty its record
        reply = call_next(message, context)
        if reply.has_error() or len(reply.content.array_records) != 1:
            return reply
        try:
            claim = claim_of(sent, reply, context, seeds[0])  # type: ignore[arg-type]
        except Exception as error:
            log(WARNING, "FLToM sends this reply without a claim: %r", error)
            return reply
        configs = reply.content.config_records
        home = "fitres.metrics" if "fitres.metrics" in configs else "fltom"  # the older API carries no other record
        configs[home] = ConfigRecord({**configs.get(home, {}), CLAIM: claim})
        return reply

    return attach
