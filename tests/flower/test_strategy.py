from types import SimpleNamespace

import numpy as np
import pytest
import torch
from flower_helpers import NODES, context, flower_round, trained
from flwr.app import Array, ArrayRecord, ConfigRecord, Error, Message
from flwr.client import NumPyClient
from flwr.clientapp import ClientApp
from flwr.common import Parameters, ndarrays_to_parameters, parameters_to_ndarrays
from flwr.compat.common.recorddict_compat import fitins_to_recorddict, recorddict_to_fitres
from flwr.server import Server, SimpleClientManager
from flwr.server import strategy as older
from flwr.serverapp import strategy as current
from helpers import blamed, rejected, same_state
from torch import nn

from fltom.flower import FLToMStrategy, claims_mod

pytestmark = pytest.mark.usefixtures("flower_identity")


def honest_mean(world, nodes=NODES[1:]):
    names = dict(world.model.named_parameters())
    return {name: torch.stack([trained(world, node)[name] for node in nodes]).mean(0) for name in names}


def parameters_of(world, arrays):
    state = dict(zip(world.state, map(torch.tensor, arrays), strict=True))
    return {name: state[name] for name, _ in world.model.named_parameters()}


@pytest.mark.parametrize(("by_position", "max_weight", "believed"), [(False, 1, 100), (True, None, 800)])
def test_only_admitted_replies_reach_the_strategy_and_a_huge_count_is_capped(world, by_position, max_weight, believed):
    def boast(node, reply):
        assert len(reply.content["fltom"]["fltom-claim"]) == 4096
        reply.content["metrics"]["num-examples"] = 10**9 if node == 1 else 100
        return reply

    # Trusted, since the reasoner drops a node for such a count on about three seeds of ten, before any cap applies.
    strategy = FLToMStrategy(current.FedAvg(), world.model, world.proxy, max_weight=max_weight, trusted=[1])
    result = flower_round(world, strategy, boast, by_position)
    expected = honest_mean(world, [*[1] * (believed // 100), *NODES[2:]])
    same_state(parameters_of(world, result.arrays.to_numpy_ndarrays()), expected, atol=1e-6)
    metrics = result.train_metrics_clientapp[1]
    assert (metrics["fltom-admitted"], metrics["fltom-rejected-share"]) == (9, 0.1)
    assert metrics["train_loss"] == pytest.approx(1)
    assert result.evaluate_metrics_clientapp[1]["score"] == pytest.approx(700 / (700 + min(believed, 700)))


@pytest.mark.parametrize(
    "make", [current.FedMedian, current.FedAdam, current.FedAvgM, current.MultiKrum, current.FedProx]
)
def test_other_strategies(world, make):
    strategy = FLToMStrategy(make(), world.model, world.proxy)
    arrays = flower_round(world, strategy).arrays
    assert rejected(strategy.verdicts) == {0} and all(np.isfinite(array).all() for array in arrays.to_numpy_ndarrays())


def put(record, key, value):
    return lambda content: content[record].__setitem__(key, value)


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (lambda content: content.pop("arrays"), "0 ArrayRecords"),
        (lambda content: content["arrays"].pop("0.bias"), "'0.bias' is missing"),
        (lambda content: content.update(other=content.pop("arrays")), "unlike the rest"),
        (lambda content: content.pop("metrics"), "unlike the rest"),
        (put("arrays", "0.bias", Array("float32", (32,), "numpy.ndarray", b"junk")), "cannot be read"),
        (put("arrays", "0.bias", Array(np.full(32, np.nan))), "not finite"),
        (put("metrics", "num-examples", -5), "positive"),
        (put("metrics", "num-examples", [1, 2]), "positive"),
        (put("metrics", "num-examples", float("inf")), "positive"),
        (put("metrics", "num-examples", 0), "no examples"),
        (lambda content: content["metrics"].pop("num-examples"), "unlike the rest"),
        (put("fltom", "fltom-claim", "text"), "claim"),
    ],
)
def test_a_malformed_reply_and_a_failed_node_do_not_end_the_round(world, damage, reason):
    def spoil(node, reply):
        if node == 3:
            damage(reply.content)
        return Message(Error(1, "gone"), reply_to=reply) if node == 4 else reply

    strategy = FLToMStrategy(current.FedAvg(), world.model, world.proxy)
    found = parameters_of(world, flower_round(world, strategy, spoil).arrays.to_numpy_ndarrays())
    assert rejected(strategy.verdicts) == {0, 3} and reason in strategy.verdicts[3].reason
    same_state(found, honest_mean(world, [1, 2, 5, 6, 7, 8, 9]), atol=1e-6)


def test_an_odd_metric_does_not_count_and_its_update_does(world):
    usual = {"auc": 0.75, "recalls": [0.5, 1.0]}
    odd = {
        1: usual | {"auc": float("nan")},
        2: usual | {"auc": [1.0], "more": 1.0},
        3: usual | {"recalls": [0.0, float("inf")]},
        4: usual | {"recalls": [0.0]},
        5: {},
    }

    def report(node, reply):
        reply.content["metrics"].update(odd.get(node, usual) | {"undefined": float("nan")})
        return reply

    strategy = FLToMStrategy(current.FedAvg(), world.model, world.proxy)
    result = flower_round(world, strategy, report)
    same_state(parameters_of(world, result.arrays.to_numpy_ndarrays()), honest_mean(world), atol=1e-6)
    metrics = result.train_metrics_clientapp[1]
    assert metrics["auc"] == pytest.approx(0.75) and metrics["recalls"] == pytest.approx([0.5, 1.0])
    assert "more" not in metrics and np.isnan(metrics["undefined"]) and blamed(strategy.verdicts) == {0}


def test_honest_nodes_of_unequal_sizes_have_fedavgs_weights(world):
    def sized(node, reply):
        reply.content["metrics"]["num-examples"] = {1: 600, 2: 300}.get(node, 100)
        return reply

    result = flower_round(world, FLToMStrategy(current.FedAvg(), world.model, world.proxy), sized)
    expected = honest_mean(world, [*[1] * 6, *[2] * 3, *NODES[3:]])
    same_state(parameters_of(world, result.arrays.to_numpy_ndarrays()), expected, atol=1e-6)


def test_a_node_that_comes_back_under_a_new_id_leaves_a_stale_override_which_is_warned_of(world, caplog):
    def restarted(node, reply):
        reply.metadata.__dict__["_src_node_id"] = 77 if node == 3 else node
        return reply

    strategy = FLToMStrategy(current.FedAvg(), world.model, world.proxy)
    strategy.guard.override(3, "reject")
    flower_round(world, strategy)
    assert "override names" not in caplog.text
    flower_round(world, strategy, restarted)
    assert 77 in strategy.verdicts and "an override names '3'" in caplog.text


def test_a_node_that_cannot_make_its_claim_still_sends_its_update(world, caplog):
    def missing_proxy(context):
        raise FileNotFoundError("proxy.npy")

    strategy = FLToMStrategy(current.FedAvg(), world.model, world.proxy)
    flower_round(world, strategy, app=ClientApp(mods=[claims_mod(world.model, missing_proxy)]))
    assert len(strategy.verdicts) == len(NODES) and "without a claim: FileNotFoundError('proxy.npy')" in caplog.text


def test_monitor_mode_gives_the_unwrapped_result(world):
    strategy = FLToMStrategy(current.FedAvg(fraction_evaluate=0), world.model, world.proxy, monitor=True)
    result = flower_round(world, strategy)
    same_state(parameters_of(world, result.arrays.to_numpy_ndarrays()), honest_mean(world, NODES), atol=1e-6)
    metrics = result.train_metrics_clientapp[1]
    assert (metrics["fltom-rejected"], metrics["fltom-flagged-share"]) == (0, 0.1)


def test_with_everyone_rejected_flower_keeps_its_model(world):
    with pytest.warns(RuntimeWarning, match="kept"):
        result = flower_round(world, FLToMStrategy(current.FedAvg(), world.model, world.proxy, threshold=0))
    assert not result.arrays and result.train_metrics_clientapp[1]["fltom-admitted"] == 0


def test_the_older_api_under_flowers_own_server(world):
    class Site(NumPyClient):
        def __init__(self, node):
            self.node = node

        def fit(self, parameters, config):
            return (
                [tensor.numpy() for tensor in trained(world, self.node).values()],
                10**9 if self.node == 1 else 100,
                {"a": 1},
            )

    app = ClientApp(lambda context: Site(context.node_id).to_client(), mods=[claims_mod(world.model, world.proxy)])

    class Proxy:
        def __init__(self, node):
            self.node, self.cid = node, str(node)

        def fit(self, ins, timeout, group_id):
            reply = app(Message(fitins_to_recorddict(ins, True), self.node, "train"), context(self.node))
            result = recorddict_to_fitres(reply.content, True)
            assert len(result.metrics["fltom-claim"]) == 4096
            if self.node == 2:
                result.parameters = Parameters([b"junk"], "numpy.ndarray")
            return result

    def metrics(pairs):
        return {"keys": " ".join({key for _, own in pairs for key in own})}

    start, manager = ndarrays_to_parameters([tensor.numpy() for tensor in world.state.values()]), SimpleClientManager()
    for node in NODES:
        manager.register(Proxy(node))
    inner = older.FedAvg(
        initial_parameters=start, fraction_evaluate=0, fit_metrics_aggregation_fn=metrics, inplace=False
    )
    server = Server(client_manager=manager, strategy=FLToMStrategy(inner, world.model, world.proxy, trusted=[1]))
    found = server.fit(num_rounds=1, timeout=None)[0].metrics_distributed_fit
    assert found["fltom-rejected"] == [(1, 2)] and found["keys"] == [(1, "a")]
    expected = honest_mean(world, [*[1] * 7, *NODES[3:]])  # node 1 counts for as much as the others together
    same_state(parameters_of(world, parameters_to_ndarrays(server.parameters)), expected, atol=1e-6)


def test_arrays_by_position_may_be_the_trainable_parameters_and_others_need_names(world):
    model = nn.Sequential(nn.Linear(64, 8).requires_grad_(False), nn.Linear(8, 10))
    arrays = [parameter.detach().numpy() for parameter in model[1].parameters()]
    grid = SimpleNamespace(get_node_ids=lambda: [1, 2])

    def configure(arrays, **options):
        strategy = FLToMStrategy(current.FedAvg(), model, world.proxy, **options)
        return strategy.configure_train(1, ArrayRecord(arrays), ConfigRecord({"lr": 1}), grid)

    assert configure(arrays)[0].content["config"].keys() == {"lr", "server-round", "fltom-challenge"}
    with pytest.raises(ValueError, match="1 arrays, and not 4 or 2"):
        configure(arrays[:1])
    assert len(configure(arrays[:1], names=["1.weight"])) == 2


def test_where_half_the_replies_have_another_form_nobody_is_blamed_and_the_earlier_form_holds(world):
    def odd_half(node, reply):
        if node % 2 == 0:
            reply.content["other"] = reply.content.pop("metrics")
        return reply

    strategy = FLToMStrategy(current.FedAvg(), world.model, world.proxy)
    flower_round(world, strategy)
    flower_round(world, strategy, odd_half)
    assert rejected(strategy.verdicts) == {0, 2, 4, 6, 8} and not any(
        verdict.flagged for verdict in strategy.verdicts.values()
    )
