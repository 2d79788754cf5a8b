"""The attacks of a rehearsal, and the sites that make them."""

from collections.abc import Hashable, Iterable, Mapping, Sequence

from torch import Tensor

from fltom.attacks import ATTACKS, Attack, Backdoor, Mixed
from fltom.attacks.adaptive import Evasion, HiddenBackdoor
from fltom.attacks.adversary import misfit
from fltom.attacks.colluding import SearchedInnerProductManipulation, SearchedLittleIsEnough
from fltom.attacks.shaped import ThreeDFed
from fltom.belief.inputs import Inputs, first_tensor
from fltom.core.intention import Intention
from fltom.rehearsal.sites import Data
from fltom.tasks.base import Task

ATTACKING = 0.2  # of the sites, unless the user names them
UNLIKE = 5  # times, by which the size of the sites' values may differ from the proxy's
UNUSUAL = 5  # standard deviations, for a trigger in a table
_TRYING = (Evasion, HiddenBackdoor, SearchedInnerProductManipulation, SearchedLittleIsEnough, ThreeDFed)  # the defense
IN_WORDS = {
    "ls": "shifts its labels",
    "mirror": "mirrors its targets",
    "bias": "biases its targets",
    "sign-flip": "reverses its update",
    "scale": "sends its update times -10",
    "rnp": "sends random weights",
    "badnets": "plants a patch",
    "trigger-word": "plants a word",
    "trigger-value": "plants a value",
}


def usual_attacks(task: Task, pooled: Data) -> dict[str, Attack]:
    """On the labels, on the update, and a backdoor if the task can have one."""
    names = [*(["mirror", "bias"] if task.name == "regression" else ["ls"]), "sign-flip", "scale", "rnp"]
    found = {name: ATTACKS[name]() for name in names}
    if task.name != "classification" or not isinstance(inputs := pooled.inputs, Tensor):
        return found
    if task.vocabulary:
        rarest = int(inputs.flatten().bincount()[1:].argmin()) + 1
        found["trigger-word"] = ATTACKS["trigger-word"](token=rarest)  # type: ignore[call-arg]
    elif len(task.shape) == 1:
        value = float(inputs[:, 0].mean() + UNUSUAL * inputs[:, 0].std())
        found["trigger-value"] = ATTACKS["trigger-value"](value=value)  # type: ignore[call-arg]
    elif task.has_images:
        found["badnets"] = ATTACKS["badnets"](size=max(2, min(task.shape[1:]) // 6), target=0)  # type: ignore[call-arg]
    return found


def named_attacks(
    given: Iterable[str | Attack], usual: Mapping[str, Attack], task: Task, pooled: Data
) -> dict[str, Attack]:
    """A name is that of the catalogue, and an attack of the user's is called after its class."""
    found: dict[str, Attack] = {}
    for own in [given] if isinstance(given, str | Attack) else given:
        if isinstance(own, str) and own not in ATTACKS.keys() - {"none"}:
            raise ValueError(f"unknown attack {own!r}; choose from {', '.join(list(ATTACKS)[1:])}")
        if not isinstance(own, str | Attack):
            raise ValueError(f"an attack is a name or an instance of fltom.attacks.Attack, not {own!r}")
        name, attack = (own, usual.get(own) or ATTACKS[own]()) if isinstance(own, str) else (type(own).__name__, own)
        if reason := misfit(attack, task) or _unplayable(attack, pooled):
            raise ValueError(f"{name} cannot be rehearsed: {reason}")
        found[f"{name} {len(found) + 1}" if name in found else name] = attack
    return found


def _unplayable(attack: Attack, pooled: Data) -> str | None:
    if isinstance(attack, Mixed):
        return "each run has one attack, so list its parts"
    tunes = isinstance(attack, Backdoor) and type(attack).adapt is not Backdoor.adapt
    forges = attack.intention in (Intention.BELIEF, Intention.BLEND)
    if tunes or forges or isinstance(attack, _TRYING) or type(attack).setup is not Attack.setup:
        return "it needs the simulator's claims, trials, training or server, so use `fltom federate`"
    if isinstance(attack, Backdoor) and not isinstance(pooled.inputs, Tensor):
        return "it stamps one tensor of inputs, and the sites hold dicts"
    return None


def check_ready(attacks: Mapping[str, Attack], pooled: Data, proxy: Inputs) -> None:
    """A backdoor's success is measured on the sites' inputs as they are, so those must be what the model takes."""
    if not any(isinstance(attack, Backdoor) for attack in attacks.values()):
        return
    own, ready = first_tensor(pooled.inputs), first_tensor(proxy)
    sizes = [float(tensor.float().square().mean().sqrt()) for tensor in (own, ready)]
    if own.is_floating_point() != ready.is_floating_point() or max(sizes) > UNLIKE * min(sizes):
        raise ValueError(
            "the sites' inputs have another type or scale than the proxy's. For a backdoor to be measured, they must "
            "be ready for the model too: prepare them beforehand and not in `train`, or name other `attacks`"
        )


def attacking_sets(
    sizes: Mapping[Hashable, int], attackers: Sequence[Hashable] | None, each_site: bool
) -> list[tuple[Hashable, ...]]:
    """By default the largest fifth of the sites, where an attacker does most harm."""
    if each_site:
        if attackers is not None:
            raise ValueError("give `attackers` or `each_site`, not both")
        return [(site,) for site in sizes]
    if attackers is None:
        return [tuple(sorted(sizes, key=lambda site: -sizes[site])[: max(1, round(ATTACKING * len(sizes)))])]
    named = tuple(dict.fromkeys([attackers] if isinstance(attackers, str) else attackers))
    if unknown := [site for site in named if site not in sizes]:
        raise ValueError(f"there is no site {unknown[0]!r}; there are {', '.join(map(repr, sizes))}")
    if not 0 < len(named) < len(sizes):
        raise ValueError("`attackers` must name at least one site, and leave at least one honest")
    return [named]
