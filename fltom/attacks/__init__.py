"""Attacks, and their short names."""

from fltom.attacks.adaptive import Evasion, HiddenBackdoor
from fltom.attacks.backdoors import Backdoor
from fltom.attacks.base import Attack, Attacker, Cohort, NoAttack
from fltom.attacks.beliefs import KMeansBlend, MimicBelief, MimicBlend, NoisyBelief, RandomBelief, RandomBlend
from fltom.attacks.boxes import EraseBoxes, MoveBoxes, ShrinkBoxes
from fltom.attacks.colluding import (
    Drift,
    InnerProductManipulation,
    LittleIsEnough,
    Mimic,
    MinMax,
    MinSum,
    SearchedInnerProductManipulation,
    SearchedLittleIsEnough,
)
from fltom.attacks.labels import LabelShift, RandomLabels, RenameClass, TargetLabel
from fltom.attacks.lying import BlindSpot, CancellingLies, Liar
from fltom.attacks.mixed import Mixed
from fltom.attacks.patient import PatientBackdoor
from fltom.attacks.schedule import Schedule
from fltom.attacks.shaped import TRIGGERS, Cerberus, Neurotoxin, ThreeDFed
from fltom.attacks.solo import GaussianNoise, RandomParameters, ScaledUpdate, SignFlip
from fltom.attacks.tailored import Fang, PoisonedFL
from fltom.attacks.targets import BiasTargets, MirrorTargets

ATTACKS: dict[str, type[Attack]] = {
    "none": NoAttack,
    "rnp": RandomParameters,
    "gaussian": GaussianNoise,
    "scale": ScaledUpdate,
    "sign-flip": SignFlip,
    "mip": Mimic,
    "lie": LittleIsEnough,
    "lie-search": SearchedLittleIsEnough,
    "ms": MinSum,
    "min-max": MinMax,
    "ipm": InnerProductManipulation,
    "ipm-search": SearchedInnerProductManipulation,
    "drift": Drift,
    "fang": Fang,
    "poisonedfl": PoisonedFL,
    "evade": Evasion,
    "ls": LabelShift,
    "lre": RandomLabels,
    "target-label": TargetLabel,
    "rename": RenameClass,
    "mirror": MirrorTargets,
    "bias": BiasTargets,
    "erase-boxes": EraseBoxes,
    "move-boxes": MoveBoxes,
    "shrink-boxes": ShrinkBoxes,
    **TRIGGERS,
    "neurotoxin": Neurotoxin,
    "cerberus": Cerberus,
    "3dfed": ThreeDFed,
    "hidden-backdoor": HiddenBackdoor,
    "patient-backdoor": PatientBackdoor,
    "rnb": RandomBelief,
    "noisy-belief": NoisyBelief,
    "mib": MimicBelief,
    "+rn": RandomBlend,
    "+mi": MimicBlend,
    "+km": KMeansBlend,
    "liar": Liar,
    "cancelling-lies": CancellingLies,
    "blind-spot": BlindSpot,
}

__all__ = ["ATTACKS", "Attack", "Attacker", "Backdoor", "Cohort", "Mixed", "Schedule"]
