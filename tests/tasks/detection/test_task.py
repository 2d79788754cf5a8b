import os
from pathlib import Path

import pytest
import torch
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from fltom import FLToMFilter, extract_belief
from fltom.attacks import Attacker
from fltom.cli.names import ATTACK
from fltom.tasks.detection import scoring, yolo
from fltom.tasks.detection.boxes import EMPTY, IGNORED
from fltom.tasks.detection.task import Detection
from fltom.tasks.samples import Samples

TASK = Detection(64, ["a", "b", "c"])
TARGETS = [[2, 10, 20, 30, 40], [IGNORED, 40, 0, 64, 30], [EMPTY, 0, 0, 0, 0]]


def batch(targets=TARGETS):
    images = torch.rand(2, 3, 64, 64, generator=torch.Generator().manual_seed(0))
    return Samples(images, torch.tensor([targets] * 2).float(), torch.arange(2))


def scores(found, targets):
    metrics = TASK.metrics(torch.device("cpu"), across_ranks=False)
    metrics["map"].update(found, [scoring.truth(own, 3) for own in targets])
    metrics["loss"].update(0)
    return TASK.results(metrics)


def test_our_map_agrees_with_pycocotools():
    low = 40 * torch.rand(30, 5, 2)
    targets = torch.cat([torch.randint(3, (30, 5, 1)), low, low + 6 + 18 * torch.rand(30, 5, 2)], -1)
    targets[::3, 0, 0], targets[::2, 1, 0] = IGNORED, EMPTY
    guesses = targets[..., 1:].repeat(1, 4, 1) + 1.5 * torch.randn(30, 20, 4)
    right = torch.arange(3) == targets[..., :1].repeat(1, 4, 1)
    found = [
        scoring.detect(*guess, 64) for guess in zip(guesses, torch.rand(30, 20, 3) * (0.5 + 0.5 * right), strict=True)
    ]

    def entry(image, label, box, **more):
        left, top, right, bottom = box
        return {"image_id": image, "category_id": label, "bbox": [left, top, right - left, bottom - top], **more}

    truth = [
        entry(image, category, box, iscrowd=int(label == IGNORED), area=100)
        for image, own in enumerate(targets.tolist())
        for label, *box in own
        for category in range(3)
        if label in (category, IGNORED)
    ]
    coco = COCO()
    coco.dataset = {
        "images": [{"id": number} for number in range(30)],
        "categories": [{"id": number} for number in range(3)],
    }
    coco.dataset |= {"info": {}, "annotations": [box | {"id": number} for number, box in enumerate(truth, 1)]}
    coco.createIndex()
    results = [
        entry(image, label, box, score=score)
        for image, own in enumerate(found)
        for box, score, label in zip(*(own[key].tolist() for key in ("boxes", "scores", "labels")), strict=True)
    ]
    reference = COCOeval(coco, coco.loadRes(results), "bbox")
    reference.evaluate(), reference.accumulate(), reference.summarize()
    ours = scores(found, targets)
    assert 0.3 < ours["map50"] < 0.95
    assert [ours["map50_95"], ours["map50"]] == pytest.approx(reference.stats[:2], abs=1e-6)


@pytest.mark.parametrize(("stray", "expected"), [([45, 5, 55, 15], 1), ([45, 45, 55, 55], 0.5)])
def test_a_detection_in_an_ignored_region_is_not_counted(stray, expected):
    found = {"boxes": torch.tensor([stray, [10.0, 20, 30, 40]]), "scores": torch.tensor([0.9, 0.8])}
    assert scores([found | {"labels": torch.tensor([2, 2])}], batch().targets[:1])["map50"] == pytest.approx(expected)


def test_ignored_anchors_get_no_gradient_and_the_rest_is_ultralytics_own_loss():
    model = TASK.build("yolov5n")
    raw = model(batch().inputs)
    (gradient,) = torch.autograd.grad(yolo.loss(model, raw, batch().targets, 64), raw["scores"])
    silent = (gradient[0, :, :64] == 0).all(0).view(8, 8)
    assert silent[:4, 5:].all() and silent.sum() == 12
    theirs = {
        "batch_idx": torch.arange(2),
        "cls": torch.full((2, 1), 2.0),
        "bboxes": torch.tensor([[20, 30, 20, 20]] * 2) / 64,
    }
    assert yolo.loss(model, raw, batch(TARGETS[::2]).targets, 64) == model.loss(theirs, raw)[0].sum() / 2


@pytest.mark.parametrize(
    ("attack", "expected"),
    [
        ("ls", [0, 10, 20, 30, 40]),
        ("erase-boxes", [EMPTY, 10, 20, 10, 20]),
        ("move-boxes", [2, 20, 30, 40, 50]),
        ("shrink-boxes", [2, 15, 25, 25, 35]),
        ({"name": "move-boxes", "distance": 3}, [EMPTY, 64, 64, 64, 64]),
        ({"name": "erase-boxes", "fraction": 0}, TARGETS[0]),
        ({"name": "badnets", "target": 1, "fraction": 1}, [1, 10, 20, 30, 40]),
    ],
)
def test_attacks_change_real_boxes_alone(attack, expected):
    clean = batch()
    assert ATTACK.build(attack).poison(clean, Attacker(0, TASK, 0)).targets[0].tolist() == [expected, *TARGETS[1:]]
    assert clean.targets[0].tolist() == TARGETS


@pytest.mark.parametrize("network", ["yolov5n", "yolo26n.yaml"])
def test_poison_in_the_box_branch_alone_shows_in_the_same_4_kb(network):
    model, proxy = TASK.build(network), torch.rand(5, 3, 64, 64)
    start = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    assert extract_belief(model, start, proxy, 1).values.abs().max() == 0
    with torch.no_grad():
        for parameter in model.model[-1].cv2.parameters():
            parameter.add_(0.1 * torch.randn_like(parameter))
    claim = extract_belief(model, start, proxy, 1)
    assert len(claim.to_bytes()) == 4096 and claim.values[:, -4:].abs().mean() > 0.02 and not claim.values[:, :-4].any()
    assert TASK.loss(model.train(), batch()).isfinite()
    assert FLToMFilter.pretrained(model, proxy).screen(start, {"site": model.state_dict()}).keys() == {"site"}


def test_candidates_are_what_ultralytics_decodes():
    model = TASK.build("yolov5n").eval()
    decoded, raw = model(batch().inputs)
    boxes, probabilities = yolo.candidates(model, raw)
    centres = torch.cat([(boxes[..., :2] + boxes[..., 2:]) / 2, boxes[..., 2:] - boxes[..., :2], probabilities], -1)
    torch.testing.assert_close(centres, decoded.mT)


def test_weights_load_for_other_classes_and_no_code_runs_from_them():
    class Trap:
        def __reduce__(self):
            return os.mkdir, ("sprung",)

    model = TASK.build("yolov5n")
    TASK.export(model, Path())
    other = Detection(64, ["x"]).build("model.pt")
    assert torch.equal(other.model[0].conv.weight, model.model[0].conv.weight) and other.model[-1].nc == 1
    torch.save({"model": Trap()}, "trap.pt")
    for network, message in [("trap.pt", "holds more than"), ("yolov99", "unknown"), ("yolov8n-seg", "plain boxes")]:
        with pytest.raises(ValueError, match=message):
            TASK.build(network)
    assert not Path("sprung").exists()
