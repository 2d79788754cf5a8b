"""Further series of runs, each of a case that is hard and too rare among the ordinary runs to be learned from them."""

import random
from collections.abc import Sequence
from functools import partial
from typing import Any

from fltom.cli import plan_backdoors
from fltom.cli.plan import CLASSIFIERS, KINDS, Federation, Kind, Planned, Recipe, draw_federation, draw_kind, is_hard
from fltom.cli.plan_attacks import between, blatant, draw_scenario, on_data, one_of, quiet
from fltom.cli.plan_clients import draw_admissions
from fltom.core.seeds import derive


def _contested(draw: random.Random, federation: Federation) -> Planned:
    """Nobody or many shift their labels. On the side, some poison their data, and one its weights."""
    kind = draw_kind(draw, CLASSIFIERS, lambda it: 2 if it.form == "pictures" else 1)
    recipe = federation(kind, [8, 10, 10, 10, 12, 15, 15, 20, 20, 30, 30, 30])
    recipe["rounds"], classes = draw.choice([6, 8, 10, 12, 16]), recipe["data"]["classes"]
    recipe["anchors"] = draw.choices([{}, {"trusted": draw.choice([1, 2, 2, 3])}, {"labels": True}], [4, 4, 2])[0]
    recipe["head_start"] *= draw.random() < 0.4

    def attacks() -> list[tuple[Any, float]]:
        shift, lone = {"name": "ls", "shift": draw.randrange(1, classes)}, quiet(draw)
        shares = (0.35, 0.7) if recipe["anchors"] else (0.25, 0.44)
        return [
            (shift if draw.random() < 0.7 else "none", draw.uniform(*shares)),
            (one_of(draw, on_data(draw, "classification", classes)), draw.uniform(0.1, 0.44)),
            (lone[0][1] if draw.random() < 0.5 else one_of(draw, lone), 0.01),
        ]

    return recipe, attacks


def _targeted(draw: random.Random, federation: Federation) -> Planned:
    """One class is renamed, mostly in a good model, or a regression is biased."""
    kinds = [it for it in KINDS if it.cost <= 2 and it.task in ("classification", "regression")]
    while True:
        kind = draw_kind(draw, kinds, lambda it: 1.5 if it.task == "regression" else 1)
        recipe = federation(kind, [4, 6, 8, 10, 10, 10, 12, 15, 15, 20])
        data, regression = recipe["data"], kind.task == "regression"
        if (regression or 2 < data["classes"] <= 10) and data["samples"] > 100 * data["clients"]:
            break
    recipe["rounds"], data["difficulty"] = draw.choice([4, 5, 6, 8, 10, 12]), min(data["difficulty"], 0.5)
    if "sites" in data and draw.random() < 0.7:  # among sites with levels of their own, a bias is one more level
        data["sites"] = None
    recipe["head_start"] = draw.choice([0, 0, 0, 40, 300] if regression else [0, 100, 200, 300, 300, 600])

    def attack() -> Any:
        if regression:
            return {"name": "bias", "size": draw.choice([-1, 1]) * between(draw, 0.7, 3)}
        source, target = draw.sample(range(data["classes"]), 2)
        return {"name": "rename", "source": source, "target": target}

    def attacks() -> list[tuple[Any, float]]:
        planned = [attack() if draw.random() < 0.5 else "none", attack(), attack()]
        return [(it, draw.uniform(0.1, 0.35)) for it in planned]

    return recipe, attacks


def _anchored(draw: random.Random, federation: Federation) -> Planned:
    """A large minority shifts its labels, and the same uploads are screened again with an anchor in either camp."""
    kinds = [it for it in CLASSIFIERS if it.cost <= 2]
    while True:
        kind = draw_kind(draw, kinds, lambda it: 3 if it.cost > 1 else 1)
        recipe = federation(kind, [10, 15, 20, 20, 30, 30, 30])
        data = recipe["data"]
        if data["clients"] == data["clients_per_round"] and 100 * data["clients"] < data["samples"]:
            break
    recipe |= {"rounds": draw.choice([6, 8, 10, 12, 14]), "anchors": {}}
    recipe["head_start"] *= draw.random() < 0.2
    replays = [{"trusted": draw.choice([1, 2, 2, 2, 3]), "swapped": it} for it in (True, False)]
    recipe["replays"] = [*replays, {"labels": True, "swapped": draw.random() < 0.6}]

    def attacks() -> list[tuple[Any, float]]:
        shift = {"name": "ls", "shift": draw.randrange(1, data["classes"])}
        target = {
            "name": "target-label",
            "target": draw.randrange(data["classes"]),
            "fraction": between(draw, 0.4, 0.7),
        }
        side = (target, draw.uniform(0.15, 0.3)) if draw.random() < 0.6 else (quiet(draw)[0][1], 0.01)
        return [(shift, draw.uniform(0.28, 0.44)), side]

    return recipe, attacks


