"""What a client's inputs hold that the others' lack, which no clean probe can show.

A layer's update is a sum of the inputs that it was given. Whitening by the cohort takes out what all inputs hold. A
trigger is then a direction with too much energy, or one that a few clients share.
"""

import torch
from torch import Tensor

from fltom.reasoner.features.geometry import eigen, membership, nearest_tenth, unit
from fltom.reasoner.features.observation import Observation
from fltom.reasoner.features.registry import Parts, feature
from fltom.reasoner.features.shares import FEWEST


def _whitened(sketches: Tensor) -> tuple[Tensor, Tensor]:
    """Along the principal directions of the inputs, each scaled by its median energy; and what undoes that, twice."""
    rows = sketches.flatten(0, 1)
    # With about as many directions as rows, whitening would make all clients orthogonal.
    directions = eigen(rows.T @ rows)[1][:, -max(4, len(rows) // 3) :]
    turned = sketches @ directions
    energy = turned.square().sum(1)
    usual = (energy.median(0).values + 1e-5 * energy.mean() + 1e-20).sqrt()
    return turned / usual, (directions / usual).T


def _excess(energy: Tensor) -> Tensor:
    """The log of each client's energy in each direction, beside the cohort's there and its own in the others."""
    floor = 1e-3 * energy.median() + 1e-20
    logs = ((energy + floor) / (energy.median(0).values + floor)).log()
    return logs - logs.median(1, keepdim=True).values


def _cosines(products: Tensor) -> Tensor:
    lengths = products.diagonal().clamp_min(1e-12).sqrt()
    return (products / lengths / lengths[:, None]).clamp(-1, 1)


def _likeness(values: Tensor) -> tuple[Tensor, Tensor]:
    """Every two clients' cosine about the cohort's mean, in the spread of all those cosines; and that spread."""
    products, others = (values.flatten(1) @ values.flatten(1).T).double(), ~torch.eye(len(values), dtype=torch.bool)
    products = _cosines(products)
    cosines = _cosines(products - products.mean(0) - products.mean(1, keepdim=True) + products.mean()).float()
    apart = (cosines - cosines[others].median()) * others
    spread = apart[others].abs().median() + 1e-3
    return apart / spread, spread


def _energy(white: Tensor, back: Tensor) -> Parts:
    """Whether a client has too much energy in one direction of the inputs, or in one unit."""
    excess, width = _excess(white.square().sum(1)), white.shape[2]
    scaled = white / (white.square().sum(1).median(1).values.sqrt()[:, None, None] + 1e-10)
    strengths = torch.linalg.eigvalsh((scaled @ scaled.mT).double()).float().clamp_min(0).add(1e-3).log() / 2
    units = scaled.square().sum(2) + 1e-6
    return {
        "energy_excess": 2 * excess.amax(1) - 2,
        "energy_faint": 4 * (excess[:, : width // 2 + 1].mean(1) - excess[:, -(width // 8 + 1) :].mean(1)),
        "energy_strongest": 4 * (strengths[:, -1] - strengths[:, -1].median()),
        "energy_gap": 8 * (strengths[:, -1] - strengths[:, -2:][:, 0]),
        "energy_input": 2 * _excess((white @ back).square().sum(1)).amax(1) - 2,
        "energy_unit": 2 * (units.amax(1) / units.mean(1)).log(),
    }


def _sharing(updates: Tensor, inputs: Tensor, prior: Tensor) -> Parts:
    """Whether a few others are like it, in their updates or their inputs. Those with like classes always are."""
    priors = unit(prior) @ unit(prior).T
    (shared, nearest), alike = nearest_tenth(inputs), priors.relu().square().fill_diagonal_(0)
    slope = (updates / alike)[alike > 0.2].median().nan_to_num(0)
    return {
        "sharing_updates": nearest_tenth(updates)[0].mean(1) / 2,
        "sharing_updates_group": membership(updates),
        "sharing_inputs": shared.mean(1) / 2,
        "sharing_inputs_group": membership(inputs),
        "sharing_beyond_classes": nearest_tenth(updates - slope * alike)[0].mean(1) / 2,
        "sharing_classes": 3 * priors.gather(1, nearest).mean(1),
    }


def _of_layer(seen: Observation, number: int) -> Parts | None:
    if seen.updates is None or number >= len(seen.updates.layers) or len(seen.beliefs) < FEWEST:
        return None
    white, back = _whitened(seen.updates.layers[number])
    (updates, spread_of_updates), (inputs, spread_of_inputs) = _likeness(white), _likeness(white.mT @ white)
    own = _energy(white, back) | _sharing(updates, inputs, seen.prior)
    cohort = {"spread_of_updates": spread_of_updates.log() + 4, "spread_of_inputs": spread_of_inputs.log() + 4}
    return seen.means.with_running(f"weights: layer {number}", own) | cohort


@feature("triggers")
def first_layer(seen: Observation) -> Parts | None:
    """In the first layer that is trained."""
    return _of_layer(seen, 0)


@feature("triggers")
def second_layer(seen: Observation) -> Parts | None:
    """In the second."""
    return _of_layer(seen, 1)


@feature("triggers")
def late_layer(seen: Observation) -> Parts | None:
    """In the last but one."""
    return _of_layer(seen, 2)
