import gc
from dataclasses import replace

import pytest
import torch
from helpers import quick, same_state, simulate, view_of
from lightning import Callback, Trainer
from safetensors.torch import load_file
from torch import nn

from fltom import Belief, FLToMFilter
from fltom.datamodules.federated import FederatedData
from fltom.defenses import keeping
from fltom.lightning_modules.federated import FederatedModule
from fltom.report.records import Records
from fltom.simulation.rounds import RoundResult


class Hook(Callback):
    def __init__(self, **hooks):
        vars(self).update(hooks)


def test_the_validated_checkpointed_and_exported_model_is_the_known_mean():
    validated = {}
    hook = Hook(on_validation_start=lambda _, module: validated.update(module.layout.views(module.weights())))
    run = simulate(rounds=1, stop=1, data={"clients": 2, "alpha": "iid", "proxy": 65}, callbacks=[hook])
    view = run.round.view
    first, second = (run.module.layout.views(view.uploads.weights(row, view.broadcast)) for row in range(2))
    mean = {name: ((first[name] + second[name]) / 2).to(first[name].dtype) for name in first}
    saved = {name.removeprefix("network."): tensor for name, tensor in torch.load("last.ckpt")["state_dict"].items()}
    assert not torch.equal(first["1.weight"], second["1.weight"])
    for found in (validated, saved, load_file("model.safetensors")):
        same_state(found, mean, atol=1e-6)


def test_a_client_trains_as_a_plain_loop_does():
    run = simulate(rounds=1, data={"clients": 2, "proxy": 1265, "alpha": "iid"}, model={"batch_size": 10, "steps": 3})
    model, data = run.module.replica.load(run.round.view.broadcast).train(), run.module.trainer.datamodule.shards[1]
    optimizer = torch.optim.SGD(model.parameters(), lr=0.02, momentum=0.9)
    for _ in range(3):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(data.inputs), data.targets).backward()
        optimizer.step()
    torch.testing.assert_close(run.module.replica.read(), run.round.view.uploads.weights(1, run.round.view.broadcast))


@pytest.mark.parametrize("optimizer", ["sgd", "adam"])
def test_one_seed_gives_the_same_weights_in_either_order_of_training(optimizer):
    def reversed_order(original):
        def train(clients, broadcast):
            return original(clients[::-1], broadcast)[torch.arange(len(clients)).flip(0)]

        return train

    hook = Hook(on_train_start=lambda _, module: setattr(module, "train_clients", reversed_order(module.train_clients)))
    model = {"optimizer": optimizer, "augment": True}
    first, again, backwards = (simulate("ls", "fltom", model=model, callbacks=hooks) for hooks in ([], [], [hook]))
    same_state(again.state, first.state)
    same_state(backwards.state, first.state)
    assert not torch.equal(
        simulate("ls", "fltom", model=model | {"seed": 1}).state["1.weight"], first.state["1.weight"]
    )


def test_the_defense_changes_neither_attackers_nor_batches():
    runs = [simulate("lre", name, rounds=1, data={"clients_per_round": 5}) for name in ("fedavg", "fltom", "fltrust")]
    for run in runs[1:]:
        assert run.round.result.truth == runs[0].round.result.truth
        assert torch.equal(run.round.result.uploads.updates, runs[0].round.result.uploads.updates)


def cnn_without_idle_biases():
    """BatchNorm undoes the bias before it. The library passes over such a tensor, and so samples other coordinates."""
    convolution = [nn.Conv2d(1, 8, 3, padding=1, bias=False), nn.BatchNorm2d(8), nn.ReLU()]
    return nn.Sequential(*convolution, nn.Flatten(), nn.Linear(8 * 8 * 8, 10))


def test_the_simulator_and_the_library_agree():
    defense, seen = quick("fltom"), []
    hook = Hook(
        on_train_batch_end=lambda trainer, *_: seen.append((trainer.callbacks[0].view, trainer.callbacks[0].result))
    )
    model = {"network": f"{__name__}.cnn_without_idle_biases"}
    run = simulate("ls,+mi", defense, rounds=3, callbacks=[hook], model=model)
    layout, server = run.module.layout, run.round.server
    guard = FLToMFilter.pretrained(run.module.network, server.proxy, seed=server.seed)
    assert type(defense.guard) is FLToMFilter
    for view, result in seen:
        state = layout.views(view.broadcast)
        uploads = {row: layout.views(view.uploads.weights(row, view.broadcast)) for row in range(7)}
        received = run.round._received(view).uploads.claims  # with the noise of other hardware
        claims = {row: Belief(received[row], guard.challenge()) for row in range(7)}
        sizes, steps = (dict(enumerate(counts.tolist())) for counts in (view.uploads.samples, view.uploads.steps))
        verdicts = guard.screen(state, uploads, beliefs=claims, sizes=sizes, steps=steps)
        assert [verdict.score for verdict in verdicts.values()] == pytest.approx(
            [verdict.score for verdict in result.verdicts], abs=1e-5
        )
    same_state(guard.aggregate(state, uploads, verdicts, weights=sizes), run.state, atol=1e-6)


def test_fltom_saves_a_run_that_fedavg_loses():
    options = {"rounds": 15, "model": {"network": "mlp", "steps": 5, "batch_size": 32}, "data": {"clients": 10}}
    fedavg, fltom = (simulate("rnp", name, **options).summary for name in ("fedavg", "fltom"))
    assert fltom["accuracy"] > fedavg["accuracy"] + 0.2
    assert fltom["true_positive_rate"] == 1 and fltom["false_positive_rate"] < 0.1