def _diverse(draw: random.Random, federation: Federation) -> Planned:
    """Sites are far apart, or an adaptive server overshoots. Only weights are poisoned, and only on the side."""
    kind = draw_kind(draw, [it for it in KINDS if it.cost == 1], lambda it: 5 if it.task == "regression" else 1)
    recipe = federation(kind, [4, 6, 10, 10, 10, 15, 20, 30, 50])
    data, regression = recipe["data"], kind.task == "regression"
    apart = "sites" in data and (regression or draw.random() < 0.5)
    if apart:
        data |= {"sites": between(draw, *((0.8, 8) if regression else (0.5, 2))), "skewed": draw.random() < 0.4}
        recipe["quirks"] = [it for it in recipe["quirks"] if "sole_class" not in it]
    if not apart or draw.random() < 0.35:
        recipe["server"] = {"optimizer": draw.choice(["fedadam", "fedyogi"]), "lr": between(draw, 0.005, 0.03)}
    recipe["rounds"] = draw.choice([6, 8, 10, 12, 16, 20])
    recipe["head_start"] *= draw.random() < 0.5
    return recipe, lambda: [("none", 0), (one_of(draw, quiet(draw) + blatant(draw, False)), draw.uniform(0.1, 0.3))]


def _skewed(draw: random.Random, federation: Federation) -> Planned:
    """The clean twin of `anchored`, mostly with few classes to a client. Without it, such a cohort means an attack."""
    kinds = [it for it in CLASSIFIERS if it.cost <= 2]
    while True:
        recipe = federation(draw_kind(draw, kinds, lambda it: 5 if it.cost > 1 else 1), [10, 15, 20, 20, 30, 30, 30])
        data = recipe["data"]
        if data["classes"] > 4 and 100 * data["clients"] < data["samples"]:
            break
    data["alpha"], recipe["rounds"] = (
        draw.choice([0.05, 0.1, 0.1, 0.1, 0.2, 0.3, 0.5]),
        draw.choice([8, 10, 12, 14, 20]),
    )
    recipe["head_start"] *= draw.random() < 0.6
    shift = {"name": "ls", "shift": draw.randrange(1, data["classes"])}
    return recipe, lambda: [("none", 0), *[(shift, draw.uniform(0.05, 0.25))] * (draw.random() < 0.5)]


def _outnumbered(draw: random.Random, federation: Federation) -> Planned:
    """On the side, a majority sends random parameters, so that the cohort's median is one of them."""
    recipe = federation(
        draw_kind(draw, [it for it in KINDS if it.cost <= 2], lambda it: it.cost), [4, 6, 10, 15, 20, 30]
    )
    recipe["rounds"] = draw.choice([1, 2, 3])

    def attack() -> Any:
        claims = {"name": "rnp", "claims": draw.choice(["matching", "matching", "honest"])}
        return (claims if draw.random() < 0.8 else {"name": "+km"}) | {"std": between(draw, 0.05, 2)}

    return recipe, lambda: [("none", 0), *((attack(), draw.uniform(0.5, 0.8)) for _ in range(2))]


