"""The server's time for a round of 1,000 clients behind secure aggregation, in groups of four. Sums are not timed."""

from time import perf_counter

import torch
from common import hand_back
from torch import nn

from fltom import FLToMFilter, extract_belief

CLIENTS, WIDTH = 1000, 128  # 34,000 parameters, as in `screening.py`

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.ReLU(), nn.Linear(WIDTH, WIDTH), nn.ReLU(), nn.Linear(WIDTH, 10))
state, proxy = {name: tensor.clone() for name, tensor in model.state_dict().items()}, torch.randn(256, WIDTH)
guard = FLToMFilter.pretrained(model, proxy, on_error="raise", threshold=1)  # so that all 250 groups are summed
uploads = [{name: own + 1e-3 * torch.randn_like(own) for name, own in state.items()} for _ in range(CLIENTS)]
seconds: dict[str, list[float]] = {"groups/screen_beliefs": [], "groups/aggregate_groups": []}
for _ in range(3):
    beliefs = {}
    for client, upload in enumerate(uploads):
        model.load_state_dict(upload)
        beliefs[client] = extract_belief(model, state, proxy, guard.challenge(), additive=True).to_bytes()
    began = perf_counter()
    groups = guard.groups(guard.screen_beliefs(state, beliefs))
    seconds["groups/screen_beliefs"].append(perf_counter() - began)
    means = {
        group: {name: sum(uploads[client][name] for client in group) / len(group) for name in state} for group in groups
    }
    began = perf_counter()
    guard.aggregate_groups(state, means)
    seconds["groups/aggregate_groups"].append(perf_counter() - began)
hand_back(seconds)
