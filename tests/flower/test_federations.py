"""Several rounds around Flower's own strategies, with sites that really train."""

import copy
import logging
import random
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from flower_helpers import context
from flwr.app import ArrayRecord, Error, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.common import FitRes, ndarrays_to_parameters, parameters_to_ndarrays
from flwr.server import strategy as older
from flwr.serverapp import strategy as current
from helpers import local_step, logged, rejected, same_state
from torch import nn

from fltom.flower import FLToMStrategy, claims_mod

pytestmark = pytest.mark.usefixtures("flower_identity")

BUILT_IN = [
    *(
        getattr(current, f"Fed{suffix}")
        for suffix in ("Avg", "Adagrad", "Adam", "Yogi", "Median", "TrimmedAvg", "Prox")
    ),
    *(current.Krum, current.MultiKrum, current.Bulyan),
    lambda: current.FedAvgM(server_momentum=0.9),
    lambda: current.QFedAvg(client_learning_rate=0.05),
    lambda: current.DifferentialPrivacyServerSideFixedClipping(current.FedAvg(), 0.1, 1.0, 7),
    lambda: current.DifferentialPrivacyClientSideFixedClipping(current.FedAvg(), 0.1, 1.0, 7),
    lambda: current.DifferentialPrivacyServerSideAdaptiveClipping(current.FedAvg(), 0.1, 7),
    lambda: current.DifferentialPrivacyClientSideAdaptiveClipping(current.FedAvg(), 0.1, 7),
]


@pytest.fixture(autouse=True)
def _no_collections(monkeypatch):
    """Some of Flower's strategies collect all garbage for each reply, which takes most of their time here."""
    monkeypatch.setattr("gc.collect", lambda: 0)


def floats(model):
    return {name: tensor for name, tensor in model.state_dict().items() if tensor.is_floating_point()}


def federate(
    world, strategy, rounds, *, model=None, start=None, sent=floats, factor=-10, metrics=None, mods=(), fail=False
):
    """Seven nodes, of which node 0 sends its update times `factor`. Returns the last arrays."""
    model, app = model or world.model, ClientApp(mods=list(mods))

    @app.train()
    def train(message, context):
        node, local = context.node_id, copy.deepcopy(model)
        if fail:
            return Message(Error(1, f"disk {node} is full"), reply_to=message)
        local.load_state_dict(message.content["arrays"].to_torch_state_dict(), strict=False)
        trained = local_step(local, *world.shards[node], steps=3)
        for before, after in zip(local.parameters(), trained.parameters(), strict=True):
            after.data = (
                before.detach().lerp(after.detach(), factor) if node == 0 and after.requires_grad else after.data
            )
        said = {"num-examples": 100 + node, "num-steps": 3, "train_loss": 1.0, "norm_bit": 1} | (metrics or {}).get(
            node, {}
        )
        return Message(
            RecordDict({"arrays": ArrayRecord(sent(trained)), "metrics": MetricRecord(said)}), reply_to=message
        )

    def send_and_receive(messages, timeout):
        training = (message for message in messages if message.metadata.message_type == "train")
        return [app(copy.deepcopy(message), context(message.metadata.dst_node_id)) for message in training]

    random.seed(0)
    np.random.seed(0)
    grid = SimpleNamespace(get_node_ids=lambda: list(range(7)), send_and_receive=send_and_receive)
    return strategy.start(grid, ArrayRecord(start or floats(model)), num_rounds=rounds).arrays.to_torch_state_dict()


def wrapped(world, strategy, **options):
    return FLToMStrategy(strategy, world.model, world.proxy, **options)


def accuracy(world, state):
    model = copy.deepcopy(world.model).eval()
    model.load_state_dict(state, strict=False)
    return (model(world.proxy).argmax(1) == world.labels).float().mean()


@pytest.mark.parametrize("make", BUILT_IN)
def test_monitor_mode_gives_each_strategy_the_same_bits(world, make):
    strategy = wrapped(world, make(), monitor=True)
    same_state(federate(world, strategy, 2), federate(world, make(), 2))
    assert strategy.verdicts[0].flagged


