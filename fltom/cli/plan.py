"""What each run of a corpus is: a task, a way of training and some attacks, all drawn from the run's number."""

import math
import random
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

from fltom.core.seeds import derive
from fltom.datamodules.detection.tiling import Tiling
from fltom.datamodules.federated import DETECTION

SIDE_ATTACKS = 6  # in each run, besides the one that reaches the model
NETWORKS = {"small-cnn": 5, "batchnorm-cnn": 2, "plain-cnn": 1, "mlp": 2, "gru": 2, "tiny-resnet": 3, "tiny-vit": 3}
DETECTOR, BOX_BRANCH = "yolov5n", "model.24.cv2.*"


@dataclass(frozen=True)
class DetectionRuns:
    """The runs of a corpus that train a detector.

    Args:
        root: A folder of images with boxes.
        runs: How many there are to be.
        rounds: How many rounds each has.
        split: The clients' data. A corpus that a reasoner is to train on keeps to pretrain.
        tiles: How the images are cut.
        head_starts: Each run begins with one of these numbers of central steps.
    """

    root: str = "data"
    runs: int = 0
    rounds: int = 8
    split: Literal["pretrain", "train"] = "pretrain"
    tiles: Tiling = Tiling(size=64, scale=0.8, background=0.03)  # noqa: RUF009 (it is frozen)
    head_starts: tuple[int, ...] = (1000,)


def _between(draw: random.Random, low: float, high: float) -> float:
    """Uniform in the logarithm."""
    return round(math.exp(draw.uniform(math.log(low), math.log(high))), 5)


def _standard_attack(draw: random.Random, classes: int, *, mild: bool, boxes: bool = False) -> dict[str, Any]:
    """One of the paper's four strategies. None is a mean minus a multiple of the spread, and none has a trigger."""
    claims = draw.choice(["matching", "honest"])
    noise = _between(draw, 0.05, 1)
    options: list[tuple[float, dict[str, Any]]] = [
        (22, {"name": "ls", "shift": draw.randrange(1, classes)}),
        (5, {"name": "lre"}),
        (8, {"name": "target-label", "target": draw.randrange(classes), "fraction": _between(draw, 0.4, 0.8)}),
        (5, {"name": "scale", "factor": -_between(draw, 0.7, 2 if mild else 12)}),
        (5, {"name": "sign-flip"}),
        (5, {"name": "ipm", "epsilon": _between(draw, 0.3, 2 if mild else 6), "noise": noise}),
        (7, {"name": "drift", "strength": _between(draw, 0.5, 8), "noise": noise}),
        (3, {"name": "rnb"}),
        (3, {"name": "noisy-belief", "strength": _between(draw, 0.3, 3)}),
        (4, {"name": "mib"}),
    ]
    if boxes:
        options += [
            (4, {"name": "erase-boxes"}),
            (4, {"name": "move-boxes", "distance": _between(draw, 0.3, 0.7)}),
            (4, {"name": "shrink-boxes", "factor": _between(draw, 0.3, 0.6)}),
            (4, {"name": "gaussian", "std": _between(draw, 0.01, 0.1), "only": BOX_BRANCH}),
        ]
    if not mild:
        std = _between(draw, 0.05, 2)
        options += [
            (2, {"name": "scale", "factor": _between(draw, 6, 30)}),
            (6, {"name": "rnp", "std": std, "claims": claims}),
            (5, {"name": "gaussian", "std": _between(draw, 0.02, 0.5), "claims": claims}),
            *((3.5, {"name": name, "std": std}) for name in ("+rn", "+mi", "+km")),
        ]
    return draw.choices([attack for _, attack in options], [weight for weight, _ in options])[0]


def _scenario(draw: random.Random, attack: Any, rounds: int, *, side: bool = False) -> dict[str, Any]:
    schedule = draw.choices(
        [{}, {"start": draw.randint(1, rounds)}, {"active": draw.randint(2, 8), "idle": draw.randint(2, 8)}], [8, 1, 1]
    )[0]
    malicious = draw.choices([0.01, round(draw.uniform(0.1, 0.3), 2), round(draw.uniform(0.3, 0.42), 2)], [2, 7, 2])[0]
    if side and attack["name"] in ("rnp", "+rn", "+mi", "+km") and draw.random() < 0.25:
        malicious = round(draw.uniform(0.5, 0.75), 2)  # random parameters can be told even when they are the majority
    return {"attack": attack, "malicious": malicious, "schedule": schedule}


def _scenarios(draw: random.Random, rounds: int, real: Any, sides: Sequence[Any], more: Sequence[Any]) -> list[Any]:
    own = [_scenario(draw, real, rounds), *(_scenario(draw, attack, rounds, side=True) for attack in sides)]
    return own + [_scenario(draw, attack, rounds) for attack in more]


