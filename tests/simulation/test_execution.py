import numpy as np
import pytest
import torch
from helpers import same_state, simulate
from torch import nn

from fltom.belief.probes import ClassificationProbe
from fltom.core.threads import share_out
from fltom.defenses import functional
from fltom.tasks.models import classifiers as models

cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


@pytest.fixture(autouse=True)
def _three_threads():
    torch.set_num_threads(3)


@pytest.mark.parametrize("accelerator", ["cpu", pytest.param("gpu", marks=cuda)])
@pytest.mark.parametrize(("network", "optimizer"), [("mlp", "adam"), ("batchnorm-cnn", "sgd"), ("small-cnn", "sgd")])
def test_every_way_agrees_with_the_plain_one(network, optimizer, accelerator):
    def run(execution):
        model = {"network": network, "optimizer": optimizer, "lr": 0.003, "augment": True, "execution": execution}
        trainer = {"accelerator": accelerator, "devices": 1}
        return simulate("badnets", "fltom+fedknn", model=model, trainer=trainer)

    plain = run("plain")
    for other in map(run, ["batched", "threads"] if accelerator == "cpu" else ["batched"]):
        same_state(other.state, plain.state, atol=1e-5 if accelerator == "cpu" else 1e-3)
        torch.testing.assert_close(other.records.verdicts, plain.records.verdicts, atol=2e-3, rtol=0)


@pytest.mark.parametrize("optimizer", ["sgd", "adam"])
@pytest.mark.parametrize("momentum", [0, 0.9])
def test_a_step_is_that_of_torchs_optimizer(optimizer, momentum):
    run = simulate(rounds=1, model={"network": "plain-cnn", "optimizer": optimizer, "momentum": momentum, "steps": 3})
    module, view = run.module, run.round.view
    batches = list(module.local.batches(module.task, module.trainer.datamodule.shards[0], 5))
    ours = module.local.fit(module.task, module.replica, view.broadcast, batches)
    model = module.replica.load(view.broadcast)
    theirs = (
        torch.optim.SGD(model.parameters(), 0.02, momentum)
        if optimizer == "sgd"
        else torch.optim.Adam(model.parameters(), 0.02)
    )
    for batch in batches:
        theirs.zero_grad()
        nn.functional.cross_entropy(model(batch.inputs), batch.targets).backward()
        theirs.step()
    torch.testing.assert_close(ours, module.replica.read(), atol=1e-4, rtol=0)


def test_the_way_follows_the_model_and_dropout_stays_repeatable(monkeypatch):
    monkeypatch.setitem(models.MODELS, "dropout", lambda *given: nn.Sequential(nn.Dropout(), models.mlp(*given)))
    runs = [simulate(model={"network": name}) for name in ("mlp", "small-cnn", "dropout", "dropout")]
    assert [run.module.cohort_training.execution for run in runs] == ["batched", "threads", "plain", "plain"]
    same_state(runs[2].state, runs[3].state)
    with pytest.raises(ValueError, match="draws random numbers"):
        simulate(model={"network": "dropout", "execution": "threads"})


def test_threads_give_one_result_and_are_given_back():
    first, second = (simulate("lre", "fltom", trainer={"precision": "bf16-mixed"}) for _ in range(2))
    same_state(first.state, second.state)
    with pytest.raises(ZeroDivisionError):
        share_out(lambda job, _: 1 / job, [3, 2, 1, 0, 5], 3)
    assert torch.get_num_threads() == 3
    with torch.no_grad():
        assert share_out(lambda *_: (torch.get_num_threads(), torch.is_grad_enabled()), range(9), 3) == [(1, False)] * 9


@pytest.mark.parametrize(("attack", "models_asked"), [("none", 8), ("ls", 8), ("rnb", 8), ("rnp", 8), ("lie", 7)])
def test_no_belief_is_computed_twice(attack, models_asked, monkeypatch):
    asked, read = [], ClassificationProbe.read
    monkeypatch.setattr(ClassificationProbe, "read", lambda *given: asked.append(1) or read(*given))
    simulate(attack, "fltom", rounds=2, model={"network": "small-cnn"})
    # The filter tries the proxy once. Then each round: the broadcast model, five honest ones, and the attackers'.
    assert len(asked) == 1 + 2 * models_asked


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=cuda)])
@pytest.mark.parametrize("count", [1, 2, 5, 16, 30])
def test_long_rows_are_sorted_right_with_nan_last(device, count):
    updates, f = torch.randn(count, 2**19 + 5), count // 4
    updates[:f, ::7] = torch.nan
    expected = torch.from_numpy(np.sort(updates.numpy(), axis=0))[f : count - f].mean(0)
    torch.testing.assert_close(functional.trimmed_mean(updates.to(device), f).cpu(), expected)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=cuda)])
def test_rules_on_many_chunks_agree_with_their_formulas(device):
    updates = torch.randn(7, 150_001)
    updates[0] += 1
    given, ordered = updates.to(device), updates.sort(0).values
    torch.testing.assert_close(functional.median(given).cpu(), ordered[3])
    torch.testing.assert_close(functional.trimmed_mean(given, 2).cpu(), ordered[2:5].mean(0))
    torch.testing.assert_close(functional.multi_krum(given, 1).cpu(), updates[1:].mean(0))
    torch.testing.assert_close(functional.nearest_neighbor_mixing(given, 1)[3].cpu(), updates[1:].mean(0))


def test_a_client_who_takes_part_now_and_then_keeps_its_history():
    run = simulate("none", "fltom", rounds=14, data={"clients": 300, "clients_per_round": 40}, model={"network": "mlp"})
    data, memory = run.module.trainer.datamodule, run.round.defense.state_dict()[0]
    remembered = dict(zip(memory["clients"], memory["rounds"].split(list(memory["clients"].values())), strict=True))
    for client in range(300):
        took_part = [round for round in range(14, 0, -1) if client in data.cohort(round)]
        assert remembered.get(str(client), torch.empty(0)).tolist() == took_part[:10]


def test_a_run_that_cannot_fit_is_refused_before_its_first_round(monkeypatch):
    monkeypatch.setattr("fltom.core.limits.MOST_PER_ROUND", 6)
    with pytest.raises(ValueError, match=r"at most 6 clients, and 7 would take at least .* GB"):
        simulate()
    monkeypatch.setattr("fltom.core.limits.MOST_PER_ROUND", 100)
    monkeypatch.setattr("psutil.virtual_memory", lambda: type("Memory", (), {"available": 10**9}))
    with pytest.raises(ValueError, match=r"100 clients a round .* at least 4\.5 GB, and 1\.0 GB is free"):
        simulate(data={"clients": 100}, model={"network": "resnet18"})


def test_other_precisions_are_refused_with_the_reason():
    with pytest.raises(ValueError, match="loss scaler"):
        simulate(trainer={"precision": "64-true"})


def test_the_rate_drops_at_its_round_and_clients_keep_their_own_steps():
    def last_round(rounds, **model):
        return simulate(rounds=rounds, model=model).round.view.uploads

    usual, dropped = (last_round(2, steps=1, **more).updates for more in ({}, {"lr_drop": 2}))
    torch.testing.assert_close(dropped, usual / 5)
    uneven = [last_round(rounds, steps=6, fewest_steps=2) for rounds in (1, 2)]
    first, second = (uploads.counters[:, 0] for uploads in uneven)
    assert 2 <= first.min() < first.max() <= 6 and (second - first).unique().numel() == 1
