"""The older API under Flower's own workflows, with a grid that calls each node in this process."""

import copy
import logging
import math
from types import SimpleNamespace

import pytest
from flower_helpers import context, trained
from flwr.client import NumPyClient
from flwr.client.mod import secaggplus_mod
from flwr.clientapp import ClientApp
from flwr.common import ndarrays_to_parameters
from flwr.server import LegacyContext, ServerConfig
from flwr.server.strategy import FedAvg
from flwr.server.workflow import DefaultWorkflow, SecAggPlusWorkflow
from helpers import rejected

from fltom.flower import FLToMStrategy, claims_mod

pytestmark = pytest.mark.usefixtures("flower_identity")

NODES = range(100, 106)  # the first sends its update times -10


def weighted_means(pairs):
    """As users write it: it fails if a site lacks a metric that another has."""
    total, names = sum(count for count, _ in pairs), {name for _, metrics in pairs for name in metrics}
    return {name: sum(count * metrics[name] for count, metrics in pairs) / total for name in names}


def play(world, metrics=None, losses=None, secure=False, **options):
    """One round. Returns the strategy, the history and every reply."""

    class Site(NumPyClient):
        def __init__(self, node):
            self.node, self.metrics = node, (metrics or {}).get(node, {"auc": 0.75})

        def fit(self, parameters, config):
            state = trained(world, self.node - 100)
            return [state[name].numpy() for name, _ in world.model.named_parameters()], 100, self.metrics

        def evaluate(self, parameters, config):
            return (losses or {}).get(self.node, 0.5), 100, self.metrics

    mods = [*[secaggplus_mod] * secure, claims_mod(world.model, world.proxy)]
    app = ClientApp(lambda context: Site(context.node_id).to_client(), mods=mods)
    contexts, replies = {node: context(node) for node in NODES}, []

    def send_and_receive(messages, timeout=None):
        answers = [app(copy.deepcopy(message), contexts[message.metadata.dst_node_id]) for message in messages]
        replies.extend(copy.deepcopy(answers))
        return answers

    inner = FedAvg(
        initial_parameters=ndarrays_to_parameters([tensor.detach().numpy() for tensor in world.model.parameters()]),
        fit_metrics_aggregation_fn=weighted_means,
        evaluate_metrics_aggregation_fn=weighted_means,
    )
    strategy = FLToMStrategy(inner, world.model, world.proxy, **options)
    server = LegacyContext(context(1), ServerConfig(num_rounds=1), strategy)
    grid = SimpleNamespace(get_node_ids=lambda: list(NODES), send_and_receive=send_and_receive, run=server)
    DefaultWorkflow(SecAggPlusWorkflow(3, 2) if secure else None)(grid, server)
    return strategy, server.history, replies


def test_odd_metrics_and_losses_do_not_count_and_the_updates_do(world):
    metrics = {101: {"auc": math.nan}, 102: {"auc": 0.75, "more": 1}, 103: {}, 104: {"auc": "none"}}
    strategy, history, _ = play(world, metrics, losses={100: 1e9, 101: math.nan, 103: math.inf})
    assert rejected(strategy.verdicts) == {"100"}
    for found in (history.metrics_distributed_fit, history.metrics_distributed):
        assert found["auc"] == [(1, pytest.approx(0.75))] and "more" not in found
    assert history.losses_distributed == [(1, 0.5)]


def test_a_trusted_id_may_be_a_number_though_this_api_has_text(world, caplog):
    strategy, _, _ = play(world, trusted=[100, 999])
    assert strategy.verdicts["100"].admitted and strategy.verdicts["100"].score == 0
    assert "`trusted` names '999'" in caplog.text and "names '100'" not in caplog.text


def test_secure_aggregation_is_refused_with_what_to_use(world):
    with pytest.raises(ValueError, match=r"secure aggregation .* run DefaultWorkflow\(\) with no fit_workflow"):
        play(world, secure=True)


def test_in_monitor_mode_it_is_an_error_in_the_log_and_no_verdict_or_claim_is_made(world, caplog):
    with caplog.at_level(logging.ERROR, "flwr"):
        strategy, history, replies = play(world, secure=True, monitor=True)
    assert "secure aggregation" in caplog.text and not strategy.verdicts
    assert history.metrics_distributed_fit["fltom-admitted"] == [(1, 6)]
    assert "fltom-flagged-share" not in history.metrics_distributed_fit
    assert not any("fltom-claim" in config for reply in replies for config in reply.content.config_records.values())
