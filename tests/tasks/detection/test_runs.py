from pathlib import Path

import pytest
from drawn import NAMES, put, scenes, voc_xml, write
from helpers import exported, federate, python, same_state, simulate, summary, table
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from fltom.cli import run
from fltom.datamodules.detection.tiling import Tiling
from fltom.pretraining.corpus import load_corpus

pytestmark = pytest.mark.filterwarnings("ignore:.*f is lowered")


def detect(*args):
    small = {"data.root": "boxes", "data.tiles.size": 64, "data.tiles.scale": 1, "data.clients": 4, "data.proxy": 8}
    small |= {"model.head_start": 0, "model.steps": 2, "model.batch_size": 4, "trainer.max_epochs": 2}
    small |= {"trainer.default_root_dir": "runs"}
    return federate("--config", "detection-small.yaml", *(f"--{key}={value}" for key, value in small.items()), *args)


def test_a_defended_run_learns_shows_its_boxes_and_loads_in_ultralytics():
    write("coco", count=70)
    folder = detect("--attack", "rnp", "--model.head_start", 100, "--model.lr", 3e-4)
    found = summary(folder)
    assert found["map50"] > 0.5 and found["map50"] > found["map50_95"] > 0 and found["map50_at_start"] > 0.3
    assert found["true_positive_rate"] == 1
    tags = EventAccumulator(str(folder)).Reload().Tags()
    assert "predictions" in tags["images"] and "model/map50_95" in tags["scalars"]
    run("explain", [str(folder), "--client", "0", "--round", "2", "--out", "why.png"])
    assert Path("why.png").exists()

    from ultralytics import YOLO

    loaded = YOLO(folder / "model.pt")
    same_state(loaded.model.state_dict(), exported(folder))
    image, boxes = next(scenes(1))
    (result,) = loaded.predict(image.crop((0, 0, 64, 64)), conf=0.05, verbose=False)
    assert result.names[int(result.boxes.cls[0])] == NAMES[boxes[0][0]]
    assert result.boxes.xyxy[0].tolist() == pytest.approx(boxes[0][1:], abs=8)


def test_train_validate_load_and_train_again_while_a_client_lacks_a_class():
    root = write("voc", count=21)
    skewed = ["--data.alpha", 0.01, "--attack", "shrink-boxes"]
    half, whole = detect(*skewed, "--trainer.max_epochs", 1), detect(*skewed)
    resumed = detect(*skewed, "--ckpt_path", half / "last.ckpt")
    same_state(exported(resumed), exported(whole))
    assert table(resumed / "verdicts.csv") == table(whole / "verdicts.csv")
    assert summary(resumed)["map50_at_start"] == summary(whole)["map50_at_start"]
    onward = exported(detect("--model.weights", half / "model.safetensors", "--trainer.max_epochs", 1))
    assert {k: v.shape for k, v in onward.items()} == {k: v.shape for k, v in exported(half).items()}
    put(root / "Annotations/000_d.xml", voc_xml([(0, 1, 1, 9, 9)]))
    with pytest.raises(SystemExit):
        detect(*skewed, "--ckpt_path", half / "last.ckpt")


@pytest.mark.parametrize(
    ("attack", "defense"),
    [("lie", "fltrust"), ("lre", "siren"), ("erase-boxes", {"name": "sdea", "epochs": 1}), ("blended", "fedknn")],
)
def test_attacks_and_defenses_that_look_into_the_task(attack, defense):
    data = {"dataset": "detection", "root": str(write("yolo", count=21)), "tiles": Tiling(size=64), "clients": 3}
    model = {"network": "yolov5n", "steps": 1, "batch_size": 2, "optimizer": "adam", "lr": 1e-3}
    done = simulate(attack, defense, data=data, model=model)
    assert all(tensor.isfinite().all() for tensor in done.state.values()) and 0 <= done.summary["map50"] <= 1
    assert (done.summary["attack_success_rate"] is not None) == (attack == "blended")


def test_an_attack_on_boxes_needs_boxes():
    with pytest.raises(ValueError, match="has none"):
        simulate("erase-boxes")


def test_collect_records_a_detector(capsys):
    options = ["--detection.root", write("visdrone", count=140), "--detection.runs", 1, "--detection.rounds", 1]
    options += ["--detection.tiles.size", 64, "--detection.head_starts", "[0]", "--runs", 0]
    with pytest.raises(SystemExit):
        run("collect", [*map(str, options), "--detection.weights", "start.safetensors"])
    assert "there are no weights at start.safetensors" in capsys.readouterr().err
    run("collect", list(map(str, options)))
    (recorded,) = load_corpus(Path("corpus"))
    assert recorded.recipe["source"] == "boxes" and len(recorded.scenarios) == 5
    tables = recorded.beliefs.tables()
    assert tables.shape[2] == recorded.classes.shape[1] + 4 and tables.isfinite().all()


def test_two_ranks_with_five_test_tiles_give_the_map_of_one():
    Path("ranks.py").write_text("""
import sys, torch
from fltom.tasks.detection.scoring import mean_average_precision

def score(rows, across_ranks):
    metric, labels = mean_average_precision(across_ranks=across_ranks), torch.zeros(1, dtype=torch.long)
    for row in rows:
        box = torch.tensor([[0.0, 0, 10, 10]])
        found = {"boxes": box + 2 * row, "scores": torch.tensor([0.2 + row / 10]), "labels": labels}
        metric.update([found], [{"boxes": box, "labels": labels}])
    return float(metric.compute()["map"])

def rank(number, expected):
    torch.distributed.init_process_group("gloo", sys.argv[1], rank=number, world_size=2)
    assert score(range(5)[number::2], True) == score(range(5 * number), True) == expected > 0

torch.multiprocessing.start_processes(rank, (score(range(5), False),), 2, start_method="fork")
""")
    result = python("ranks.py", Path("store").absolute().as_uri())
    assert result.returncode == 0, result.stderr