@pytest.mark.parametrize(
    "name",
    [
        "FedAvg",
        "FedAvgM",
        "FedMedian",
        "FedTrimmedAvg",
        "FedYogi",
        "FedAdam",
        "FedAdagrad",
        "Krum",
        "FaultTolerantFedAvg",
    ],
)
def test_and_each_of_the_older_api(world, name):
    def parameters(model):
        return ndarrays_to_parameters([parameter.detach().numpy() for parameter in model.parameters()])

    def result(wrap):
        strategy = wrap(getattr(older, name)(initial_parameters=parameters(world.model)))
        strategy.configure_fit(
            1, parameters(world.model), SimpleNamespace(num_available=lambda: 0, sample=lambda **_: [])
        )
        results = [
            (SimpleNamespace(cid=site), FitRes(None, parameters(local), 100, {}))
            for site, local in world.models.items()
        ]
        return [array.tobytes() for array in parameters_to_ndarrays(strategy.aggregate_fit(1, results, [])[0])]

    assert result(lambda strategy: wrapped(world, strategy, monitor=True)) == result(lambda strategy: strategy)


def test_monitor_mode_outlives_a_model_that_an_attacker_wrecked(world):
    found = federate(world, wrapped(world, current.FedAvg(), monitor=True), 2, factor=torch.nan)
    assert found["0.weight"].isnan().all()


@pytest.mark.parametrize("failing", ["screen", "next_round"])
def test_and_any_failure_of_the_filter(world, monkeypatch, caplog, failing):
    def fail(*_, **__):
        raise OSError("the disk is full")

    strategy = wrapped(world, current.FedAvg(), monitor=True)
    monkeypatch.setattr(strategy.guard, failing, fail)
    same_state(federate(world, strategy, 1), federate(world, current.FedAvg(), 1))
    assert "cannot screen this round: OSError: the disk is full" in caplog.text


def test_bulyan_goes_on_with_the_replies_that_are_left(world):
    bulyan = current.Bulyan(num_malicious_nodes=1)  # it needs all seven
    assert accuracy(world, federate(world, wrapped(world, bulyan), 1)) > accuracy(world, world.state)
    assert bulyan.num_malicious_nodes == 1


def test_momentum_that_steps_a_variance_below_zero(world):
    start = floats(world.model) | {"1.running_var": 3 * world.state["1.running_var"]}

    def run(wrap, rounds):
        return federate(world, wrap(current.FedAvgM(server_momentum=0.9)), rounds, start=start, factor=1)

    assert (run(lambda strategy: strategy, 4)["1.running_var"] < 0).any()
    same_state(run(lambda strategy: wrapped(world, strategy, monitor=True), 6), run(lambda strategy: strategy, 6))
    found = run(lambda strategy: wrapped(world, strategy), 20)
    assert (found["1.running_var"] >= 0).all()
    assert accuracy(world, found) > 0.8  # from 0.83 to 0.96 on ten seeds, with nobody dropped


@pytest.mark.parametrize("loss", [-1.0, 0.0, 1e300, np.nan])
def test_no_reported_loss_breaks_or_stalls_q_fedavg(world, loss):
    strategy, plain = (wrapped(world, current.QFedAvg(client_learning_rate=0.05)) for _ in range(2))
    found, usual = federate(world, strategy, 1, metrics={3: {"train_loss": loss}}), federate(world, plain, 1)
    assert (found["0.weight"] - usual["0.weight"]).norm() < 0.5 * (usual["0.weight"] - world.state["0.weight"]).norm()
    assert rejected(strategy.verdicts) == ({0, 3} if loss < 0 else {0}) and not strategy.verdicts[3].flagged


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_result_that_is_not_finite_is_not_taken(world):
    assert federate(world, wrapped(world, current.FedAvgM(server_learning_rate=np.inf)), 1) == {}


