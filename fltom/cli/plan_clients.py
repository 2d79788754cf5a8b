"""How the clients of a corpus's run train, and how they differ."""

import random
from typing import Any

from fltom.cli.plan_attacks import between


def draw_training(draw: random.Random, *, adam: float, pace: float, size: float, most_steps: int) -> dict[str, Any]:
    """`adam` is how likely that is, `pace` multiplies the rate, and `size` is a client's mean number of samples."""
    optimizer, momentum = "adam" if draw.random() < adam else "sgd", draw.choice([0.0, 0.9, 0.9])
    lr = between(draw, 7e-4, 1e-2) if optimizer == "adam" else between(draw, 0.008, 0.06) * (1 if momentum else 3)
    steps = min(most_steps, draw.choice([1, 2, 2, 3, 3, 5, 5, 5, 5, 5, 8, 10, 15]))
    batch_size = draw.choice([8, 16, 32, 32, 32, 64] if most_steps > 8 else [16, 32, 32])
    model: dict[str, Any] = {"optimizer": optimizer, "lr": round(pace * lr, 5), "momentum": momentum}
    model |= {"epochs": round(steps * batch_size / size, 3)} if draw.random() < 0.3 else {"steps": steps}
    rare: list[tuple[float, dict[str, Any]]] = [
        (0.08, {"prox": between(draw, 0.01, 1)} if model.get("steps", 0) > 3 else {}),
        (0.08, {"weight_decay": between(draw, 1e-4, 1e-2)}),
        (0.08, {"lr_schedule": "cosine"}),
        (0.08, {"clip_norm": between(draw, 0.3, 5)}),
        (0.04, {"lasting_momentum": bool(momentum)}),
    ]
    options = {key: value for likelihood, it in rare if draw.random() < likelihood for key, value in it.items()}
    return model | options | {"batch_size": batch_size}


def draw_server(draw: random.Random) -> dict[str, Any]:
    adaptive = {"optimizer": draw.choice(["fedadam", "fedyogi"]), "lr": between(draw, 0.004, 0.02)}
    return draw.choices([{}, {"optimizer": "fedavgm", "momentum": draw.choice([0.5, 0.8])}, adaptive], [84, 5, 11])[0]


def draw_quirks(
    draw: random.Random, model: dict[str, Any], *, cohort: int, rounds: int, may_be_sole: bool, has_values: bool
) -> list[dict[str, Any]]:
    """`has_values` says that the inputs are no token ids."""

    def some() -> float:
        return draw.choice([0.01, 0.1, 0.2, 0.2, 0.3, 0.5, 1.0])

    longer = draw.choice([0.3, 3, 5, 5, 10])
    length = {"epochs": longer * model["epochs"]} if "epochs" in model else {"steps": int(longer * model["steps"]) + 1}
    membership = draw.choice([{"joins": draw.randint(2, rounds + 1)}, {"leaves": draw.randint(2, rounds + 1)}])
    noise = {"dp_clip": between(draw, 0.1, 1.5), "dp_noise": between(draw, 0.002, 0.04)}
    options: list[tuple[float, dict[str, Any]]] = [
        (0.8 if "epochs" in model else 0.25, {"size_spread": round(draw.uniform(0.4, 1.7), 2)}),
        (0.25 * may_be_sole, {"share": 0.001, "sole_class": True}),
        (0.15 * has_values, {"share": some(), "input_shift": between(draw, 0.2, 1)}),
        (0.08, {"share": some(), "label_noise": between(draw, 0.03, 0.2)}),
        (0.18, {"share": min(some(), 0.3), **length}),
        (0.07, {"share": some(), "lr": model["lr"] * draw.choice([0.3, 2.5])}),
        (0.03 * (model["optimizer"] == "sgd"), {"share": some(), "optimizer": "adam", "lr": between(draw, 1e-3, 5e-3)}),
        (0.13, {"share": some(), **noise}),
        (0.04, {"share": some(), "top_k": between(draw, 0.05, 0.5)}),
        (0.04, {"share": some(), "bits": draw.choice([3, 4, 8])}),
        (0.1 * (cohort > 2), {"share": min(some(), 0.3), **membership}),
        (0.06, {"share": some(), "dropout": between(draw, 0.1, 0.4)}),
    ]
    return [quirk for likelihood, quirk in options if draw.random() < likelihood]


def draw_admissions(draw: random.Random, rounds: int, *, filtered: bool) -> dict[str, Any]:
    """The arguments of `Exploration`. Mistakes are made on purpose, so that being kept out is no proof of guilt."""
    start = draw.choice([1, draw.randint(1, rounds)])
    grace = [0, draw.randint(1, rounds), rounds]
    return {
        "wronged": draw.choice([0, 0, 0, 0.1, 0.25] if filtered else [0, 0.1, 0.25]),
        "between": [start, start + draw.randint(3, 15)],
        "grace": draw.choices(grace, [6, 3, 1] if filtered else [3, 4, 3])[0],
    }
