"""One round of Flower's Message API, in this process."""

import copy
from types import SimpleNamespace

from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp

from fltom.flower import claims_mod

NODES = range(10)


def context(node):
    return Context(run_id=1, node_id=node, node_config={}, state=RecordDict(), run_config={})


def trained(world, node):
    """Node 0 sends its update times -10."""
    state = world.models[f"site-{node}"].state_dict()
    reversed_ = {name: parameter - 10 * (state[name] - parameter) for name, parameter in world.model.named_parameters()}
    return state if node else state | {name: tensor.detach() for name, tensor in reversed_.items()}


def flower_round(world, strategy, spoil=lambda node, reply: reply, by_position=False, app=None):
    def record(state):
        return ArrayRecord([tensor.numpy() for tensor in state.values()] if by_position else state)

    app = app or ClientApp(mods=[claims_mod(world.model, lambda _: world.proxy)])

    @app.train()
    def fit(message, context):
        metrics = MetricRecord({"num-examples": 100, "train_loss": 1.0})
        return Message(
            RecordDict({"arrays": record(trained(world, context.node_id)), "metrics": metrics}), reply_to=message
        )

    @app.evaluate()
    def evaluate(message, context):
        odd = {0: {"num-examples": 100, "score": -1e9}, 1: {"num-examples": 10**9, "score": 0.0}, 9: {}}
        metrics = odd.get(context.node_id, {"num-examples": 100, "score": 1.0})
        return Message(RecordDict({"metrics": MetricRecord(metrics)}), reply_to=message)

    def send_and_receive(messages, timeout):
        replies = {
            message.metadata.dst_node_id: app(copy.deepcopy(message), context(message.metadata.dst_node_id))
            for message in messages
        }
        return [
            spoil(node, reply) if reply.metadata.message_type == "train" else reply for node, reply in replies.items()
        ]

    grid = SimpleNamespace(get_node_ids=lambda: list(NODES), send_and_receive=send_and_receive)
    return strategy.start(grid, record(world.state), num_rounds=1)
