"""The attacks of a corpus's runs. None is a mean minus a multiple of the spread, and none has a trigger."""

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


def _on_data(draw: random.Random, task: str, classes: int) -> Options:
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


def _quiet(draw: random.Random) -> Options:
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


def _plain(draw: random.Random, linear_end: bool) -> Options:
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
    """Those that do something to the model are mostly played for real, and the plain ones on the side."""
    shares = (1.2, 1, 0.6) if side else (1.6, 1, 0.1)
    kinds = _on_data(draw, task, classes), _quiet(draw), _plain(draw, linear_end)
    options = [(share * weight, it) for share, kind in zip(shares, kinds, strict=True) for weight, it in kind]
    return draw.choices([attack for _, attack in options], [weight for weight, _ in options])[0]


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


def draw_contest(draw: random.Random, classes: int, *, anchored: bool) -> list[dict[str, Any]]:
    """For real, nobody or many shift their labels. On the side, some poison their data, and one its weights."""

    def one_of(options: Options) -> dict[str, Any]:
        return draw.choices([attack for _, attack in options], [weight for weight, _ in options])[0]

    shift, quiet = {"name": "ls", "shift": draw.randrange(1, classes)}, _quiet(draw)
    planned = [
        (shift if draw.random() < 0.7 else "none", draw.uniform(0.35, 0.7) if anchored else draw.uniform(0.25, 0.44)),
        (one_of(_on_data(draw, "classification", classes)), draw.uniform(0.1, 0.44)),
        (quiet[0][1] if draw.random() < 0.5 else one_of(quiet), 0.01),
    ]
    return [{"attack": attack, "malicious": round(share, 2), "schedule": {}} for attack, share in planned]


def draw_targeted(draw: random.Random, task: str, classes: int) -> list[dict[str, Any]]:
    """Three attacks of one kind, each with its own classes or size. In half of the runs the real one is left out."""

    def attack() -> dict[str, Any]:
        if task == "regression":
            return {"name": "bias", "size": draw.choice([-1, 1]) * between(draw, 0.7, 3)}
        source, target = draw.sample(range(classes), 2)
        return {"name": "rename", "source": source, "target": target}

    planned = [attack() if draw.random() < 0.5 else "none", attack(), attack()]
    return [{"attack": it, "malicious": round(draw.uniform(0.1, 0.35), 2), "schedule": {}} for it in planned]
