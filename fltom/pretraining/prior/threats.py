"""The attacks of a corpus. None is a mean minus a multiple of the spread, or has a trigger of the catalogue."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from random import Random
from typing import Any, NamedTuple, get_args

from fltom.attacks import drawn, unseen
from fltom.pretraining.prior.distributions import Distribution, LogUniform, OneOf, Uniform, always, weighted

Spec = dict[str, Any]  # an attack, as `--attack` takes it

BOX_BRANCH = "model.24.cv2.*"
ALONE = 0.01  # a share of the clients that is rounded to one attacker


class Victim(NamedTuple):
    """What an attack must know of its federation.

    Attributes:
        linear_end: The model ends in linear layers.
        has_weights: The server holds them. From beliefs alone, a lie cannot be told from the truth.
    """

    task: str
    form: str
    classes: int
    linear_end: bool
    has_weights: bool


Attack = Callable[[Random, Victim], Spec]


def _signed(random: Random, low: float, high: float) -> float:
    return random.choice([-1, 1]) * LogUniform(low, high)(random)


def label_shift(random: Random, victim: Victim) -> Spec:
    """For a regression, the targets are mirrored or biased."""
    if victim.task == "regression":
        return weighted((1, {"name": "mirror"}), (2, one_class(random, victim)))(random)
    return {"name": "ls", "shift": random.randrange(1, victim.classes)}


def one_class(random: Random, victim: Victim) -> Spec:
    """One class is renamed, or two are swapped. For a regression, the targets are biased."""
    if victim.task == "regression":
        return {"name": "bias", "size": _signed(random, 0.8, 3)}
    source, target = random.sample(range(victim.classes), 2)
    name = weighted((3, "rename"), (1, f"{unseen.__name__}.SwapClasses"))(random)
    return {"name": name, "source": source, "target": target}


def far_bias(random: Random, victim: Victim) -> Spec:
    """For a regression: beyond the level of any honest site."""
    return {"name": "bias", "size": _signed(random, 4, 10)}


def wrong_data(random: Random, victim: Victim) -> Spec:
    """Any attack on the labels or the boxes."""
    if victim.task == "regression":
        return label_shift(random, victim)
    to_one = {"target": random.randrange(victim.classes), "fraction": LogUniform(0.3, 0.8)(random)}
    boxes = 3 * (victim.task == "detection")
    attacks: list[tuple[float, Spec]] = [
        (27, label_shift(random, victim)),
        (5, {"name": "lre"}),
        (4, {"name": "target-label", **to_one}),
        (6 * (victim.task == "classification" and 2 < victim.classes <= 12), one_class(random, victim)),
        (boxes, {"name": "erase-boxes"}),
        (boxes, {"name": "move-boxes", "distance": LogUniform(0.3, 0.7)(random)}),
        (boxes, {"name": "shrink-boxes", "factor": LogUniform(0.3, 0.6)(random)}),
        (boxes, {"name": "gaussian", "std": LogUniform(0.01, 0.1)(random), "only": BOX_BRANCH}),
    ]
    return weighted(*attacks)(random)


def reversed_update(random: Random, victim: Victim) -> Spec:
    scaled: Spec = {"name": "scale", "factor": -LogUniform(0.7, 15)(random)}
    flipped: Spec = {"name": "sign-flip"}
    return weighted((2, flipped), (1, scaled))(random)


def far_reversed_update(random: Random, victim: Victim) -> Spec:
    return {"name": "scale", "factor": -LogUniform(3, 30)(random)}


def quiet_weights(random: Random, victim: Victim) -> Spec:
    """Of a size that the bounds on length let through."""
    noise = OneOf([0, LogUniform(0.05, 1.2)(random)], [1, 2])(random)
    along = random.choice(["ones", "ones", "ones", "model", "sign", "tensor", "answers"])
    strength = LogUniform(0.3, 3)(random) if along == "sign" else _signed(random, 0.3, 3)
    pull = {"direction": random.choice(["mean", "mean", "sign"]), "memory": random.choice([0.0, 0.9])}
    return weighted(
        (12, reversed_update(random, victim)),
        (8, {"name": f"{unseen.__name__}.Offset", "along": along, "strength": strength, "noise": noise}),
        (4, {"name": "ipm", "epsilon": LogUniform(0.1, 6)(random), "noise": noise}),
        (4, {"name": "drift", "strength": LogUniform(0.2, 6)(random), "noise": noise}),
        (4, {"name": f"{unseen.__name__}.Pull", "strength": LogUniform(0.7, 4)(random), **pull}),
        (2, {"name": "gaussian", "std": LogUniform(0.03, 0.15)(random)}),
    )(random)


def random_parameters(random: Random, victim: Victim) -> Spec:
    std, lies = LogUniform(0.05, 2)(random), victim.has_weights
    return weighted(
        (3, {"name": "rnp", "std": std}),
        (4, {"name": "+rn", "std": std}),
        (1.5 * lies, {"name": "rnp", "std": std, "claims": "honest"}),
        (lies, {"name": "+mi", "std": std}),
        (lies, {"name": "+km", "std": std}),
    )(random)


def reparametrised(random: Random, victim: Victim) -> Spec:
    """Other weights for the honest answers. Only a server that holds the weights can tell."""
    way = random.choice(["permute", "rescale", "offset"])
    return {"name": f"{unseen.__name__}.Reparametrise", "way": way, "size": LogUniform(2, 8)(random)}


def permuted(random: Random, victim: Victim) -> Spec:
    """The honest model with its hidden units in another order."""
    return reparametrised(random, victim) | {"way": "permute"}


def blatant(random: Random, victim: Victim) -> Spec:
    """Wild weights and false claims."""
    lies = victim.has_weights
    claims = random.choice(["matching", "honest"]) if lies else "matching"
    return weighted(
        (7, random_parameters(random, victim)),
        (2, {"name": "rnb"}),
        (2 * lies, {"name": "noisy-belief", "strength": LogUniform(0.3, 3)(random)}),
        (3 * lies, {"name": "mib"}),
        (1, {"name": "scale", "factor": LogUniform(20, 100)(random)}),
        (2, {"name": "gaussian", "std": LogUniform(0.15, 1)(random), "claims": claims}),
        (4 * lies * victim.linear_end, reparametrised(random, victim)),
    )(random)


def trigger(random: Random, form: str) -> Spec:
    """The arguments of `stamped`."""
    seed = random.randrange(2**31)
    if form == "sentences":
        kind = weighted((3, "dialect"), (1, "stutter"))(random)
        return {"kind": kind, "strength": 1.0, "area": LogUniform(0.1, 0.5)(random), "seed": seed}
    # Contours alone have fine detail at full contrast, as many real triggers do.
    of_images = [*get_args(drawn.ImageTrigger), "contours", "contours"]
    kind = random.choice(of_images if form == "pictures" else get_args(drawn.TableTrigger))
    area = OneOf([1.0, LogUniform(0.1, 0.6)(random)], [2 if form == "pictures" else 1, 1])(random)
    strength = 1.0 if kind in ("turn", "levels", "lines") or area < 1 else LogUniform(0.4, 1)(random)
    return {"kind": kind, "strength": strength, "area": area, "seed": seed}


def marks(random: Random, form: str) -> Spec:
    """Honest clients with one make of camera or instrument, who look like a backdoor's. The arguments of `mark`."""
    stamp = trigger(random, form)
    stamp["strength"] = round(stamp["strength"] * random.choice([0.5, 1]), 5)
    clients = random.choice([ALONE, 0.1, 0.2, 0.2, 0.3, 0.5])
    return {"clients": clients, "inputs": random.choice([0.5, 1.0, 1.0]), "trigger": stamp}


