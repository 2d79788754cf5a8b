"""Local training and the server's optimizers, against torch's and Flower's own."""

from types import SimpleNamespace

import pytest
import torch
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.serverapp import strategy
from helpers import linear_server, same_state, simulate
from torch import nn

from fltom.datamodules.federated import FederatedData
from fltom.lightning_modules.federated import FederatedModule
from fltom.simulation.server_optimizer import ServerOptimizer
from fltom.simulation.training import LocalTraining

USUAL = {"optimizer": "sgd", "lr": 0.1, "momentum": 0.9, "steps": 3, "batch_size": 4, "augment": False}


@pytest.mark.parametrize("optimizer", ["sgd", "adam", "adamw"])
@pytest.mark.parametrize("lasting", [False, True])
@pytest.mark.parametrize("options", [{"weight_decay": 0.3}, {"clip_norm": 0.1}, {"prox": 2.0, "clip_norm": 0.5}])
def test_two_rounds_are_those_of_a_plain_loop(optimizer, lasting, options):
    server = linear_server(torch.randn(12, 5), torch.arange(12) % 3, classes=3)
    training, moments = LocalTraining(**USUAL | {"optimizer": optimizer} | options), [] if lasting else None
    batches, ours = server.trusted.split(4), server.replica.read()
    model = nn.Sequential(nn.Flatten(), nn.Linear(5, 3, bias=False))
    model.load_state_dict(server.replica.model.state_dict())
    kind = {"sgd": torch.optim.SGD, "adam": torch.optim.Adam, "adamw": torch.optim.AdamW}[optimizer]
    settings = {"lr": 0.1, "weight_decay": training.weight_decay} | ({"momentum": 0.9} if optimizer == "sgd" else {})
    theirs = kind(model.parameters(), **settings)
    for _ in range(2):
        ours, start = (
            training.fit(server.task, server.replica, ours, batches, moments),
            model[1].weight.detach().clone(),
        )
        theirs = theirs if lasting else kind(model.parameters(), **settings)
        for batch in batches:
            theirs.zero_grad()
            pull = training.prox / 2 * (model[1].weight - start).square().sum()
            (nn.functional.cross_entropy(model(batch.inputs), batch.targets) + pull).backward()
            nn.utils.clip_grad_norm_(model.parameters(), training.clip_norm or torch.inf)
            theirs.step()
    torch.testing.assert_close(ours.parameters, model[1].weight.detach().flatten())


def test_a_batch_of_clients_has_the_same_decay_and_pull():
    model = {"network": "mlp", "optimizer": "adamw", "weight_decay": 0.5, "prox": 1.0, "lr": 0.003}
    plain, batched = (simulate(model=model | {"execution": way}) for way in ("plain", "batched"))
    same_state(batched.state, plain.state, atol=1e-5)


def test_in_an_epoch_a_large_client_takes_more_steps_and_sees_every_sample():
    server, training = linear_server(torch.randn(41, 2), torch.arange(41) % 2), LocalTraining(**USUAL, epochs=1)
    small, large = (list(training.batches(server.task, server.trusted[:size], 0)) for size in (3, 41))
    assert (len(small), len(large)) == (1, 11) and len(torch.cat([batch.ids for batch in large]).unique()) == 41


@pytest.mark.parametrize(
    ("options", "rates"),
    [
        ({"lr_schedule": "cosine"}, [0.1, 0.075, 0.025]),
        ({"lr_decay": 0.5}, [0.1, 0.05, 0.025]),
        ({"lr_warmup": 1}, [0.05, 0.1, 0.1]),
    ],
)
def test_the_rate_follows_its_schedule(options, rates):
    plan = simulate(rounds=1, model={"network": "linear", "lr": 0.1} | options).module.plan
    assert [plan.of(0, round, 3).lr for round in (1, 2, 3)] == pytest.approx(rates)


