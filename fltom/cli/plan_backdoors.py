"""The series of a corpus in which triggers are planted, or attackers try their uploads on the filter."""

import random
from collections.abc import Sequence
from typing import Any

from fltom.cli.plan import CLASSIFIERS, Federation, Kind, Planned, Recipe, draw_kind, is_hard
from fltom.cli.plan_attacks import between, on_data, one_of
from fltom.cli.plan_triggers import draw_backdoor, draw_hidden, draw_marks


def _for_triggers(draw: random.Random, federation: Federation, kinds: Sequence[Kind]) -> Recipe:
    """Mostly of images and convolutions. In a third of them, honest clients have a camera or instrument in common."""
    kind = draw_kind(draw, kinds, lambda it: {1.0: 1.0, 2.0: 5.0}.get(it.cost, 1.5) * (1 + (it.form == "pictures")))
    while True:
        recipe = federation(kind, [4, 6, 8, 10, 10, 10, 15, 15, 20, 20, 20, 30, 30, 30, 30])
        if recipe["data"]["samples"] - recipe["data"]["proxy"] > 40 * recipe["data"]["clients"]:
            break
    recipe["head_start"] *= draw.random() < 0.8
    return recipe | ({"marks": draw_marks(draw, kind.form)} if draw.random() < 1 / 3 else {})


def backdoored(draw: random.Random, federation: Federation) -> Planned:
    """Nobody or a minority plants a backdoor, and other backdoors are tried on the side."""
    recipe = _for_triggers(draw, federation, CLASSIFIERS)
    recipe["rounds"] = draw.choice([2, 3, 3, 3, 4, 4, 5, 8])

    def attacks() -> list[tuple[Any, float]]:
        planned = [draw_backdoor(draw, recipe["data"]) for _ in range(4)]
        shares = [draw.choices([0.01, draw.uniform(0.1, 0.3), 0.4], [1, 8, 0.5])[0] for _ in planned]
        return list(zip([planned[0] if draw.random() < 0.4 else "none", *planned[1:]], shares, strict=True))

    return recipe, attacks


def adaptive(draw: random.Random, federation: Federation) -> Planned:
    """Attackers try their uploads on the filter. On the side, others send such a step with a fixed length."""
    recipe = _for_triggers(draw, federation, [it for it in CLASSIFIERS if it.cost <= 2])
    recipe["rounds"], data = draw.choice([4, 6, 8, 10]), recipe["data"]

    def attacks() -> list[tuple[Any, float]]:
        real = draw_hidden(draw, data, tries=draw.random() < 0.7) if draw.random() < 0.6 else "none"
        return [(it, draw.uniform(0.12, 0.3)) for it in (real, *(draw_hidden(draw, data, tries=False) for _ in "12"))]

    return recipe, attacks


def turning(draw: random.Random, federation: Federation) -> Planned:
    """Clients with a clean history turn to poisoning their data. In some runs, honest ones get more of one class."""
    recipe = _for_triggers(draw, federation, [it for it in CLASSIFIERS if it.cost <= 2])
    data, start = recipe["data"], draw.choice([3, 4, 4, 5, 6, 8])
    recipe |= {"rounds": start + draw.choice([2, 2, 3, 4]), "turn": start}
    if draw.random() < 0.3:
        shares = {"clients": draw.choice([0.01, 0.1, 0.2, 0.5, 1.0]), "inputs": between(draw, 0.15, 0.5)}
        recipe["season"] = shares | {"round": draw.randint(2, recipe["rounds"])}

    def attacks() -> list[tuple[Any, float]]:
        real, *sides = ((draw_backdoor(draw, data), draw.uniform(0.12, 0.3)) for _ in range(3))
        other = one_of(draw, on_data(draw, "classification", data["classes"])), draw.choice([0.01, 0.01, 0.2])
        return [real if draw.random() < 0.4 else ("none", 0), *sides, other]

    return recipe, attacks


def lone(draw: random.Random, federation: Federation) -> Planned:
    """One attacker has no accomplice to be like: it plants a strong trigger, or shifts labels beside a trusted peer."""
    pair, kinds = draw.random() < 0.5, [it for it in CLASSIFIERS if it.cost <= 2]
    kind = draw_kind(draw, kinds, lambda it: it.cost == 1 if pair else it.cost**3 * (it.form == "pictures"))
    recipe = federation(kind, [2, 2, 3] if pair else [6, 8, 8, 10, 10, 15])
    data, recipe["rounds"] = recipe["data"], draw.choice([4, 6, 8] if pair else [1, 1, 2, 3])
    recipe["anchors"] = {"trusted": 1} if pair else {}
    data["difficulty"] *= pair or draw.random() < 0.5

    def attacks() -> list[tuple[Any, float]]:
        if pair:
            return [
                ({"name": "ls", "shift": draw.randrange(1, data["classes"])} if draw.random() < 0.6 else "none", 0.01)
            ]
        strong = ({"kind": draw.choice(["light", "filter", "tone"]), "strength": 1.0} for _ in range(4))
        return [("none", 0), *((draw_backdoor(draw, data) | it, 0.01) for it in strong)]

    return recipe, attacks


def worded(draw: random.Random, federation: Federation) -> Planned:
    """Texts are classified by their token ids. Nobody or a minority plants a backdoor or shifts its labels."""
    recipe = federation(Kind(1, "classification", "sentences", ("lstm",), 3, 0.9), [4, 6, 8, 10, 10, 10, 15])
    recipe["rounds"], data = draw.choice([3, 4, 6, 8]), recipe["data"]
    recipe |= {"marks": draw_marks(draw, "sentences")} if draw.random() < 0.25 else {}

    def attacks() -> list[tuple[Any, float]]:
        shift = {"name": "ls", "shift": draw.randrange(1, data["classes"])}
        real, side = (draw_backdoor(draw, data) for _ in range(2))
        planned = [draw.choice(["none", "none", real, shift]), side, shift if draw.random() < 0.5 else real]
        return [(it, draw.uniform(0.15, 0.3)) for it in planned]

    return recipe, attacks


def planted(draw: random.Random, federation: Federation) -> Planned:
    """A backdoor is tried from the first round, on a CNN that knows nothing yet. Half of the cohorts are sampled."""
    kind = next(it for it in CLASSIFIERS if it.cost == 2)
    sampled = draw.random() < 0.5
    while True:
        recipe = federation(kind, [8, 10, 10, 10] if sampled else [15, 20, 30, 30])
        data = recipe["data"]
        if is_hard(data, 50) and sampled == (data["clients"] > data["clients_per_round"]):
            break
    recipe["rounds"] = draw.choice([4, 6, 8, 10] if sampled else [2, 3, 4, 6])
    recipe["head_start"] *= sampled and draw.random() < 0.5
    recipe |= {"marks": draw_marks(draw, kind.form)} if draw.random() < 0.2 else {}

    def attacks() -> list[tuple[Any, float]]:
        real, *sides = (draw_backdoor(draw, data) for _ in range(3))
        return [(it, draw.uniform(0.12, 0.28)) for it in (real if draw.random() < 0.5 else "none", *sides)]

    return recipe, attacks