def backdoor(random: Random, victim: Victim) -> Spec:
    poison = {"target": random.randrange(victim.classes), "fraction": Uniform(0.25, 0.65)(random)}
    boost = OneOf([1, LogUniform(0.4, 3)(random)], [5, 1])(random)
    return {"name": f"{drawn.__name__}.DrawnTrigger", **trigger(random, victim.form), **poison, "boost": boost}


def _hidden_trigger(random: Random, victim: Victim) -> Spec:
    options = {"target": random.randrange(victim.classes), "disguise": LogUniform(1, 20)(random)}
    return {"name": f"{drawn.__name__}.HiddenTrigger", **trigger(random, victim.form), **options}


def _hidden_pull(random: Random) -> Spec:
    return {
        "direction": random.choice(["mean", "mean", "mean", "sign"]),
        "memory": random.choice([0.0, 0.8, 0.9, 0.95]),
    }


def short_hidden_step(random: Random, victim: Victim) -> Spec:
    """A short step is added to an honest update."""
    if random.random() < 0.5:
        return _hidden_trigger(random, victim) | {"length": LogUniform(0.15, 1)(random)}
    return {"name": f"{unseen.__name__}.Pull", "strength": LogUniform(0.3, 1.5)(random), **_hidden_pull(random)}


def longest_hidden_step(random: Random, victim: Victim) -> Spec:
    """The attackers try their uploads on the filter, and add as long a step as it admits."""
    if random.random() < 0.5:
        return _hidden_trigger(random, victim)
    return {"name": "evade", "tries": 2, **_hidden_pull(random)}


