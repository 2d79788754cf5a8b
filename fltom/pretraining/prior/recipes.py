"""One draw from the prior: all that decides a run of a corpus. It follows from the seed and the run's number."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from random import Random
from typing import Any, Literal

from fltom.core.seeds import derive
from fltom.datamodules.detection.tiling import Tiling
from fltom.datamodules.federated import DETECTION
from fltom.pretraining.data.generated import GENERATED
from fltom.pretraining.prior import clients, threats
from fltom.pretraining.prior.clients import Options
from fltom.pretraining.prior.distributions import LogUniform, OneOf, Uniform, always, weighted
from fltom.pretraining.prior.kinds import Kind, Network
from fltom.pretraining.prior.settings import MIXTURE, Reads, Setting
from fltom.pretraining.prior.threats import LABEL_SHIFT, NOBODY, QUIET, WRONG_DATA, Threat, Victim

WORK = 3000  # that a run may take, in steps of a perceptron; a costlier run has fewer rounds
ROUND_WORK = 400  # likewise for one round; a costlier one has fewer steps
MOST_SAMPLES = 9000


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """Each of its dicts holds the arguments of one class.

    Attributes:
        setting: The name of the distribution that it was drawn from.
        data: Of `GeneratedData`, `VariedData` or `VariedTiles`.
        model: Of `CorpusModule`.
        anchors: Of `FLToM`.
        admissions: Of `Exploration`: without a reasoner, and with one.
        scenarios: The real attack, and those on the side: each with its share of the clients and its schedule.
        source: The name of a detector's data.
    """

    setting: str
    seed: int
    rounds: int
    task: str
    data: Options
    model: Options
    admissions: list[Options]
    scenarios: list[Options]
    reads: Reads = "weights"
    quirks: list[Options] = field(default_factory=list)
    server: Options = field(default_factory=dict)
    anchors: Options = field(default_factory=dict)
    replays: list[Options] = field(default_factory=list)
    marks: Options | None = None
    season: Options | None = None
    source: str | None = None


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


def _data(random: Random, setting: Setting, kind: Kind, cohort: int, datasets: Sequence[str]) -> Options:
    count = min(200, cohort * random.choice([2, 4, 10, 20])) if setting.sampled(random) else cohort
    proxy = random.choice([64, 128, 256, 256, 256, 600, 1200])
    data: Options = {
        "task": kind.task,
        "form": kind.form,
        "classes": (setting.classes or kind.classes)(random),
        "alpha": setting.alpha(random),
        "clients": count,
        "clients_per_round": cohort,
        "proxy": proxy,
        "samples": proxy + min(MOST_SAMPLES, max(60, count * setting.samples(random))),
    }
    if kind.form in ("pictures", "table"):
        dataset = OneOf(datasets, [1 if name == "digits" else 3 for name in datasets])  # digits has few images
        noise = weighted((8, 0.0), (1, 0.1), (1, 0.25))
        return data | {
            "dataset": dataset(random),
            "difficulty": setting.difficulty(random),
            "label_noise": noise(random),
            "lopsided": setting.lopsided(random),
            "detail": setting.detail(random) if setting.detail else None,
        }
    if setting.tails:
        data["tails"] = setting.tails(random)
    regression, has_words = kind.task == "regression", kind.form in ("documents", "sentences")
    return data | {
        "dataset": GENERATED,
        "width": random.choice([300, 600, 1200] if has_words else [5, 8, 13, 13, 20, 32, 64]),
        "difficulty": LogUniform(0.1, 1.5)(random),
        "sites": setting.site_gap(random) * (3 if regression else 1) if setting.divided(random) else None,
        "skewed": regression and random.random() < 0.3,
    }


def _training(random: Random, setting: Setting, kind: Kind, data: Options) -> tuple[Options, int]:
    """How the clients train, and how many rounds of that a run can afford."""
    samples, cohort = (data["samples"] - data["proxy"]) / data["clients"], data["clients_per_round"]
    if setting.single_gradient:
        model = clients.single_gradient(random)
    else:
        most_steps = max(3, int(ROUND_WORK / cohort / kind.cost))
        wanted, by_epochs = setting.steps(random), setting.by_epochs(random)
        model = clients.training(
            random, kind, samples=samples, steps=wanted, most_steps=most_steps, by_epochs=by_epochs
        )
    steps = model.get("steps") or model["epochs"] * samples / model["batch_size"]
    start = {"central_steps": int(setting.head_start(random) / max(1, kind.cost / 2)), "own_heads": setting.own_heads}
    return model | start | {"network": kind.network(random)}, max(4, int(WORK / (cohort * kind.cost * (steps + 1))))


def _quirks(random: Random, setting: Setting, data: Options, model: Options, rounds: int) -> list[Options]:
    is_dealt = data["task"] == "classification" and data.get("sites") is None and data["alpha"] != "sorted"
    may_be_sole = is_dealt and min(data["classes"], data["clients"]) > 2
    found = clients.quirks(random, model, cohort=data["clients_per_round"], rounds=rounds, may_be_sole=may_be_sole)
    if setting.own_optimizers:
        found.append({"share": Uniform(0.1, 0.5)(random), "optimizer": "adam", "lr": LogUniform(2e-3, 2e-2)(random)})
    if (share := setting.scanners(random)) and data["form"] not in ("sentences", "text"):
        found.append({"share": share, "input_shift": LogUniform(0.3, 1.8)(random)})
    return found


def _anchors(random: Random, setting: Setting, data: Options) -> Options:
    anchor = setting.anchor(random)
    if anchor == "trusted" and data["clients"] > 1:
        return {"trusted": min(random.choice([1, 2, 2, 3]), max(1, data["clients"] // 4))}
    return {"labels": True} if anchor == "labels" and data["task"] == "classification" else {}


def _replays(random: Random) -> list[Options]:
    """Each camp shifts the other's labels, so either may be the one with the anchor."""
    trusted = [{"trusted": random.choice([1, 2, 2, 2, 3]), "swapped": swapped} for swapped in (True, False)]
    return [*trusted, {"labels": True, "swapped": random.random() < 0.6}]


