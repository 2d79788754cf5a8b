"""Flower's real SecAgg+, with the messages passed in this process."""

import copy
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from flower_helpers import context
from flwr.app import Error, Message
from flwr.client import NumPyClient
from flwr.clientapp import ClientApp
from flwr.common import bytes_to_ndarray, ndarrays_to_parameters
from flwr.server import LegacyContext, ServerConfig
from flwr.server.strategy import FedAvg
from flwr.server.workflow import DefaultWorkflow
from helpers import same_state

from fltom.flower import SecureGroupsWorkflow, secure_mod
from fltom.flower.packing import Packing

pytestmark = pytest.mark.usefixtures("flower_identity")

NODES, LIAR, KILLED = range(100, 110), 100, 109


def lying_mod(message, context, call_next):
    """After it has committed, the liar reverses the update that it kept."""
    reply = call_next(message, context)
    if context.node_id == LIAR and "fitres.metrics" in reply.content and "fltom-update" in context.state:
        (update,) = context.state["fltom-update"].to_numpy_ndarrays()
        context.state["fltom-update"] = type(context.state["fltom-update"])([-update])
    return reply


def play(world, workflow, mods=(), dies_in=None):
    """One round. Returns the next state, the history, and every message beside its reply."""

    class Site(NumPyClient):
        def __init__(self, node):
            self.node = node

        def fit(self, parameters, config):
            state = world.models[f"site-{self.node - 100}"].state_dict()
            return [tensor.numpy() for tensor in state.values()], self.node - 90, {"auc": 0.75}

    app = ClientApp(lambda context: Site(context.node_id).to_client(), [*mods, secure_mod(world.model, world.proxy)])
    contexts, traffic = {node: context(node) for node in NODES}, []

    def answer(message):
        node = message.metadata.dst_node_id
        if node == KILLED and dies_in and message.content.get("secaggplus_configs", {}).get("stage") == dies_in:
            return None
        try:
            reply = app(copy.deepcopy(message), contexts[node])
        except ValueError as error:
            reply = Message(Error(1, str(error)), reply_to=message)
        traffic.append((copy.deepcopy(message), copy.deepcopy(reply)))
        return reply

    strategy = FedAvg(
        initial_parameters=ndarrays_to_parameters([tensor.numpy() for tensor in world.state.values()]),
        fraction_evaluate=0,
        fit_metrics_aggregation_fn=lambda pairs: {"auc": np.mean([metrics["auc"] for _, metrics in pairs])},
    )
    server = LegacyContext(context(1), ServerConfig(num_rounds=1), strategy)
    grid = SimpleNamespace(get_node_ids=lambda: list(NODES), run=server)
    grid.send_and_receive = lambda messages, timeout=None: [reply for reply in map(answer, messages) if reply]
    DefaultWorkflow(workflow)(grid, server)
    arrays = server.state.array_records["parameters"].to_numpy_ndarrays()
    state = {
        name: torch.tensor(array).to(like) for (name, like), array in zip(world.state.items(), arrays, strict=True)
    }
    return SimpleNamespace(state=state, metrics=server.history.metrics_distributed_fit, traffic=traffic, answer=answer)


def workflow_of(world):
    return SecureGroupsWorkflow(world.model, world.proxy, size=3, threshold=1)


def same_parameters(world, state, nodes):
    shares = torch.tensor([node - 90.0 for node in nodes]) / sum(node - 90 for node in nodes)
    for name, tensor in state.items():
        if tensor.is_floating_point():
            tolerance = 0.05 if "running" in name else 1e-5  # an odd group's buffers are moved towards the others'
            sent = torch.stack([world.models[f"site-{node - 100}"].state_dict()[name] for node in nodes])
            torch.testing.assert_close(tensor, torch.tensordot(shares, sent, 1), atol=tolerance, rtol=0)


def test_the_server_gets_fedavgs_mean_and_no_update_in_the_clear(world):
    run = play(world, workflow_of(world))
    same_parameters(world, run.state, NODES)
    assert run.metrics["auc"] == [(1, 0.75)] and run.metrics["fltom-groups-kept"] == [(1, 3)]
    masked = 0
    for message, reply in run.traffic:
        assert not any(array.data for record in reply.content.array_records.values() for array in record.values())
        for content in reply.content.get("secaggplus_configs", {}).get("masked_params", [])[1:]:
            model = world.models[f"site-{message.metadata.dst_node_id - 100}"]
            update = Packing(world.model, world.state).packed(model.state_dict())
            assert abs(np.corrcoef(bytes_to_ndarray(content), update)[0, 1]) < 0.1
            masked += 1
    assert masked == len(NODES)
    # The protocol again, for a second sum of the same update
    again = [
        run.answer(message) for message, _ in list(run.traffic)[len(NODES) :] if message.metadata.dst_node_id == LIAR
    ]
    assert again[2].has_error()


@pytest.mark.parametrize("dies_in", ["setup", "collect_masked_vectors"])
def test_a_liar_and_a_node_that_dies_cost_at_most_their_groups(world, dies_in):
    workflow = workflow_of(world)
    run = play(world, workflow, [lying_mod], dies_in)
    judged = workflow.guard.group_verdicts
    assert all(verdict.admitted == (LIAR not in group) for group, verdict in judged.items())
    assert len(judged) >= 2 and all(len(group) >= 3 and KILLED not in group for group in judged)
    same_parameters(world, run.state, [node for group in judged if LIAR not in group for node in group])


def test_a_client_refuses_a_server_that_asks_for_its_weights(world):
    run = play(world, None)
    same_state(run.state, world.state)
    assert all("only to a secret sum" in reply.error.reason for _, reply in run.traffic) and run.traffic


def test_packing_keeps_a_large_variance_and_a_tiny_step(world):
    broadcast = world.state | {"1.running_var": world.state["1.running_var"] + 1e4}
    sent = broadcast | {"1.running_var": 3 * broadcast["1.running_var"], "0.bias": broadcast["0.bias"] + 1e-6}
    packing = Packing(world.model, broadcast)
    same_state(packing.unpacked(packing.packed(sent)), sent)
