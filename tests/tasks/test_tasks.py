"""Multi-label, regression, tokens and segmentation, in the simulator and in a plain loop."""

import copy
import math
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import federate, loaded, rejected, simulate, summary
from sklearn import metrics

from fltom import FLToMFilter, extract_belief
from fltom.attacks import Attacker
from fltom.cli import run
from fltom.cli.names import ATTACK
from fltom.simulation.quirks import Quirk
from fltom.tasks.multi_label import MultiLabel
from fltom.tasks.regression import Regression
from fltom.tasks.samples import Samples
from fltom.tasks.segmentation import Segmentation
from fltom.tasks.tokens import Tokens

RANDOM = np.random.default_rng(0)
TABLE, IMAGES = RANDOM.normal(size=(420, 6)), RANDOM.random((420, 8, 8))
ARRAYS = {
    "multi-label": {"x": TABLE, "y": TABLE[:, :4] > 0.3},
    "regression": {"x": TABLE, "y": 500 + 40 * TABLE[:, :3].sum(1)},
    "tokens": {"x": (RANDOM.integers(0, 9, (420, 1)) + np.arange(9)) % 9},
    "segmentation": {"x": IMAGES, "y": (3 * IMAGES).astype(int)},
}


@pytest.fixture(params=ARRAYS)
def task(request):
    np.savez("mine.npz", **ARRAYS[request.param])
    return request.param


def test_it_learns_from_the_command_line_beside_random_parameters(task, capsys):
    network = loaded("mine.npz", task=task).task.usual_network
    training = ["--model.network", network, "--model.optimizer", "adam", "--model.lr", 0.01, "--model.steps", 4]
    folder = federate("--data.root", "mine.npz", "--data.task", task, *training, "--trainer.max_epochs", 10)
    found = summary(folder)
    score = next(found[name] for name in ("f1", "r2", "accuracy", "miou") if name in found)
    assert score > 0.6 and found["true_positive_rate"] >= 0.8
    run("explain", [str(folder), "--client", "0", "--round", "10", "--out", "why.svg"])
    assert Path("why.svg").is_file()


def test_in_a_plain_loop_claims_agree_and_random_parameters_are_caught(task):
    data = loaded("mine.npz", task=task, clients=6, alpha="iid")
    model, named = (
        data.task.build(data.task.usual_network),
        {"task": task} if task in ("multi-label", "regression") else {},
    )
    guard = FLToMFilter.pretrained(model, data.proxy_inputs, seed=0, **named)
    for _ in range(2):
        state, models = model.state_dict(), [copy.deepcopy(model) for _ in data.shards]
        for own, shard in zip(models, data.shards, strict=True):
            data.task.loss(own, shard).backward()
            torch.optim.SGD(own.parameters(), 0.1).step()
        uploads = {client: local.state_dict() for client, local in enumerate(models)}
        uploads[0] = {name: torch.randn_like(tensor) for name, tensor in state.items()}
        claim = extract_belief(models[1], state, data.proxy_inputs, guard.challenge(), **named).to_bytes()
        verdicts = guard.screen(state, uploads, beliefs={1: claim})
        assert 0 in rejected(verdicts) and verdicts[1].admitted and len(claim) == 4096
        model.load_state_dict(guard.aggregate(state, uploads, verdicts))


def test_every_quirk_and_a_label_attack_run(task):
    shift = {} if task == "tokens" else {"input_shift": 1}
    data = loaded(
        "mine.npz", task=task, quirks=[Quirk(share=0.2, sole_class=True, size_spread=1, label_noise=0.2, **shift)]
    )
    model = {"network": data.task.usual_network, "augment": task == "segmentation", "head_start": 2}
    assert (
        simulate("mirror,bias" if task == "regression" else "ls,lre", datamodule=data, model=model).summary["loss"] > 0
    )
    for attack, defense in [("badnets", "fedavg"), ("none", "sdea"), ("none", {"name": "fltom", "labels": True})]:
        with pytest.raises(ValueError, match=r"is for classification|classifier"):
            simulate(attack, defense, datamodule=data, model={"network": model["network"]})


def scored(task, outputs, targets):
    found = task.metrics(torch.device("cpu"), across_ranks=False)
    for batch in Samples(outputs, targets, torch.arange(len(targets))).split(7):
        task.measure(torch.nn.Identity(), batch, found)
    results = task.results(found)
    assert task.loss(torch.nn.Identity(), Samples(outputs, targets, None)).item() == pytest.approx(
        results["loss"], 1e-4
    )
    return [results[name] for name in task.scores]


def test_the_scores_are_scikit_learns():
    logits, truth = torch.randn(30, 4), torch.rand(30, 4).round()
    expected = [metrics.f1_score(truth, logits > 0, average=average) for average in ("macro", "micro")]
    assert scored(MultiLabel((1,), 4), logits, truth) == pytest.approx(expected)

    outputs, truth = torch.randn(30, 1), torch.randn(30, 1)
    truth -= truth.mean()
    errors = [
        metric(5 * truth.numpy(), 5 * outputs.numpy())
        for metric in (metrics.r2_score, metrics.root_mean_squared_error, metrics.mean_absolute_error)
    ]
    assert scored(Regression((1,), torch.tensor([5.0])), outputs, truth) == pytest.approx(errors, 1e-4)

    logits, truth = torch.randn(30, 6, 3), torch.randint(3, (30, 6)).masked_fill(torch.rand(30, 6) < 0.3, -100)
    kept, answers = truth[truth >= 0], logits[truth >= 0]
    accuracy = metrics.accuracy_score(kept, answers.argmax(1))
    perplexity = math.exp(metrics.log_loss(kept, answers.softmax(1)))
    assert scored(Tokens((6,), 3), logits, truth) == pytest.approx([accuracy, perplexity], 1e-4)
    overlap = metrics.jaccard_score(kept, answers.argmax(1), average="macro")
    found = scored(Segmentation((1, 2, 3), 3), logits.mT.reshape(30, 3, 2, 3), truth.view(30, 2, 3))
    assert found == pytest.approx([overlap, accuracy])


@pytest.mark.parametrize(
    ("task", "attack", "targets", "poisoned"),
    [
        (MultiLabel((1,), 3), "ls", [1.0, 0, 1], [1, 1, 0]),
        (MultiLabel((1,), 3), {"name": "target-label", "fraction": 1}, [0.0, 1, 1], [1, 0, 0]),
        (Regression((1,), torch.ones(2)), "mirror", [0.5, -2], [-0.5, 2]),
        (Regression((1,), torch.ones(2)), {"name": "bias", "size": 2}, [0.5, -2], [2.5, 0]),
        (Tokens((3,), 3), "ls", [2, -100, 0], [0, -100, 1]),
        (Segmentation((1, 1, 3), 3), "ls", [[2, -100, 0]], [[0, -100, 1]]),
    ],
)
def test_a_label_attack(task, attack, targets, poisoned):
    batch = Samples(torch.zeros(1, 1), torch.tensor([targets]), torch.arange(1))
    assert ATTACK.build(attack).poison(batch, Attacker(0, task, 0)).targets.tolist() == [poisoned]


def test_augmentation_moves_a_mask_with_its_image():
    masks = torch.randint(5, (9, 16, 16))
    batch = Segmentation((1, 16, 16), 5).augment(Samples(masks[:, None].float(), masks, None), torch.Generator())
    assert torch.equal(batch.inputs[:, 0].long(), batch.targets) and not torch.equal(batch.targets, masks)