def _scenario(random: Random, threat: Threat, victim: Victim, rounds: int, cohort: int) -> Options:
    schedule = threat.schedule(random, rounds)
    if cohort == 1:  # it is the whole federation, so it begins honest
        schedule = {"start": random.randint(2, 2 + rounds // 2), "active": random.randint(2, 8), "idle": 8}
    return {"attack": threat.attack(random, victim), "malicious": threat.share(random), "schedule": schedule}


def _given(attacks: Sequence[Any]) -> list[Threat]:
    return [Threat(lambda random, victim, attack=attack: attack).by(0.15, 0.35) for attack in attacks]  # type: ignore[misc]


def _ends_in_linear_layers(network: Network) -> bool:
    name = network if isinstance(network, str) else network["class_path"]
    return name == "mlp" or name.endswith(("cnn", ".perceptron"))


def draw_recipe(
    number: int,
    *,
    seed: int,
    datasets: Sequence[str],
    most_rounds: int,
    attacks: Sequence[Any] = (),
    settings: Sequence[str] = tuple(MIXTURE),
) -> Recipe:
    """It does not depend on how many runs there are, so a corpus can be extended. `attacks` are more for the side."""
    random = Random(derive(seed, "recipe", number))
    name = OneOf(settings, [MIXTURE[name].weight for name in settings])(random)
    setting = MIXTURE[name]
    kind = setting.kind(random)
    if setting.own_optimizers:
        kind = replace(kind, adam=0)
    cohort = random.choice([size for size in setting.cohort.options if size * kind.cost <= 100])
    data = _data(random, setting, kind, cohort, datasets)
    model, affordable = _training(random, setting, kind, data)
    rounds, reads = min(most_rounds, affordable, setting.rounds(random)), setting.reads(random)
    victim = Victim(kind.task, kind.form, data["classes"], _ends_in_linear_layers(model["network"]), reads == "weights")
    real = setting.real(random) if cohort > 1 else NOBODY
    planned = [real, *(side(random) for side in setting.sides), *_given(attacks)]
    season = {"clients": clients.SOME_CLIENTS(random), "inputs": LogUniform(0.15, 0.5)(random)}
    return Recipe(
        setting=name,
        seed=derive(seed, "run", number) % 2**31,
        rounds=rounds,
        task=kind.task,
        data=data,
        model=model,
        reads=reads,
        quirks=_quirks(random, setting, data, model, rounds),
        server=clients.server_optimizer(random, setting.adaptive_server(random)),
        anchors=_anchors(random, setting, data),
        admissions=clients.admissions(random, rounds),
        replays=_replays(random) if setting.replayed else [],
        marks=threats.marks(random, kind.form) if setting.marks(random) else None,
        season=season | {"round": random.randint(2, 1 + rounds)} if setting.season(random) else None,
        scenarios=[_scenario(random, threat, victim, rounds, cohort) for threat in planned],
    )


_ON_A_DETECTOR = [
    weighted((2, NOBODY), (1, LABEL_SHIFT.by(0.1, 0.35))),
    always(LABEL_SHIFT.by(0.1, 0.35)),
    always(WRONG_DATA),
    always(QUIET),
    weighted((1, QUIET), (1, threats.BLATANT)),
]


def draw_detection_recipe(
    number: int, *, seed: int, wanted: DetectionRuns, classes: int, attacks: Sequence[Any] = ()
) -> Recipe:
    """`draw_recipe` for a detector, whose data is not one of the built-in sets."""
    random, classes = Random(derive(seed, "detection recipe", number)), max(2, classes)
    count = random.choice([6, 6, 8, 10])
    victim = Victim(DETECTION, "pictures", classes, linear_end=False, has_weights=True)
    planned = [*(threat(random) for threat in _ON_A_DETECTOR), *_given(attacks)]
    return Recipe(
        setting="detector",
        seed=derive(seed, "detection run", number) % 2**31,
        rounds=wanted.rounds,
        task=DETECTION,
        source=Path(wanted.root).expanduser().resolve().name,
        data={
            "dataset": DETECTION,
            "clients": count,
            "alpha": random.choice([0.3, 0.5, 1.0, 3.0, 3.0, "iid"]),
            "classes": classes,
            "split": wanted.split,
            "turns": random.randint(1, 3) if wanted.split == "pretrain" else 0,
            "tiles": asdict(wanted.tiles),
        },
        model={
            "network": "yolov5n",
            "head_start": random.choice(wanted.head_starts),
            "weights": wanted.weights,
            "optimizer": "adam",
            "lr": LogUniform(7e-4, 3e-3)(random),
            "steps": random.choice([3, 4, 5, 8]),
            "batch_size": 8,
            "augment": True,
        },
        admissions=clients.admissions(random, wanted.rounds),
        scenarios=[_scenario(random, threat, victim, wanted.rounds, count) for threat in planned],
    )
