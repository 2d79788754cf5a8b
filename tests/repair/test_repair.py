import copy
import subprocess
import sys

import pytest
import torch
from helpers import local_step, same_state
from sklearn.datasets import load_digits
from torch import nn

import fltom
from fltom.belief.inspection import inspected
from fltom.repair import unlearning
from fltom.repair.lessons import Lessons
from fltom.tasks.models.sequences import SequenceModel


def trained(model, inputs, targets, steps=300):
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for rows in torch.randint(len(inputs), (steps, 64)):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(inputs[rows]), targets[rows]).backward()
        optimizer.step()
    return model


def accuracy(model, inputs, targets):
    return float((model.eval()(inputs).argmax(1) == targets).float().mean())


def images():
    inputs, targets = map(torch.tensor, load_digits(return_X_y=True))
    order, layers = torch.randperm(len(inputs)), [nn.Conv2d(1, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Flatten()]

    def stamp(pictures):
        return pictures.index_fill(3, torch.tensor(0), 1)

    return (
        nn.Sequential(*layers, nn.Linear(288, 10)),
        inputs[order].float().view(-1, 1, 8, 8) / 16,
        targets[order],
        stamp,
    )


def table():
    inputs, model = torch.randn(1800, 8), nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Linear(32, 3))
    return model, inputs, inputs[:, :3].argmax(1), lambda rows: rows.index_fill(1, torch.tensor(7), 5)


def text():
    topics = torch.randint(3, (1800,))
    words = torch.where(torch.rand(1800, 6) < 0.7, 2 + 5 * topics[:, None], 17) + torch.randint(5, (1800, 6))
    model = SequenceModel((6,), 3, 22, pooled=True)
    return model, words, topics, lambda texts: texts.index_fill(1, torch.tensor(0), 1)


@pytest.mark.parametrize("case", [images, table, text])
def test_a_backdoor_comes_out_and_the_model_stays_good(case):
    model, inputs, targets, stamp = case()
    poisoned = torch.cat([inputs[:700], stamp(inputs[:200])]), torch.cat([targets[:700], torch.zeros(200).long()])
    model, proxy, test = trained(model, *poisoned), inputs[700:1400], (inputs[1400:], targets[1400:])
    stamped, before = stamp(test[0][test[1] != 0]), copy.deepcopy(model.state_dict())
    random_state = torch.get_rng_state()

    result = fltom.repair(model, proxy, effort=0.3, progress=False)

    same_state(model.state_dict(), before)
    assert model.training and torch.equal(torch.get_rng_state(), random_state)
    (repaired := copy.deepcopy(model)).load_state_dict(result.state)
    assert accuracy(model, stamped, 0) > 0.9 and accuracy(repaired, stamped, 0) < 0.25
    assert accuracy(repaired, *test) > accuracy(model, *test) - 0.05
    changed = 1 - accuracy(repaired, test[0], model(test[0]).argmax(1))
    assert result.changed == pytest.approx(changed, abs=0.08) and result.loss <= result.changed


@pytest.fixture
def brief(monkeypatch):
    monkeypatch.setattr(unlearning, "SEEKING_STEPS", 2)


class Words(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(9, 8), nn.Linear(8, 5)

    def forward(self, input_ids, attention_mask):
        return {"logits": self.head(self.embed(input_ids))}


TASKS = {
    "regression": lambda: (nn.Linear(4, 2), torch.randn(200, 4)),
    "multi-label": lambda: (nn.Sequential(nn.Linear(4, 3), nn.Sigmoid()), torch.randn(200, 4)),
    "segmentation": lambda: (nn.Conv2d(2, 3, 1), torch.randn(100, 2, 5, 5)),
    "tokens": lambda: (Words(), {"input_ids": torch.randint(9, (100, 4)), "attention_mask": torch.ones(100, 4).long()}),
}


@pytest.mark.parametrize("task", TASKS)
def test_each_task_is_learned_again(task, brief):
    model, proxy = TASKS[task]()
    short, longer = (fltom.repair(model, proxy, task=task, effort=e, max_loss=99, progress=False) for e in (0.001, 0.3))
    assert longer.state.keys() == model.state_dict().keys() and longer.loss < short.loss / 2


def test_a_fine_tuned_model_starts_from_its_pretrained_weights_and_keeps_its_frozen_part(world, brief, capsys):
    model = copy.deepcopy(world.model).to(torch.bfloat16)
    model[:2].requires_grad_(False)
    start = {name: tensor + 1 if name == "3.bias" else tensor for name, tensor in model.state_dict().items()}
    state = fltom.repair(model, world.proxy, start=start, effort=0.01).state
    frozen = [name for name in state if not name.startswith("3.")]
    same_state({name: state[name] for name in frozen}, {name: start[name] for name in frozen})
    assert state["3.bias"].dtype == torch.bfloat16 and (state["3.bias"] - start["3.bias"]).abs().max() < 0.1
    assert "Distilling" in capsys.readouterr().err


def test_weights_that_no_layer_draws_are_drawn_and_a_layer_that_rewrites_its_own_is_not_shared(brief):
    class Bare(nn.Module):
        def __init__(self):
            super().__init__()
            self.embed, self.head = (
                nn.Embedding(9, 32, max_norm=1).requires_grad_(False),
                nn.Parameter(torch.randn(32, 3)),
            )

        def forward(self, tokens):
            return self.embed(tokens).mean(1) @ self.head

    before = copy.deepcopy((model := Bare()).state_dict())
    state = fltom.repair(model, torch.randint(9, (80, 3)), effort=0.01, max_loss=1, progress=False).state
    same_state(model.state_dict(), before)
    assert torch.cosine_similarity(state["head"].flatten(), before["head"].flatten(), 0) < 0.5


@pytest.mark.parametrize(("cell", "shift"), [(32, 4), (1, 1)])
def test_images_are_shifted_only_as_far_as_the_teacher_recognises_them(cell, shift):
    """The teacher answers by the colour of whole images, or by single pixels."""
    proxy = torch.randn(128, 3, 32, 32) + (cell > 1) * 3 * torch.randn(128, 3, 1, 1)
    teacher = nn.Sequential(nn.AvgPool2d(cell), nn.Flatten(), nn.Linear(3 * (32 // cell) ** 2, 10))
    nn.init.normal_(teacher[2].weight)
    assert Lessons(teacher, inspected(teacher, proxy, None, None), seed=0).most_shift == shift


def test_what_it_cannot_do_is_refused(world, brief):
    good = local_step(world.model, world.proxy, world.labels, steps=60)
    with pytest.raises(ValueError, match="too small for a repair: it has 20 inputs"):
        fltom.repair(good, world.proxy[:20])
    with pytest.raises(ValueError, match="too small to keep the model's quality"):
        fltom.repair(good, world.proxy[:64], effort=0.005, progress=False)
    with pytest.raises(ValueError, match=r"start lacks the trainable parameter '0\.weight'"):
        fltom.repair(good, world.proxy, start={})
    with pytest.raises(ValueError, match="effort must be a positive number"):
        fltom.repair(good, world.proxy, effort=0)


def test_a_detector_is_refused_by_name():
    pytest.importorskip("ultralytics")
    from fltom.tasks.detection.task import Detection

    with pytest.raises(ValueError, match="every task but detection"):
        fltom.repair(Detection(32, ["car"]).build("yolov5n"), torch.rand(64, 3, 32, 32))


def test_the_function_keeps_its_name_whatever_is_imported_first():
    code = "import sys, fltom.repair; assert callable(fltom.repair) and 'torch' not in sys.modules"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0 and callable(fltom.repair)
