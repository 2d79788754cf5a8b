"""The client's side."""

from collections.abc import Callable, Sequence

from flwr.app import ConfigRecord, Context, Message
from flwr.clientapp.typing import ClientAppCallable, Mod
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
) -> Mod:
    """A mod that attaches the 4 KB claim to each training reply, of a `ClientApp` in either API.

    List it before any mod that changes the arrays, so that it sees what is really sent.

    Args:
        model: A model of the federation's architecture, with any weights that are not federated. It is not changed.
        proxy: The server's proxy, or a function that loads it for a node.
        names: See `FLToMStrategy`.
        task: The one that the strategy was given, if any.
    """

    def attach(message: Message, context: Context, call_next: ClientAppCallable) -> Message:
        seeds = [config.pop(CHALLENGE) for config in message.content.config_records.values() if CHALLENGE in config]
        if not seeds:
            return call_next(message, context)
        sent = next(iter(message.content.array_records.values()))
        keys = Keys(model, list(sent), names)
        global_state = keys.state(sent)  # now, since the app may empty the record
        reply = call_next(message, context)
        if reply.has_error() or len(reply.content.array_records) != 1:
            return reply
        (arrays,) = reply.content.array_records.values()
        trained = Replica(model, frugal=True).take(global_state | keys.of_reply(list(arrays)).state(arrays))
        inputs = proxy(context) if callable(proxy) else proxy
        claim = extract_belief(trained, global_state, inputs, seeds[0], task=task)  # type: ignore[arg-type]
        configs = reply.content.config_records
        home = "fitres.metrics" if "fitres.metrics" in configs else "fltom"  # the older API carries no other record
        configs[home] = ConfigRecord({**configs.get(home, {}), CLAIM: claim.to_bytes()})
        return reply

    return attach
