"""The kinds of task, each with the models that learn it."""

from collections.abc import Sequence
from dataclasses import dataclass
from random import Random
from typing import Any

from fltom.pretraining import networks
from fltom.pretraining.prior.distributions import Distribution, OneOf, always, weighted

Network = str | dict[str, Any]

PERCEPTRON = "fltom.tasks.models.tabular.perceptron"


def perceptron(random: Random) -> Network:
    """From a linear model to two hidden layers, which may be normalised, have dropout, or be frozen under LoRA."""
    widths = random.choice([[], [32], [64], [32, 32], [64, 64], [64, 64]])
    variant: OneOf[dict[str, Any]] = weighted(
        (58, {}),
        (20, {"norm": "batch"}),
        (5, {"norm": "layer"}),
        (4, {"dropout": 0.2}),
        (13, {"widths": [64, 64], "rank": random.choice([0, 2, 4])}),
    )
    return {"class_path": PERCEPTRON, "init_args": {"widths": widths} | variant(random)}


def shallow_perceptron(random: Random) -> Network:
    return {"class_path": PERCEPTRON, "init_args": {"widths": random.choice([[], [], [16]])}}


def normalised_perceptron(random: Random) -> Network:
    widths = random.choice([[32], [64], [32, 32]])
    return {
        "class_path": PERCEPTRON,
        "init_args": {"widths": widths, "norm": random.choice(["batch", "batch", "layer"])},
    }


def deep_perceptron(random: Random) -> Network:
    size = {"width": random.choice([32, 64, 128]), "blocks": random.choice([2, 3, 4, 6])}
    return {"class_path": f"{networks.__name__}.deep_perceptron", "init_args": size}


def shallow_cnn(random: Random) -> Network:
    return {"class_path": f"{networks.__name__}.shallow_cnn", "init_args": {"width": random.choice([4, 8, 16])}}


def tuned_head(random: Random) -> Network:
    head = {"hidden": random.choice([0, 32, 64]), "batch_norm": random.random() < 0.6}
    return {"class_path": f"{networks.__name__}.tuned_head", "init_args": head}


FEW_CLASSES = OneOf([2, 2, 2, 2, 3, 5])
SOME_CLASSES = OneOf([2, 2, 2, 3, 4, 5, 5, 7, 10, 10, 10, 20])
MOSTLY_TEN = weighted((2, 2), (1, 3), (1, 5), (1, 7), (14, 10), (0.7, 20), (0.5, 40))


@dataclass(frozen=True)
class Kind:
    """
    Attributes:
        form: Of the data: `pictures` or a `table` from a data set, or one that `GeneratedData` draws.
        cost: That of a step, beside a perceptron's.
        adam: How likely that optimizer is.
        pace: What the usual learning rate is multiplied by.
    """

    task: str
    form: str
    network: Distribution[Network] = perceptron
    classes: Distribution[int] = SOME_CLASSES
    cost: float = 1
    adam: float = 0.25
    pace: float = 1


_CNNS = weighted((5, "small-cnn"), (3, "batchnorm-cnn"), (0.7, "plain-cnn"))

CLUSTERS = Kind("classification", "clusters")
TEACHER = Kind("classification", "teacher", classes=FEW_CLASSES)
DOCUMENTS = Kind("classification", "documents", shallow_perceptron, adam=0.8, pace=5)
SENTENCES = Kind("classification", "sentences", always("lstm"), cost=3, adam=0.9, pace=3)
TABLE = Kind("classification", "table")
PIXELS = Kind("classification", "pictures", classes=MOSTLY_TEN)
NORMALISED = Kind("classification", "pictures", normalised_perceptron, MOSTLY_TEN)
MLP = Kind("classification", "pictures", always("mlp"), MOSTLY_TEN)
FROZEN_BODY = Kind("classification", "pictures", tuned_head, MOSTLY_TEN, adam=0.4)
CNN = Kind("classification", "pictures", _CNNS, MOSTLY_TEN, cost=2)
SHALLOW = Kind("classification", "pictures", shallow_cnn, MOSTLY_TEN, cost=2, adam=0.1, pace=0.5)
DEEP = Kind("classification", "pictures", deep_perceptron, MOSTLY_TEN, cost=3, adam=0.15, pace=0.8)
RESNET = Kind("classification", "pictures", always("tiny-resnet"), MOSTLY_TEN, cost=7)
ATTENTION = Kind("classification", "pictures", OneOf(["tiny-vit", "tiny-vit", "gru"]), MOSTLY_TEN, cost=6, adam=0.5)
REGRESSION = Kind("regression", "teacher", classes=OneOf([1, 1, 1, 1, 2, 4]), pace=0.5)
ONE_QUANTITY = Kind("regression", "teacher", always("mlp"), always(1), adam=0.15, pace=0.6)
LABELS = Kind("multi-label", "teacher", classes=OneOf([3, 5, 10]), adam=0.5)
COLLAGES = Kind("multi-label", "pictures", _CNNS, OneOf([3, 5, 10, 10]), cost=2, adam=0.8)
MASKS = Kind("segmentation", "pictures", always("unet"), OneOf([2, 4, 10]), cost=5, adam=0.8)
LANGUAGE = Kind("tokens", "text", always("lstm"), OneOf([12, 24, 40, 64]), cost=3, pace=8)

_EVERY_KIND = [
    (14, CLUSTERS),
    (10, TEACHER),
    (8, DOCUMENTS),
    (6, TABLE),
    (7, PIXELS),
    (8, MLP),
    (3, FROZEN_BODY),
    (16, CNN),
    (2, DEEP),
    (1, RESNET),
    (2, ATTENTION),
    (1, SENTENCES),
    (11, REGRESSION),
    (3, LABELS),
    (3, COLLAGES),
    (2, MASKS),
    (3, LANGUAGE),
]


def among(tasks: Sequence[str] = (), most_cost: float = 100) -> OneOf[Kind]:
    """The usual mixture of kinds, narrowed to these tasks and this cost."""
    return weighted(
        *(
            (weight, kind)
            for weight, kind in _EVERY_KIND
            if kind.task in (tasks or [kind.task]) and kind.cost <= most_cost
        )
    )


ANY_KIND = among()
CHEAP_CLASSIFIER = among(["classification"], most_cost=2)
