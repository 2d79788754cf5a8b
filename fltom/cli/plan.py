"""What each run of a corpus is: a whole federation and some attacks, all drawn from the run's number."""

import random
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

from fltom.cli.plan_attacks import between, draw_attack, draw_scenario
from fltom.cli.plan_clients import draw_admissions, draw_quirks, draw_server, draw_training
from fltom.core.seeds import derive
from fltom.datamodules.detection.tiling import Tiling
from fltom.datamodules.federated import DETECTION
from fltom.datamodules.generated import GENERATED

PERCEPTRON, DETECTOR = "fltom.tasks.models.tabular.perceptron", "yolov5n"
COHORTS = [1, 2, 2, 3, 3, 4, 4, 4, 5, 6, 7, 8, 8, 10, 10, 10, 10, 10, 10, 12, 15, 15, 20, 20, 30, 30, 30, 30, 50, 100]
WORK = 2000  # that a run may take, in steps of a perceptron; a costlier run has fewer rounds
# A run's rounds are much alike, so many short runs teach more than a few long ones. A head start shows a trained model.
ROUNDS = [3, 4, 4, 4, 5, 5, 6, 6, 6, 8, 8, 10, 12, 16, 24, 100]
DETECTION_SIDES = 6


class Kind(NamedTuple):
    """A kind of federation. `cost` is that of a step, beside a perceptron's; `adam` is how likely that optimizer is."""

    weight: float
    task: str
    form: str
    networks: tuple[str, ...] = (PERCEPTRON,)
    cost: float = 1
    adam: float = 0.25


KINDS = [
    Kind(14, "classification", "clusters"),
    Kind(10, "classification", "teacher"),
    Kind(9, "classification", "documents", adam=0.8),
    Kind(12, "regression", "teacher"),
    Kind(5, "multi-label", "teacher", adam=0.5),
    Kind(3, "tokens", "text", ("lstm",), cost=3),
    Kind(7, "classification", "table"),
    Kind(13, "classification", "pictures", ("mlp", "mlp", PERCEPTRON, PERCEPTRON)),
    Kind(20, "classification", "pictures", ("small-cnn",) * 5 + ("batchnorm-cnn",) * 2 + ("plain-cnn",), cost=2),
    Kind(3, "classification", "pictures", ("tiny-resnet",), cost=8),
    Kind(4, "classification", "pictures", ("tiny-vit", "tiny-vit", "gru"), cost=6, adam=0.5),
    Kind(2.5, "segmentation", "pictures", ("unet",), cost=5, adam=0.8),
]


Recipe = dict[str, Any]
Federation = Callable[[Kind, Sequence[int]], Recipe]  # draws one of this kind, with one of these cohorts
Planned = tuple[Recipe, Callable[[], list[tuple[Any, float]]]]  # and what draws its attacks, with their shares

