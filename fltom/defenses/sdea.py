"""SDEA: learn the aggregation weights that make the mixed model sure and varied on unlabelled inputs."""

import torch
from torch import Tensor
from torch.func import functional_call

from fltom.core import checks
from fltom.core.rules.geometry import mean
from fltom.defenses.base import Defense, keeping
from fltom.filter.aggregation import median_buffers
from fltom.simulation.rounds import Decision, Server, View
from fltom.tasks.samples import Samples


def entropy_loss(logits: Tensor) -> Tensor:
    """The mean entropy of the predictions, less the entropy of their mean."""
    probabilities = logits.softmax(-1).clamp_min(1e-12)
    return torch.special.entr(probabilities).sum(-1).mean() - torch.special.entr(probabilities.mean(0)).sum()


def first_neighbor_clusters(values: Tensor) -> Tensor:
    """FINCH's first partition of numbers: each joins its nearest. Clusters are numbered from the lowest up.

    >>> first_neighbor_clusters(torch.tensor([9.0, 1.0, 2.0, 8.0, 4.0]))
    tensor([1, 0, 0, 1, 0])
    """
    ordered, order = values.sort()
    gaps = torch.nn.functional.pad(ordered.diff(), (1, 1), value=torch.inf)
    # Two neighbours stay apart only if each has someone nearer on its other side.
    apart = (gaps[1:-1] > gaps[:-2]) & (gaps[1:-1] > gaps[2:])
    return torch.empty_like(order).scatter_(0, order, torch.nn.functional.pad(apart.cumsum(0), (1, 0)))


class SDEA(Defense):
    """Learn weights on the proxy; the lowest cluster keeps its own, and the rest share equally. Huang et al. 2024."""

    def __init__(self, *, epochs: int = 20, lr: float = 0.005, batch_size: int = 64) -> None:
        """
        Args:
            epochs: Passes over the proxy in each round.
            lr: Adam's rate for the weights.
            batch_size: Proxy inputs in each step.
        """
        self.epochs, self.lr = checks.at_least("epochs", 1, epochs), checks.positive("lr", lr)
        self.batch_size = checks.at_least("batch_size", 2, batch_size)

    def setup(self, server: Server) -> None:
        if server.task.name not in ("classification", "detection") or not server.task.has_images:
            raise ValueError("SDEA needs a classifier or a detector of images, which it augments")

    def learned_weights(self, view: View) -> Tensor:
        server, generator = view.server, view.generator("sdea")
        start = median_buffers(view.broadcast, view.uploads.buffers, view.uploads.counters)
        model, layout = server.replica.model.eval(), server.replica.layout
        ids = torch.arange(len(server.proxy))
        proxy = Samples(
            server.proxy, server.trusted.targets.new_zeros(len(ids), *server.trusted.targets.shape[1:]), ids
        )
        logits = view.updates.new_zeros(len(view.updates), requires_grad=True)
        optimizer = torch.optim.Adam([logits], self.lr, weight_decay=1e-5)
        with torch.enable_grad():
            for _ in range(self.epochs):
                for chosen in torch.randperm(len(proxy), generator=generator).split(self.batch_size):
                    mixed = layout.views(start.moved(logits.softmax(0) @ view.updates))
                    twice = server.task.augment(proxy[chosen.repeat(2)], generator).inputs
                    outputs = functional_call(model, mixed, twice, tie_weights=False)
                    first, second = server.task.class_logits(outputs).chunk(2)
                    (gradient,) = torch.autograd.grad((entropy_loss(first) + entropy_loss(second)) / 2, logits)
                    logits.grad = gradient.nan_to_num(0, 0, 0).clamp(-1e15, 1e15)
                    optimizer.step()
        return logits.detach().softmax(0)

    def decide(self, view: View) -> Decision:
        weights = self.learned_weights(view)
        clusters = first_neighbor_clusters(weights)
        benign = (clusters > 0) | (clusters.max() == 0)
        weights[benign] = weights[benign].mean()
        return Decision(mean(view.updates, weights))  # the lowest cluster still counts, so nobody is rejected


class PaperSDEA(SDEA):
    """`sdea`, but only the largest cluster of weights is averaged. FLToM supplement, B.4."""

    def decide(self, view: View) -> Decision:
        clusters = first_neighbor_clusters(self.learned_weights(view))
        sizes = clusters.bincount()
        kept = clusters == (sizes == sizes.max()).nonzero().max()  # of equally large ones, the most trusted
        return Decision(mean(view.updates, kept), keeping(kept))