def test_lasting_momentum_is_a_running_sum_of_each_clients_own_gradients():
    def updates(**options):
        model = {"network": "linear", "steps": 1, "lr": 1e-4, "batch_size": 32} | options
        return [simulate(rounds=rounds, model=model).round.result.uploads.updates for rounds in (1, 2)]

    (first, second), (_, lasting) = updates(momentum=0), updates(momentum=0.5, lasting_momentum=True)
    torch.testing.assert_close(lasting, second + 0.5 * first, atol=1e-7, rtol=0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"steps": 1}, "momentum has no effect in one step"),
        ({"lr_drop": 9}, "lr_drop has no effect"),
    ],
)
def test_an_option_that_the_run_is_too_short_for_is_warned_of(options, message):
    with pytest.warns(UserWarning, match=message):
        simulate(rounds=1, model={"network": "linear"} | options)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: simulate(model={"prox": 1, "steps": 1}), "prox would have no effect"),
        (lambda: simulate(model={"lasting_momentum": True, "momentum": 0}), "lasting_momentum would have no effect"),
        (lambda: simulate(model={"clip_norm": 1, "execution": "batched"}), "its own norm"),
        (lambda: FederatedModule(epochs=1, fewest_steps=2), "fewest_steps would have no effect"),
        (lambda: FederatedModule(epochs=1, steps=2), "model.steps would have no effect"),
        (lambda: simulate(model={"optimizer": "adam", "momentum": 0.5}), "momentum would have no effect on adam"),
        (lambda: ServerOptimizer(momentum=0.5), "momentum would have no effect"),
        (lambda: ServerOptimizer(optimizer="fedavgm", tau=1), "tau would have no effect"),
        (lambda: ServerOptimizer(optimizer="fedadam", momentum=1), "below 1"),
        (lambda: FederatedData(client_column="site"), "client_column would have no effect on digits"),
    ],
)
def test_an_option_without_effect_is_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()


@pytest.mark.usefixtures("flower_identity")
@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ({"lr": 0.5}, lambda: strategy.FedAvgM(server_learning_rate=0.5)),
        ({"optimizer": "fedavgm", "lr": 0.7}, lambda: strategy.FedAvgM(server_learning_rate=0.7, server_momentum=0.9)),
        ({"optimizer": "fedadam"}, lambda: strategy.FedAdam(eta=0.01)),
        ({"optimizer": "fedyogi"}, strategy.FedYogi),
        (
            {"optimizer": "fedyogi", "lr": 0.3, "momentum": 0.5, "beta2": 0.6, "tau": 0.1},
            lambda: strategy.FedYogi(eta=0.3, beta_1=0.5, beta_2=0.6, tau=0.1),
        ),
    ],
)
def test_each_server_optimizer_agrees_with_flowers(ours, theirs):
    ours, theirs, grid = ServerOptimizer(**ours), theirs(), SimpleNamespace(get_node_ids=lambda: [1, 2])
    weights = torch.randn(50, dtype=torch.float64)
    arrays = ArrayRecord({"w": weights})
    for round in range(1, 7):
        updates, replies = 0.1 * torch.randn(2, 50, dtype=torch.float64), []
        for message, update in zip(theirs.configure_train(round, arrays, ConfigRecord(), grid), updates, strict=True):
            content = {"arrays": ArrayRecord({"w": weights + update}), "metrics": MetricRecord({"num-examples": 1})}
            replies.append(Message(RecordDict(content), reply_to=message))
        arrays, weights = theirs.aggregate_train(round, replies)[0], weights + ours.step(updates.mean(0), round)
        torch.testing.assert_close(arrays.to_torch_state_dict()["w"], weights)


@pytest.mark.parametrize("defense", ["median", "fltom"])
def test_the_server_steps_the_parameters_after_any_defense_and_leaves_the_buffers(defense):
    plain, fast = (simulate("ls", defense, rounds=1, server={"lr": rate}) for rate in (1, 50))
    start, (plain, fast) = plain.round.view.broadcast, (played.module.weights() for played in (plain, fast))
    torch.testing.assert_close(fast.parameters - start.parameters, 50 * (plain.parameters - start.parameters))
    assert torch.equal(fast.buffers, plain.buffers)


def test_momentum_moves_nothing_in_a_round_with_nobody_admitted():
    run = simulate("ls", "oracle", malicious=1, schedule={"start": 2}, server={"optimizer": "fedavgm"})
    assert torch.equal(run.module.weights().parameters, run.round.view.broadcast.parameters)
