"""The attacks of a corpus's runs. None is a mean minus a multiple of the spread."""

import math
import random
from typing import Any

_UNSEEN = "fltom.attacks.unseen"
_RANDOM = ("rnp", "+rn", "+mi", "+km")
BOX_BRANCH = "model.24.cv2.*"

Options = list[tuple[float, dict[str, Any]]]  # attacks, each with its weight


def between(draw: random.Random, low: float, high: float) -> float:
    """Uniform in the logarithm."""
    return round(math.exp(draw.uniform(math.log(low), math.log(high))), 5)


def one_of(draw: random.Random, options: Options) -> dict[str, Any]:
    return draw.choices([attack for _, attack in options], [weight for weight, _ in options])[0]


def on_data(draw: random.Random, task: str, classes: int) -> Options:
    if task == "regression":
        return [(14, {"name": "mirror"}), (26, {"name": "bias", "size": draw.choice([-1, 1]) * between(draw, 0.7, 3)})]
    source, target = draw.sample(range(classes), 2)
    options: Options = [
        (27, {"name": "ls", "shift": draw.randrange(1, classes)}),
        (3, {"name": "lre"}),
        (5, {"name": "target-label", "target": target, "fraction": between(draw, 0.3, 0.8)}),
        (
            12 if task == "classification" and 2 < classes <= 12 else 0,
            {"name": "rename", "source": source, "target": target},
        ),
    ]
    boxes: Options = [
        (4, {"name": "erase-boxes"}),
        (4, {"name": "move-boxes", "distance": between(draw, 0.3, 0.7)}),
        (4, {"name": "shrink-boxes", "factor": between(draw, 0.3, 0.6)}),
        (3, {"name": "gaussian", "std": between(draw, 0.01, 0.1), "only": BOX_BRANCH}),
    ]
    return options + boxes if task == "detection" else options


def quiet(draw: random.Random) -> Options:
    """On the weights, and of a size that the filter may let in."""
    noise, memory = draw.choice([0, between(draw, 0.05, 1), between(draw, 0.05, 1)]), draw.choice([0.0, 0.9])
    pull = {"strength": between(draw, 0.7, 4), "direction": draw.choice(["mean", "mean", "sign"]), "memory": memory}
    along = draw.choice(["ones", "ones", "model", "sign", "tensor", "answers"])
    strength = between(draw, 0.3, 3) * (1 if along == "sign" else draw.choice([-1, 1]))
    return [
        (7, {"name": f"{_UNSEEN}.Offset", "along": along, "strength": strength, "noise": noise}),
        (7, {"name": "sign-flip"}),
        (4, {"name": "scale", "factor": -between(draw, 0.7, 15)}),
        (4, {"name": "ipm", "epsilon": between(draw, 0.1, 6), "noise": noise}),
        (4, {"name": "drift", "strength": between(draw, 0.2, 6), "noise": noise}),
        (5, {"name": f"{_UNSEEN}.Pull", **pull}),
    ]


def blatant(draw: random.Random, linear_end: bool) -> Options:
    """Wild weights and false claims."""
    claims, std = draw.choice(["matching", "honest"]), between(draw, 0.05, 2)
    way = draw.choice(["permute", "rescale", "offset"])
    return [
        (2, {"name": "rnb"}),
        (2, {"name": "noisy-belief", "strength": between(draw, 0.3, 3)}),
        (3, {"name": "mib"}),
        (1, {"name": "scale", "factor": between(draw, 20, 100)}),
        (4, {"name": "rnp", "std": std, "claims": claims}),
        (2, {"name": "gaussian", "std": between(draw, 0.15, 1), "claims": claims}),
        (5 * linear_end, {"name": f"{_UNSEEN}.Reparametrise", "way": way, "size": between(draw, 2, 8)}),
        *((1.5, {"name": name, "std": std}) for name in _RANDOM[1:]),
    ]


def draw_attack(draw: random.Random, task: str, classes: int, *, side: bool, linear_end: bool) -> dict[str, Any]:
    """Those that do something to the model are mostly played for real, and the blatant ones on the side."""
    shares = (1.2, 1, 0.6) if side else (1.6, 1, 0.1)
    kinds = on_data(draw, task, classes), quiet(draw), blatant(draw, linear_end)
    options = [(share * weight, it) for share, kind in zip(shares, kinds, strict=True) for weight, it in kind]
    return one_of(draw, options)


def draw_scenario(draw: random.Random, attack: Any, rounds: int, cohort: int, *, anchored: bool) -> dict[str, Any]:
    """The attackers are often the majority only where something can tell: an anchor, or random parameters."""
    bursts = {"start": draw.randint(1, 1 + rounds // 2), "active": draw.randint(2, 8), "idle": draw.randint(2, 8)}
    schedule = draw.choices([{}, {"start": draw.randint(1, rounds)}, bursts], [7, 2, 1])[0]
    plain = isinstance(attack, dict) and attack.get("name") in _RANDOM
    shares = [0.01, draw.uniform(0.1, 0.3), draw.uniform(0.3, 0.44), draw.uniform(0.5, 0.7)]
    malicious = draw.choices(shares, [1.5, 6, 2.5, 3 if anchored or plain else 0.15])[0]
    if cohort == 1:  # it is the whole federation, so it begins honest
        schedule = bursts | {"start": draw.randint(2, 2 + rounds // 2), "idle": 8}
    return {"attack": attack, "malicious": round(malicious, 2), "schedule": schedule}
