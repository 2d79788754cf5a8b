"""The client's side: the belief that it claims."""

import torch
from torch import nn

from fltom.belief.definition import Belief
from fltom.belief.inputs import Proxy, read_proxy
from fltom.belief.inspection import inspected
from fltom.belief.responses import RoundProbes
from fltom.core.layout import Layout, State, frozen_parameters
from fltom.core.replica import Replica


def extract_belief(
    model: nn.Module,
    global_state: State,
    proxy: Proxy,
    seed: int,
    *,
    task: str | None = None,
    output: int | str | None = None,
    additive: bool = False,
) -> Belief:
    """The claim of a client, to be sent with its weights or in their place.

    Args:
        model: The client's model after local training. It is not changed.
        global_state: The state dict that the server broadcast this round, or the part of it that is federated.
        proxy: The same unlabelled inputs, in the same order, as the server's filter holds.
        seed: The round's `FLToMFilter.challenge()`.
        task: The one that the server's filter was given, if any.
        output: Likewise.
        additive: Give the form that is linear in the update: the belief of a mean is then the mean of the beliefs.
    """
    replica = Replica(model, frugal=True)
    federated = Layout.of_part(replica.model, global_state)
    frozen = frozen_parameters(model).items()
    same = {
        name
        for name, tensor in frozen
        if name in global_state and torch.equal(tensor, global_state[name].to(tensor.device))
    }
    replica.layout = layout = federated.without(replica.model, same)
    own = replica.read()
    broadcast = layout.flatten(global_state, replica.device)
    found = inspected(replica.model, read_proxy(proxy), task, output)
    probes = RoundProbes(found.kind, replica, found.proxy, broadcast, seed, found.reader, additive=additive)
    return probes.claim(probes.beliefs([0], lambda _: own)[0])
