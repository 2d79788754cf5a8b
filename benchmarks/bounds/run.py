"""Prints what the filter's aggregation costs honest sites, and what it saves when the reasoner misses an attacker.

Usage: run.py [FIRST_SEED]. It reads `data/field` and `data/heart-disease`.
"""

import copy
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from statistics import fmean

import torch
from federations import Federation, hospitals, optimizers, scanners
from tables import markdown

from fltom import FLToMFilter

ATTACKER = "hungarian"


def play(federation: Federation, seed: int, *, filtered: bool) -> tuple[float, float]:
    """The final accuracy, and the share of honest uploads that were dropped; in percent."""
    model, sites = copy.deepcopy(federation.model), federation.sites
    guard = FLToMFilter.pretrained(model, federation.proxy, seed=seed)
    steps = {name: site.steps for name, site in sites.items()}  # they are the weights too, as in NVFlare
    sizes = {name: len(site.labels) for name, site in sites.items()}
    honest = [name for name, site in sites.items() if site.scale == 1]
    dropped = 0
    for round in range(federation.rounds):
        state = copy.deepcopy(model.state_dict())
        uploads = {name: site.upload(model, 1000 * seed + round) for name, site in sites.items()}
        if filtered:
            verdicts = guard.screen(state, uploads, sizes=sizes, steps=steps, weights=steps)
            dropped += sum(not verdicts[name].admitted for name in honest)
            model.load_state_dict(guard.aggregate(state, uploads, verdicts))
        else:
            model.load_state_dict(fedavg(uploads, steps))
    inputs, labels = federation.test
    accuracy = (model.eval()(inputs).argmax(1) == labels).double().mean().item()
    return 100 * accuracy, 100 * dropped / (len(honest) * federation.rounds)


def fedavg(uploads: dict[str, dict[str, torch.Tensor]], weights: dict[str, int]) -> dict[str, torch.Tensor]:
    keys = next(iter(uploads.values()))
    total = sum(weights.values())
    return {key: sum(weights[name] * upload[key].double() for name, upload in uploads.items()) / total for key in keys}


def reversed_by_one(seed: int, scale: float) -> Federation:
    federation = hospitals(seed)
    federation.sites[ATTACKER].scale = scale
    return federation


def row(title: str, draw: Callable[[int], Federation], seeds: range) -> list[str]:
    yardsticks, gaps, drops = [], [], []
    for seed in seeds:
        federation = draw(seed)
        honest = {name: site for name, site in federation.sites.items() if site.scale == 1}
        yardstick, _ = play(replace(federation, sites=honest), seed, filtered=False)
        accuracy, dropped = play(federation, seed, filtered=True)
        yardsticks.append(yardstick)
        gaps.append(f"{accuracy - yardstick:+z.1f}")
        drops.append(dropped)
    return [title, f"{seeds[0]} to {seeds[-1]}", f"{fmean(yardsticks):.1f}", ", ".join(gaps), f"{fmean(drops):.1f}"]


if __name__ == "__main__":
    first = int(sys.argv[1]) if sys.argv[1:] else 701
    three, ten = range(first, first + 3), range(first, first + 10)
    torch.set_num_threads(1)
    rows = [
        row("Twelve sites, four with Adam", optimizers, three),
        row("Six sites with their own scanners", scanners, three),
        row("Four hospitals", hospitals, ten),
    ]
    for scale in (-10, -3, -1):
        rows.append(row(f"One of them sends its update times {scale}", partial(reversed_by_one, scale=scale), ten))
    titles = ["Federation", "Seeds", "FedAvg of the honest sites", "FLToM's gap to that, by seed", "Honest dropped"]
    print(markdown(titles, rows))
