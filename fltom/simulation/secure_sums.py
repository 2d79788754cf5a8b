"""Secure aggregation as a defense meets it: no client's weights, and one sum for each client. Nothing is encrypted."""

from collections.abc import Sequence
from dataclasses import replace

import torch

from fltom.core.layout import Weights
from fltom.core.rules.geometry import mean
from fltom.filter.aggregation import mean_buffers
from fltom.simulation.rounds import View


def behind_secure_aggregation(view: View) -> View:
    """The view with claims and counts alone, and with `secure_means`, which weighs each client by its samples."""
    sent, broadcast = view.uploads, view.broadcast
    unsummed = {client: row for row, client in enumerate(sent.clients.tolist())}

    def group_mean(group: Sequence[int]) -> Weights:
        if len(group) < 2 or not set(group) <= unsummed.keys():
            raise ValueError(f"a sum has at least two clients, none of whom is in another, and {group} has not")
        own = sent[torch.tensor([unsummed.pop(client) for client in group])]
        return mean_buffers(broadcast, own.buffers, own.counters, own.samples).moved(mean(own.updates, own.samples))

    nothing = sent.updates.new_empty(len(sent), 0)
    hidden = replace(sent, updates=nothing, buffers=nothing, counters=nothing, beliefs=None)
    return replace(view, uploads=hidden, secure_means=lambda groups: list(map(group_mean, groups)))
