"""How the clients of a federation train, how honest ones differ, and whom the server lets in."""

from random import Random
from typing import Any

from fltom.pretraining.prior.distributions import LogUniform, OneOf, Uniform, weighted
from fltom.pretraining.prior.kinds import Kind

Options = dict[str, Any]

CAUTION = weighted((93, 1.0), (4, 0.1), (3, 0.01))  # of the usual rate, as in fine-tuning
SOME_CLIENTS = OneOf([0.01, 0.1, 0.2, 0.2, 0.3, 0.5, 1.0])


def _some_of(random: Random, options: list[tuple[float, Options]]) -> list[Options]:
    """Each with its probability."""
    return [option for probability, option in options if random.random() < probability]


def training(random: Random, kind: Kind, *, samples: float, steps: int, most_steps: int, by_epochs: bool) -> Options:
    """The options of `FederatedModule`, for clients who hold this many samples on average."""
    momentum, steps = random.choice([0.0, 0.9, 0.9]), min(most_steps, steps)
    if random.random() < kind.adam:
        optimizer, lr = "adam", LogUniform(7e-4, 1e-2)(random)
    else:
        optimizer, lr = "sgd", LogUniform(0.008, 0.06)(random) * (1 if momentum else 3)
    lr *= CAUTION(random)
    batch_size = random.choice([8, 16, 16, 32, 32, 32, 64] if most_steps > 8 else [16, 32, 32])
    options: Options = {"optimizer": optimizer, "lr": round(kind.pace * lr, 7), "momentum": momentum}
    options |= {"epochs": round(steps * batch_size / samples, 3)} if by_epochs else {"steps": steps}
    rare: list[tuple[float, Options]] = [
        (0.08 * (steps > 3 and not by_epochs), {"prox": LogUniform(0.01, 1)(random)}),
        (0.08, {"weight_decay": LogUniform(1e-4, 1e-2)(random)}),
        (0.05, {"lr_schedule": "cosine"}),
        (0.05, {"clip_norm": LogUniform(0.3, 5)(random)}),
        (0.03, {"lasting_momentum": bool(momentum)}),
        (kind.form == "text", {"clip_norm": 1.0}),
    ]
    for option in _some_of(random, rare):
        options |= option
    return options | {"batch_size": batch_size}


def single_gradient(random: Random) -> Options:
    """One step of SGD in a round, with or without a momentum that lasts."""
    momentum = random.choice([0.0, 0.0, 0.9])
    lr = LogUniform(0.005, 0.05)(random) * (1 if momentum else 8)
    descent = {"optimizer": "sgd", "lr": lr, "momentum": momentum, "lasting_momentum": bool(momentum)}
    return descent | {"steps": 1, "batch_size": random.choice([16, 32, 64])}


def server_optimizer(random: Random, adaptive: bool) -> Options:
    if adaptive:
        return {"optimizer": random.choice(["fedadam", "fedyogi"]), "lr": LogUniform(0.004, 0.025)(random)}
    return weighted((17, {}), (1, {"optimizer": "fedavgm", "momentum": random.choice([0.5, 0.8])}))(random)


def quirks(random: Random, model: Options, *, cohort: int, rounds: int, may_be_sole: bool) -> list[Options]:
    """All but scanners of their own, which a setting decides."""

    def some(most: float = 1.0) -> Options:
        return {"share": min(most, SOME_CLIENTS(random))}

    longer = random.choice([0.3, 3, 5, 5, 10])
    length = {"epochs": longer * model["epochs"]} if "epochs" in model else {"steps": int(longer * model["steps"]) + 1}
    membership = {random.choice(["joins", "leaves"]): random.randint(2, rounds + 1)}
    noise = {"dp_clip": LogUniform(0.1, 1.5)(random), "dp_noise": LogUniform(0.002, 0.04)(random)}
    adam = {"optimizer": "adam", "lr": LogUniform(1e-3, 1e-2)(random)}
    options: list[tuple[float, Options]] = [
        (0.85 if "epochs" in model else 0.2, {"size_spread": Uniform(0.4, 1.7)(random)}),
        (0.18 * may_be_sole, {"share": 0.001, "sole_class": True}),
        (0.07, some() | {"label_noise": LogUniform(0.03, 0.2)(random)}),
        (0.13, some(0.3) | length),
        (0.05, some() | {"lr": model["lr"] * random.choice([0.3, 2.5])}),
        (0.06 * (model["optimizer"] == "sgd"), some() | adam),
        (0.09, some() | noise),
        (0.03, some() | {"top_k": LogUniform(0.05, 0.5)(random)}),
        (0.03, some() | {"bits": random.choice([3, 4, 8])}),
        (0.06 * (cohort > 2), some(0.3) | membership),
        (0.05, some() | {"dropout": LogUniform(0.1, 0.4)(random)}),
    ]
    return _some_of(random, options)


def admissions(random: Random, rounds: int) -> list[Options]:
    """The arguments of `Exploration`: without a reasoner, and with one.

    Mistakes are made on purpose, so that being kept out is no proof of guilt, nor being let in of innocence.
    """

    def drawn(wronged: list[float], graces: list[int]) -> Options:
        start = random.choice([1, random.randint(1, rounds)])
        return {
            "wronged": random.choice(wronged),
            "between": [start, start + random.randint(3, 15)],
            "grace": OneOf([0, random.randint(1, rounds), rounds], graces)(random),
        }

    return [drawn([0, 0, 0.1, 0.25], [4, 3, 3]), drawn([0, 0, 0, 0.1, 0.25], [7, 2, 1])]