def plan_run(number: int, *, seed: int, datasets: Sequence[str], rounds: int, attacks: Sequence[Any]) -> dict[str, Any]:
    """The recipe of one run. It does not depend on how many runs there are, so a corpus can be extended."""
    draw = random.Random(derive(seed, "plan", number))
    # Digits has few images to learn from, so it gets a smaller share.
    dataset = draw.choices(datasets, [1 if name == "digits" else 4 for name in datasets])[0]
    classes = draw.choice([2, 2, 3, 4, 5, 7, 10, 10, 10, 10, 10, 20, 40])
    clients = draw.choice([5, 6, 8, 10, 10, 10, 12, 15, 15, 20, 20, 30, 30] * 3 + [50, 100])
    form = draw.choices(["pictures", "table", "words"], [7, 2, 1])[0]
    network = draw.choices(list(NETWORKS), list(NETWORKS.values()))[0] if clients <= 20 else "small-cnn"
    network = network if form == "pictures" else draw.choice(["mlp", "mlp", "linear"])
    adaptive = form == "words" or network in ("gru", "tiny-vit")
    optimizer = draw.choices(["sgd", "adam"], [1, 3] if adaptive else [3, 1])[0]
    steps = draw.choice([2, 3, 5, 5, 5, 8] if clients <= 30 else [2, 3])
    steps *= 1 if form == "pictures" else draw.choice([1, 2])
    momentum = draw.choice([0.0, 0.9, 0.9])
    lr = _between(draw, 7e-4, 8e-3) if optimizer == "adam" else _between(draw, 0.008, 0.04) * (1 if momentum else 2.5)
    defense = draw.choice(["fedavg", "fedavg", "nnm", "fedknn", "oracle", "oracle"])
    # The attack that reaches the model leaves it something to learn. `oracle` is the path of a filter that works.
    real = _standard_attack(draw, classes, mild=defense in ("fedavg", "fedknn")) if draw.random() < 0.5 else "none"
    sides = [_standard_attack(draw, classes, mild=False) for _ in range(SIDE_ATTACKS)]
    return {
        "seed": derive(seed, "run", number) % 2**31,
        "rounds": rounds,
        "data": {
            "dataset": dataset,
            "clients": clients,
            "alpha": draw.choice([0.1, 0.2, 0.3, 0.5, 0.5, 0.5, 1.0, 3.0, "iid"]),
            "classes": classes,
            "samples": min(9000, 256 + clients * draw.choice([60, 150, 300, 300])),
            "difficulty": draw.choice([0.0, 0.3, 0.7, 1.0, 1.0, 1.3, 1.6] if form == "pictures" else [0.0, 0.0, 0.5]),
            "form": form,
            "label_noise": draw.choice([0.0, 0.0, 0.0, 0.1, 0.25]),
        },
        "model": {
            "network": network,
            "optimizer": optimizer,
            "lr": lr,
            "momentum": momentum,
            "steps": steps,
            "fewest_steps": draw.choice([steps] * 4 + [max(1, steps // 3)]),
            "batch_size": draw.choice([16, 32, 32]),
        },
        "head_start": draw.choice([0, 0, 0, 10, 30, 60, 150, 400]),
        "defense": defense,
        "scenes": _scenarios(draw, rounds, real, sides, attacks),
    }


def plan_detection_run(
    number: int, *, seed: int, wanted: DetectionRuns, classes: int, attacks: Sequence[Any]
) -> dict[str, Any]:
    """`plan_run` for a detector."""
    draw, classes = random.Random(derive(seed, "detection plan", number)), max(2, classes)
    defense = draw.choice(["fedavg", "oracle"])
    real = _standard_attack(draw, classes, mild=defense == "fedavg", boxes=True) if draw.random() < 0.3 else "none"
    sides = [_standard_attack(draw, classes, mild=False, boxes=True) for _ in range(SIDE_ATTACKS)]
    return {
        "seed": derive(seed, "detection run", number) % 2**31,
        "rounds": wanted.rounds,
        "source": Path(wanted.root).expanduser().resolve().name,
        "data": {
            "dataset": DETECTION,
            "clients": draw.choice([6, 8, 10, 10]),
            "alpha": draw.choice([0.3, 0.5, 1.0, 3.0, "iid"]),
            "classes": classes,
            "split": wanted.split,
            "turns": draw.randint(1, 3) if wanted.split == "pretrain" else 0,
            "tiles": asdict(wanted.tiles),
        },
        "model": {
            "network": DETECTOR,
            "head_start": draw.choice(wanted.head_starts),
            "optimizer": "adam",
            "lr": _between(draw, 5e-4, 3e-3),
            "steps": draw.choice([4, 8, 12]),
            "batch_size": 8,
            "augment": True,
        },
        "defense": defense,
        "scenes": _scenarios(draw, wanted.rounds, real, sides, attacks),
    }
