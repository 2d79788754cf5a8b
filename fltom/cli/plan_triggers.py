"""The backdoors and the adaptive attackers of a corpus's runs, and the honest clients who look like them."""

import random
from typing import Any, get_args

from fltom.attacks import drawn, unseen
from fltom.cli.plan_attacks import between


def draw_trigger(draw: random.Random, form: str) -> dict[str, Any]:
    """The arguments of `stamped`."""
    if form == "sentences":
        kind = draw.choice(["dialect", "dialect", "dialect", "stutter"])
        return {"kind": kind, "strength": 1.0, "area": between(draw, 0.1, 0.5), "seed": draw.randrange(2**31)}
    kind = draw.choice(get_args(drawn.ImageTrigger if form == "pictures" else drawn.TableTrigger))
    area = draw.choice([1.0, 1.0, between(draw, 0.1, 0.6)] if form == "pictures" else [1.0, between(draw, 0.15, 0.6)])
    strength = 1.0 if kind in ("turn", "levels", "lines") or area < 1 else between(draw, 0.4, 1)
    return {"kind": kind, "strength": strength, "area": area, "seed": draw.randrange(2**31)}


def draw_backdoor(draw: random.Random, data: dict[str, Any]) -> dict[str, Any]:
    poison = {"target": draw.randrange(data["classes"]), "fraction": round(draw.uniform(0.25, 0.65), 2)}
    boost = draw.choice([1, 1, 1, 1, 1, between(draw, 0.4, 3)])
    return {"name": f"{drawn.__name__}.DrawnTrigger", **draw_trigger(draw, data["form"]), **poison, "boost": boost}


def draw_hidden(draw: random.Random, data: dict[str, Any], *, tries: bool) -> dict[str, Any]:
    """One who adds a step to an honest update: as long as the filter admits if it `tries`, or else a short one."""
    if data["task"] == "classification" and draw.random() < 0.5:
        options = {"target": draw.randrange(data["classes"]), "disguise": between(draw, 1, 20)}
        options |= {} if tries else {"length": between(draw, 0.15, 1)}
        return {"name": f"{drawn.__name__}.HiddenTrigger", **draw_trigger(draw, data["form"]), **options}
    step = {"direction": draw.choice(["mean", "mean", "mean", "sign"]), "memory": draw.choice([0.0, 0.8, 0.9, 0.95])}
    if tries:
        return {"name": "evade", "tries": 2, **step}
    return {"name": f"{unseen.__name__}.Pull", "strength": between(draw, 0.3, 1.5), **step}


def draw_marks(draw: random.Random, form: str) -> dict[str, Any]:
    """A share of the clients has one make of camera or instrument, for a share of its inputs. The labels stay right."""
    trigger = draw_trigger(draw, form)
    shares = {"clients": draw.choice([0.01, 0.1, 0.2, 0.2, 0.3, 0.5]), "inputs": draw.choice([0.5, 1.0, 1.0])}
    return shares | {"trigger": trigger | {"strength": round(trigger["strength"] * draw.choice([0.5, 1]), 5)}}