CLASSIFIERS = [it for it in KINDS if it.task == "classification"]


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
        weights: They begin from this file, such as an earlier run's model.safetensors, and not from random weights.
    """

    root: str = "data"
    runs: int = 0
    rounds: int = 8
    split: Literal["pretrain", "train"] = "pretrain"
    tiles: Tiling = Tiling(size=64, scale=0.8, background=0.03)  # noqa: RUF009 (it is frozen)
    head_starts: tuple[int, ...] = (1000,)
    weights: str | None = None


def draw_kind(draw: random.Random, kinds: Sequence[Kind], favour: Callable[[Kind], float]) -> Kind:
    return draw.choices(kinds, [it.weight * favour(it) for it in kinds])[0]


def is_hard(data: Recipe, samples_each: int) -> bool:
    return data["classes"] > 4 and data["difficulty"] > 0.5 and samples_each * data["clients"] < data["samples"]


def _network(draw: random.Random, kind: Kind) -> Any:
    if (name := draw.choice(kind.networks)) != PERCEPTRON:
        return name
    widths = draw.choice([[], [], [16]] if kind.form == "documents" else [[], [32], [64], [32, 32], [64, 64], [64, 64]])
    frozen = {"widths": [64, 64], "rank": draw.choice([0, 2, 4])}
    variants: list[Any] = [{}, {"norm": "batch"}, {"norm": "layer"}, {"dropout": 0.2}, frozen]
    more = draw.choices(variants, [58, 20, 5, 4, 13])[0]
    return {"class_path": name, "init_args": {"widths": widths} | ({} if kind.form == "documents" else more)}


def _data(draw: random.Random, kind: Kind, clients: int, datasets: Sequence[str]) -> dict[str, Any]:
    choices = {
        "regression": [1, 1, 1, 2, 4],
        "tokens": [12, 24, 40, 64],
        "multi-label": [3, 5, 10],
        "segmentation": [2, 4, 10],
    }
    many = [2, 2, 2, 3, 4, 5, 5, 7, 10, 10, 10, 20] if kind.form != "pictures" else [2, 2, 3, 5, 7, *[10] * 13, 20, 40]
    proxy, size = draw.choice([64, 128, 256, 256, 256, 600]), draw.choice([10, 30, 60, 100, 200, 300, 300, 600, 1000])
    data: dict[str, Any] = {
        "task": kind.task,
        "form": kind.form,
        "classes": draw.choice(choices.get(kind.task, [2, 2, 2, 2, 3, 5] if kind.form == "teacher" else many)),
        "alpha": draw.choice([0.1, 0.2, 0.3, 0.5, 0.5, 0.5, 0.5, 1.0, 3.0, "iid", "iid"]),
        "clients": clients,
        "proxy": proxy,
        "samples": proxy + min(9000, max(60, clients * size)),
    }
    if kind.form in ("pictures", "table"):
        # Digits has few images to learn from, so it gets a smaller share.
        data["dataset"] = draw.choices(datasets, [1 if name == "digits" else 3 for name in datasets])[0]
        hard = kind.cost > 1 and kind.form == "pictures"
        data["difficulty"] = draw.choice([0.0, 0.3, 0.7, 0.7, 1.0, 1.0, 1.3] if hard else [0.0, 0.0, 0.0, 0.5, 1.0])
        return data | {"label_noise": draw.choice([0.0, 0.0, 0.0, 0.0, 0.1, 0.25])}
    divided = draw.random() < {"clusters": 0.3, "documents": 0.2, "sentences": 0.2}.get(kind.form, 0.6)
    sites = between(draw, 0.1, 5 if kind.task == "regression" else 1.5) if divided else None
    width = draw.choice([300, 600, 1200] if kind.form in ("documents", "sentences") else [5, 8, 13, 20, 32, 64])
    return data | {"dataset": GENERATED, "width": width, "difficulty": between(draw, 0.1, 1.5), "sites": sites}


def _scenarios(draw: random.Random, recipe: dict[str, Any], sides: int, more: Sequence[Any]) -> list[Any]:
    """The real one, in which half of the federations have no attacker; and those on the side."""
    data, network, rounds = recipe["data"], recipe["model"]["network"], recipe["rounds"]
    cohort, anchors = data.get("clients_per_round", data["clients"]), recipe["anchors"]
    linear_end = isinstance(network, dict) or network == "mlp" or network.endswith("cnn")

    def attack(*, side: bool) -> dict[str, Any]:
        return draw_attack(draw, recipe["task"], data["classes"], side=side, linear_end=linear_end)

    real = attack(side=False) if draw.random() < 0.5 and cohort > 1 else "none"
    others = [attack(side=True) for _ in range(sides)]
    scenarios = [draw_scenario(draw, real, rounds, cohort, anchored=any(anchors.values()))]
    return scenarios + [draw_scenario(draw, it, rounds, cohort, anchored=False) for it in (*others, *more)]


def draw_federation(
    draw: random.Random, kind: Kind, cohorts: Sequence[int], datasets: Sequence[str], rounds: int
) -> dict[str, Any]:
    cohort = draw.choice([it for it in cohorts if it * kind.cost <= 100])
    clients = min(200, cohort * draw.choice([2, 4, 10, 20])) if draw.random() < 0.15 else cohort
    data, network = _data(draw, kind, clients, datasets) | {"clients_per_round": cohort}, _network(draw, kind)
    size, most_steps = (data["samples"] - data["proxy"]) / clients, max(3, int(400 / cohort / kind.cost))
    pace = {"documents": 5, "sentences": 3, "text": 8}.get(kind.form, 0.5 if kind.task == "regression" else 1)
    model = draw_training(draw, adam=kind.adam, pace=pace, size=size, most_steps=most_steps)
    model |= {"clip_norm": 1.0} if kind.form == "text" else {}
    steps = model.get("steps") or model["epochs"] * size / model["batch_size"]
    affordable = max(6, int(WORK / (cohort * kind.cost * (steps + 1))))
    rounds = min(rounds, affordable, draw.choice(ROUNDS))
    sole = kind.task == "classification" and min(data["classes"], clients) > 2 and data.get("sites") is None
    trusted = min(draw.choice([1, 2, 2, 3]), clients // 4) if draw.random() < 0.25 else 0
    return {
        "rounds": rounds,
        "task": kind.task,
        "data": data,
        "quirks": draw_quirks(
            draw,
            model,
            cohort=cohort,
            rounds=rounds,
            may_be_sole=sole,
            has_values=kind.form not in ("sentences", "text"),
        ),
        "model": model | {"network": network},
        "server": draw_server(draw),
        "head_start": int(draw.choice([0] * 4 + [10, 20, 40, 80, 150, 300, 600]) / max(1, kind.cost / 2)),
        "anchors": {"trusted": trusted, "labels": kind.task == "classification" and draw.random() < 0.15},
        "admissions": [draw_admissions(draw, rounds, filtered=it) for it in (False, True)],
    }


def plan_run(number: int, *, seed: int, datasets: Sequence[str], rounds: int, attacks: Sequence[Any]) -> dict[str, Any]:
    """The recipe of one run. It does not depend on how many runs there are, so a corpus can be extended."""
    draw = random.Random(derive(seed, "plan", number))
    kind = draw.choices(KINDS, [it.weight for it in KINDS])[0]
    recipe = {"seed": derive(seed, "run", number) % 2**31} | draw_federation(draw, kind, COHORTS, datasets, rounds)
    # The honest clients' training serves every scenario, so a costly run gets more of them.
    sides = (2 if recipe["rounds"] < 16 else 1) + (kind.cost > 1) + (kind.cost > 4)
    return recipe | {"scenes": _scenarios(draw, recipe, sides, attacks)}


def plan_detection_run(
    number: int, *, seed: int, wanted: DetectionRuns, classes: int, attacks: Sequence[Any]
) -> dict[str, Any]:
    """`plan_run` for a detector."""
    draw, classes = random.Random(derive(seed, "detection plan", number)), max(2, classes)
    recipe = {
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
            "lr": between(draw, 5e-4, 3e-3),
            "steps": draw.choice([4, 8, 12]),
            "batch_size": 8,
            "augment": True,
            **({"weights": wanted.weights} if wanted.weights else {}),
        },
        "task": DETECTION,
        "anchors": {},
        "admissions": [draw_admissions(draw, wanted.rounds, filtered=it) for it in (False, True)],
    }
    return recipe | {"scenes": _scenarios(draw, recipe, DETECTION_SIDES, attacks)}
