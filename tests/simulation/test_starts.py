import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import federate, same_state, simulate, summary, table
from lightning import Callback

from fltom.cli import run
from fltom.core.seeds import derive
from fltom.simulation.quirks import Quirk
from fltom.tasks.classification import Classification

ONE_GRADIENT = {"network": "linear", "steps": 1, "momentum": 0, "batch_size": 8}
WAYS = {
    "late": {"data": {"quirks": [Quirk(share=0.5, late=2)]}},
    "scaffold": {"model": {"scaffold": True}, "data": {"clients_per_round": 5}},
    "personal": {"model": {"personal": ["batchnorm", "head"]}},
}


class Rounds(Callback):
    def __init__(self):
        self.views = []

    def on_train_epoch_end(self, trainer, module):
        self.views.append(trainer.callbacks[0].view)


@pytest.mark.parametrize("way", WAYS)
def test_a_restart_changes_nothing(way):
    whole = simulate("ls", "fedavg", rounds=4, **WAYS[way])
    simulate("ls", "fedavg", rounds=4, stop=2, **WAYS[way])
    resumed = simulate("ls", "fedavg", rounds=4, resume=shutil.move("last.ckpt", "half.ckpt"), **WAYS[way])
    same_state(resumed.state, whole.state)
    assert resumed.summary["accuracy"] == whole.summary["accuracy"]


def test_a_late_client_sends_its_step_from_an_earlier_model():
    played = simulate(rounds=4, model=ONE_GRADIENT, data={"quirks": [Quirk(late=3)]}, callbacks=[rounds := Rounds()])
    module, shards, delays = played.module, played.module.trainer.datamodule.shards, set()
    for client, update in enumerate(rounds.views[-1].updates):
        seed = derive(module.seed, 4, client)
        starts = [view.broadcast for view in rounds.views[::-1]]
        steps = [
            module.local.run(module.task, module.replica, own, shards[client], seed).parameters - own.parameters
            for own in starts
        ]
        (delay,) = [at for at, step in enumerate(steps) if torch.allclose(step, update, atol=1e-6)]
        delays.add(delay)
    assert len(delays) > 1


def test_scaffold_is_as_its_paper_has_it():
    """Karimireddy et al. 2020, option II, written out."""
    model = {"network": "linear", "steps": 3, "momentum": 0, "lr": 0.05, "scaffold": True}
    played = simulate(rounds=3, model=model, data={"clients": 3}, callbacks=[rounds := Rounds()])
    module, shards = played.module, played.module.trainer.datamodule.shards
    shares, weights = rounds.views[0].uploads.samples / rounds.views[0].uploads.samples.sum(), rounds.views[0].broadcast
    variates = torch.zeros(3, len(weights.parameters))
    for round in (1, 2, 3):
        server, ends = shares @ variates, []
        for client, shard in enumerate(shards):
            own = weights
            for batch in module.local.batches(module.task, shard, derive(module.seed, round, client)):
                network = module.replica.load(own)
                gradient = torch.nn.utils.parameters_to_vector(
                    torch.autograd.grad(module.task.loss(network, batch), network.parameters())
                )
                own = own.moved(-0.05 * (gradient - variates[client] + server))
            ends.append(own.parameters)
        variates = variates - server + (weights.parameters - torch.stack(ends)) / (3 * 0.05)
        weights = weights._replace(parameters=shares @ torch.stack(ends))
    same_state(played.state, module.layout.views(weights), atol=1e-5)


def test_personal_layers_never_reach_the_server_and_frozen_ones_never_change():
    model = {"personal": ["batchnorm"], "trainable": ["batchnorm", "head"]}
    played = simulate(rounds=2, model=model, callbacks=[rounds := Rounds()])
    first = played.module.layout.views(rounds.views[0].broadcast)
    changed = {name for name in first if not torch.equal(first[name], played.state[name]) and "tracked" not in name}
    assert changed == {"11.weight", "11.bias"}
    one, other = (played.module.layout.views(played.module.delivered[client]) for client in (0, 1))
    assert torch.equal(one["11.bias"], other["11.bias"])
    assert not torch.equal(one["2.weight"], other["2.weight"]) and not torch.equal(
        one["2.running_mean"], other["2.running_mean"]
    )
    for option, cause in {"personal": ["*"], "trainable": ["body.*"]}.items():
        with pytest.raises(ValueError, match=f"model.{option}"):
            simulate(model={option: cause})


@pytest.mark.parametrize("execution", ["plain", "batched"])
def test_a_frozen_batchnorm_keeps_its_statistics(execution):
    played = simulate(rounds=1, model={"trainable": ["head"], "execution": execution})
    assert not played.state["2.running_mean"].any() and played.state["2.running_var"].eq(1).all()


def test_named_sites_attack_and_each_site_has_its_clinical_scores(capsys):
    values = np.random.default_rng(0).normal(size=(600, 2))
    lines = [f"{a:.3f},{b:.3f},{int(a > 0)},{['north', 'south', 'west'][at % 3]}" for at, (a, b) in enumerate(values)]
    Path("sites.csv").write_text("\n".join(["a,b,ill,site", *lines]))
    data = {"dataset": "own", "root": "sites.csv", "label_column": "ill", "client_column": "site", "clients": 3}
    options = [
        "--data",
        json.dumps(data),
        "--model.network",
        "linear",
        "--model.lr",
        0.5,
        "--attack",
        "ls",
        "--defense",
        "oracle",
    ]
    folder = federate(*options, "--attackers", "[south]")
    assert {row["client"] for row in table(folder / "verdicts.csv") if row["truth"] != "benign"} == {"1"}
    assert min(summary(folder)[name] for name in ("auroc", "sensitivity", "specificity")) > 0.6
    sites = table(folder / "sites.csv")
    assert [row["name"] for row in sites] == ["north", "south", "west"] and all(
        float(row["auroc"]) > 0.8 for row in sites
    )
    run("report", [str(folder)])
    assert "Scores at each site" in (folder / "report.html").read_text("utf-8")
    with pytest.raises(SystemExit):
        federate(*options, "--attackers", "[east]")
    assert "there is no client 'east'; there are north, south, west" in capsys.readouterr().err


def test_a_body_from_the_hub_has_its_pretrained_weights_and_a_new_head():
    pytest.importorskip("timm")
    task = Classification((1, 32, 32), 3)
    one, other = (task.build("hf-hub:timm/resnet18.a1_in1k") for _ in range(2))
    assert torch.equal(one.conv1.weight, other.conv1.weight) and not torch.equal(one.fc.weight, other.fc.weight)
    assert one(torch.rand(2, 1, 32, 32)).shape == (2, 3)
