"""How a claim differs from the verified belief."""

import torch

from fltom.reasoner.features.geometry import unit
from fltom.reasoner.features.observation import Observation
from fltom.reasoner.features.registry import Parts, feature

ROUNDING = 0.05  # of a belief's length. Within it, a claim and no claim look the same


@feature("claims")
def forgery(seen: Observation) -> Parts:
    """Whether the claim is false; and if so how, and whether it is made of other clients' beliefs."""
    beliefs, claims = seen.beliefs.flatten(1).double(), seen.claims.flatten(1).double()
    length, claimed_length = beliefs.norm(dim=1) + 1e-12, claims.norm(dim=1) + 1e-12
    false = (((claims - beliefs).norm(dim=1) / length - ROUNDING) / (2 * ROUNDING)).clamp(0, 1)
    if not false.any():  # the rest would be multiplied by zero, and is cubic in the clients
        return dict.fromkeys(("false", "cosine", "length", "beside_cohort", "unexplained", "likeness"), false)
    beliefs, overlaps = unit(beliefs), unit(claims) @ unit(beliefs).T
    explained = torch.linalg.solve(beliefs @ beliefs.T + 1e-5 * torch.eye(len(beliefs)), overlaps.T).T * overlaps
    explained, by_chance = explained.sum(1).clamp(0, 1), len(beliefs) / beliefs.shape[1]
    how = {
        "cosine": overlaps.diagonal(),
        "length": (claimed_length / length).log(),
        "beside_cohort": (claimed_length / length.median()).log(),
        "unexplained": ((1 - explained).sqrt() + 0.02).log(),
        "likeness": (explained / by_chance + 1).log() / 2 - 1,  # below zero for noise, which is like no model's belief
    }
    return {"false": 4 * false} | {name: 2 * false * values for name, values in how.items()}