@pytest.mark.parametrize(
    ("admitted", "rates"),
    [([1, 1, 0, 0], (1, 0)), ([1, 0, 1, 0], (1, 0)), ([1, 0, 0, 0], (1, 0.5)), ([1, 0, 1, 1], (0, 0.5))],
)
def test_the_one_kept_copy_of_a_mimics_victim_is_no_error(admitted, rates):
    uploads, truth = view_of([[5], [1], [1], [1]]).uploads, ["benign", "benign", "byzantine", "byzantine"]
    row = Records().add(RoundResult(1, uploads, keeping(torch.tensor(admitted)), truth, {}), {}, {})
    assert (row["true_positive_rate"], row["false_positive_rate"]) == rates


@pytest.mark.filterwarnings("ignore:.*f is lowered")
@pytest.mark.parametrize("defense", ["fltom", "multi-krum", "oracle", "fedknn", "nnm", "bulyan", "fldetector", "siren"])
@pytest.mark.parametrize("malicious", [0.1, 1.0])
def test_four_of_thirty_with_no_attacker_or_no_honest_client(defense, malicious):
    run = simulate("lie", defense, rounds=4, malicious=malicious, data={"clients": 30, "clients_per_round": 4})
    assert [row["clients"] for row in run.records.rounds] == [4] * 4
    assert all(tensor.isfinite().all() for tensor in run.state.values())
    assert any(row["attackers"] == (0 if malicious < 1 else 4) for row in run.records.rounds)


def test_clients_of_1_3_and_33_samples_train_with_batchnorm():
    data = FederatedData(clients=3, alpha="iid")
    data.setup("fit")
    data.shards = [shard[:size] for shard, size in zip(data.shards, (1, 3, 33), strict=True)]
    updates = simulate(datamodule=data, model={"batch_size": 32}).round.result.uploads.updates
    assert updates.isfinite().all() and (updates.norm(dim=1) > 0).all()


@pytest.mark.parametrize("defense", ["multi-krum", "flame", "dnc", "fedavg"])
def test_one_clients_huge_variance_changes_no_selection_and_stays_out(defense):
    class Inflate(Callback):
        def on_train_start(self, trainer, module):
            train = module.train_clients

            def inflated(*args):
                uploads = train(*args)
                return replace(uploads, buffers=uploads.buffers * torch.tensor([1000.0] + [1.0] * 6)[:, None])

            module.train_clients = inflated

    plain, inflated = simulate("none", defense, rounds=1), simulate("none", defense, rounds=1, callbacks=[Inflate()])
    assert torch.equal(plain.records.verdicts, inflated.records.verdicts)
    assert inflated.state["2.running_var"].max() < 2


def test_a_rejected_clients_buffers_count_for_nothing():
    run = simulate("ls", "oracle", rounds=1, malicious=0.5, data={"clients": 2})
    honest = run.round.result.truth.index("benign")
    assert torch.equal(run.module.weights().buffers, run.round.result.uploads.buffers[honest])


def test_live_memory_is_flat():
    sizes = []

    def measure(trainer, _):
        if trainer.current_epoch + 1 in (20, 100):
            gc.collect()
            storages = [tensor.untyped_storage() for tensor in gc.get_objects() if type(tensor) is torch.Tensor]
            held = sum({storage.data_ptr(): storage.nbytes() for storage in storages}.values())
            sizes.append((len(storages), held - trainer.callbacks[1].records.verdicts.nbytes))  # the output aside

    options = {"model": {"network": "mlp", "steps": 1}, "data": {"clients": 3}}
    simulate("lie", "fltom", rounds=100, callbacks=[Hook(on_train_epoch_end=measure)], **options)
    assert sizes[0] == sizes[1]


def test_without_the_round_callback_the_module_says_so():
    with pytest.raises(RuntimeError, match="FederatedRound"):
        Trainer(max_epochs=1, barebones=True).fit(FederatedModule(), FederatedData(clients=2))


def test_personal_models_are_what_is_scored_and_saved():
    run = simulate("ls", {"name": "fedknn", "k": 1}, rounds=3)
    test, correct = run.module.trainer.datamodule.test, 0
    assert len(run.module.delivered) == 5 and len(load_file("clients.safetensors")) == 5 * len(run.state)
    for position, weights in enumerate(run.module.delivered.values()):
        own = test[test.ids % 5 == position]
        correct += (run.module.replica.load(weights).eval()(own.inputs).argmax(1) == own.targets).sum().item()
    assert run.records.rounds[-1]["accuracy"] == pytest.approx(correct / len(test))


def test_bfloat16_training_stays_near_float32():
    mixed, full = (simulate("ls", "fltom", trainer={"precision": precision}) for precision in ("bf16-mixed", "32-true"))
    assert not torch.equal(mixed.state["1.weight"], full.state["1.weight"])
    same_state(mixed.state, full.state, atol=0.1)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
def test_a_gpu_agrees_with_the_cpu():
    gpu, cpu = (
        simulate("rnp", "fltom", trainer={"accelerator": accelerator, "devices": 1}) for accelerator in ("gpu", "cpu")
    )
    same_state(gpu.state, cpu.state, atol=1e-2)