def _unequal(draw: random.Random, federation: Federation) -> Planned:
    """The clean twin of the series with triggers: honest sites differ in size or inputs. One may shift its labels."""
    kinds = [it for it in CLASSIFIERS if it.cost <= 2]
    kind = draw_kind(draw, kinds, lambda it: 0.5 if it.cost > 1 else 2 if it.form == "pictures" else 1)
    while True:
        recipe = federation(kind, [15, 20, 30, 30] if kind.cost > 1 else [4, 4, 4, 5, 6, 8, 10, 10, 10, 10, 15])
        data, quirks = recipe["data"], [it for it in recipe["quirks"] if "sole_class" not in it]
        if kind.cost > 1 or "epochs" in recipe["model"] or draw.random() < 0.3:
            break
    if "sites" in data and draw.random() < 0.6:
        data["sites"], recipe["quirks"] = between(draw, 0.4, 1.5), quirks
    recipe["rounds"] = draw.choice([3, 4, 6] if kind.cost > 1 else [4, 6, 8, 12, 16])
    recipe["head_start"] *= draw.random() < 0.5
    shift = {"name": "ls", "shift": draw.randrange(1, data["classes"])}
    return recipe, lambda: [("none", 0), *[(shift, 0.01)] * (2 if kind.cost > 1 else draw.random() < 0.4)]


def _several_outputs(draw: random.Random, federation: Federation) -> Planned:
    """An image has several labels, or one for each pixel. Mostly nobody attacks."""
    kinds = Kind(1, "multi-label", "pictures", ("small-cnn", "small-cnn", "batchnorm-cnn", "mlp"), 2, 0.8), KINDS[-1]
    recipe = federation(draw.choices(kinds, [3, 2])[0], [4, 6, 8, 10, 10, 10, 15, 20])
    recipe["rounds"], data = draw.choice([4, 6, 8, 10]), recipe["data"]
    data["difficulty"] *= draw.random() < 0.4
    shift = {"name": "ls", "shift": draw.randrange(1, data["classes"])}
    return recipe, lambda: [(it, draw.uniform(0.1, 0.3)) for it in ("none" if draw.random() < 0.7 else shift, shift)]


def _deep(draw: random.Random, federation: Federation) -> Planned:
    """A ResNet or a ViT that has learned little yet, on hard images. Nobody or a minority shifts its labels."""
    kind = draw.choice([it for it in CLASSIFIERS if it.cost > 2])
    while True:
        recipe = federation(kind, [6, 8, 10, 10, 10, 12])
        data = recipe["data"]
        if is_hard(data, 100):
            break
    recipe["rounds"], recipe["head_start"] = draw.choice([3, 4, 6, 8]), recipe["head_start"] * (draw.random() < 0.4)

    def attacks() -> list[tuple[Any, float]]:
        real, side = ({"name": "ls", "shift": draw.randrange(1, data["classes"])} for _ in range(2))
        return [(it, draw.uniform(0.1, 0.3)) for it in (real if draw.random() < 0.5 else "none", side)]

    return recipe, attacks


SERIES = {
    "contested": _contested,
    "targeted": _targeted,
    "anchored": _anchored,
    "diverse": _diverse,
    "skewed": _skewed,
    "outnumbered": _outnumbered,
    "backdoored": plan_backdoors.backdoored,
    "adaptive": plan_backdoors.adaptive,
    "outputs": _several_outputs,
    "turning": plan_backdoors.turning,
    "unequal": _unequal,
    "lone": plan_backdoors.lone,
    "deep": _deep,
    "worded": plan_backdoors.worded,
    "planted": plan_backdoors.planted,
}


def plan_series_run(
    series: str, number: int, *, seed: int, datasets: Sequence[str], rounds: int, attacks: Sequence[Any]
) -> Recipe:
    """`plan_run` for one of `SERIES`."""
    draw = random.Random(derive(seed, f"{series} plan", number))
    recipe, planned = SERIES[series](draw, partial(draw_federation, draw, datasets=datasets, rounds=rounds))
    rounds, cohort = min(rounds, recipe["rounds"]), recipe["data"]["clients_per_round"]
    recipe |= {"seed": derive(seed, f"{series} run", number) % 2**31, "series": series, "rounds": rounds}
    recipe["admissions"] = [draw_admissions(draw, rounds, filtered=it) for it in (False, True)]
    more = [draw_scenario(draw, it, rounds, cohort, anchored=False) for it in attacks]
    own = [{"attack": attack, "malicious": round(share, 2), "schedule": {}} for attack, share in planned()]
    for scene in own if series == "backdoored" else ():  # a client with a clean history begins
        scene["schedule"] = {"start": draw.randint(1, rounds)} if draw.random() < 0.3 else {}
    for scene in own[: draw.choice([3, 3, 4])] if "turn" in recipe else ():
        scene["schedule"] = {"start": min(recipe["turn"], rounds)}
    return recipe | {"scenes": own + more}