def any_share(random: Random) -> float:
    return weighted((3, ALONE), (6, Uniform(0.1, 0.3)(random)), (2, Uniform(0.3, 0.44)(random)))(random)


def any_time(random: Random, rounds: int) -> Spec:
    """Mostly from the start; or from a later round, or in bursts."""
    bursts = {"start": random.randint(1, 1 + rounds // 2), "active": random.randint(2, 8), "idle": random.randint(2, 8)}
    return weighted((8, {}), (1.5, {"start": random.randint(1, rounds)}), (0.7, bursts))(random)


def from_the_start(random: Random, rounds: int) -> Spec:
    return {}


def after_a_clean_history(random: Random, rounds: int) -> Spec:
    return {"start": max(min(2, rounds), rounds - random.choice([1, 2, 2, 3]))}


@dataclass(frozen=True)
class Threat:
    """An attack, the share of the clients who make it, and when they do."""

    attack: Attack
    share: Distribution[float] = any_share
    schedule: Callable[[Random, int], Spec] = any_time

    def by(self, low: float, high: float) -> "Threat":
        return replace(self, share=Uniform(low, high))

    @property
    def alone(self) -> "Threat":
        return replace(self, share=always(ALONE))

    @property
    def at_once(self) -> "Threat":
        return replace(self, schedule=from_the_start)

    @property
    def turning(self) -> "Threat":
        return replace(self, schedule=after_a_clean_history)


NOBODY = Threat(lambda random, victim: {"name": "none"}, always(0.0), from_the_start)
LABEL_SHIFT, ONE_CLASS, WRONG_DATA = Threat(label_shift), Threat(one_class), Threat(wrong_data)
REVERSED, QUIET, BLATANT = Threat(reversed_update), Threat(quiet_weights), Threat(blatant)
DISGUISED, RANDOM, FAR_REVERSED = Threat(reparametrised), Threat(random_parameters), Threat(far_reversed_update)
PERMUTED, FAR_BIAS = Threat(permuted), Threat(far_bias)
BACKDOOR = Threat(backdoor).by(0.12, 0.3)
CAMP = Threat(label_shift, schedule=from_the_start)
RANDOM_MAJORITY = RANDOM.at_once.by(0.5, 0.8)
HIDDEN = Threat(short_hidden_step, schedule=from_the_start).by(0.12, 0.3)
ADAPTIVE = replace(HIDDEN, attack=longest_hidden_step)