@pytest.mark.parametrize("frozen", [False, True])
def test_the_whole_model_is_sent_and_only_the_head_comes_back(world, frozen):
    model = nn.Sequential(world.model[0], nn.ReLU(), world.model[3])
    (sites := copy.deepcopy(model))[0].requires_grad_(False)
    server = sites if frozen else model
    strategy = FLToMStrategy(current.FedAvg(), server, world.proxy)

    def head(trained):
        return {name: tensor for name, tensor in trained.state_dict().items() if name.startswith("2.")}

    for rounds in (1, 2):
        found = federate(world, strategy, rounds, model=sites, sent=head, mods=[claims_mod(server, world.proxy)])
        assert found.keys() == {"2.weight", "2.bias"} and rejected(strategy.verdicts) == {0}


def test_arrays_named_as_peft_names_them(world):
    peft = pytest.importorskip("peft")
    base = nn.Sequential(copy.deepcopy(world.model[0]), nn.ReLU(), copy.deepcopy(world.model[3]))
    model = peft.get_peft_model(base, peft.LoraConfig(r=4, target_modules=["0"], modules_to_save=["2"]))
    strategy, start = FLToMStrategy(current.FedAvg(), model, world.proxy), peft.get_peft_model_state_dict(model)
    found = federate(
        world,
        strategy,
        1,
        model=model,
        start=start,
        sent=peft.get_peft_model_state_dict,
        mods=[claims_mod(model, world.proxy)],
    )
    assert (
        found.keys() == start.keys()
        and not start.keys() & model.state_dict().keys()
        and rejected(strategy.verdicts) == {0}
    )


def test_noise_is_sized_for_the_clients_who_are_averaged(world):
    private = current.DifferentialPrivacyServerSideFixedClipping(current.FedAvg(), 1e4, 1.0, 7)
    found = federate(world, wrapped(world, private), 1)
    assert found["0.weight"].std() == pytest.approx(1e4 / 6, rel=0.05) and private.num_sampled_clients == 7


def test_an_accountant_is_refused_unless_fltom_only_watches(world):
    private = current.DifferentialPrivacyServerSideFixedClipping(current.FedAvg(), 1.0, 1.0, 7)
    private.accountant = object()
    with pytest.raises(ValueError, match="cannot enforce around a privacy accountant"):
        wrapped(world, private)
    strategy = wrapped(world, private, monitor=True)
    strategy.guard.monitor = False
    with pytest.raises(ValueError, match="cannot enforce around a privacy accountant"):
        strategy.configure_train(1, ArrayRecord(world.state), None, None)


@pytest.mark.parametrize("monitor", [False, True])
def test_when_every_reply_is_an_error_their_reasons_are_logged(world, caplog, monitor):
    with caplog.at_level(logging.INFO, "flwr"):
        assert federate(world, wrapped(world, current.FedAvg(), monitor=monitor), 1, fail=True) == {}
    assert "disk 4 is full" in caplog.text


def test_sizes_controls_and_the_log_outlive_a_restart_at_flowers_round_one(world):
    def server(name):
        return wrapped(world, current.FedAvg(), log=f"{name}.jsonl", state_file=name)

    unbroken, broken = server("unbroken"), server("broken")
    for strategy in (unbroken, broken):
        strategy.guard.override(5, "reject")
    expected, checkpoint = federate(world, unbroken, 3), federate(world, broken, 1)
    federate(world, server("broken"), 1, start=checkpoint)  # its result is lost
    same_state(federate(world, server("broken"), 2, start=checkpoint), expected, atol=1e-5)
    lines = {(line["round"], line["client"]): line for line in logged("broken.jsonl")}
    assert [(*key, line["admitted"]) for key, line in lines.items()] == [
        (line["round"], line["client"], line["admitted"]) for line in logged("unbroken.jsonl")
    ]
    assert (lines[3, "5"]["override"], lines[3, "6"]["size"], lines[3, "0"]["dropped"]) == ("reject", 106, True)
