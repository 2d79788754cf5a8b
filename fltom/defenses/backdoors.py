"""Defenses that look for a backdoor itself: in the weights, by a planted task, or by an inverted trigger."""

from collections.abc import Iterator, Sequence

import torch
from sklearn.cluster import KMeans
from torch import Tensor, nn
from torch.nn import functional as F

from fltom.core import checks
from fltom.core.intention import Intention, Verdict
from fltom.core.layout import State, Weights
from fltom.core.rules import geometry
from fltom.core.seeds import derive, seeded, stream
from fltom.defenses.base import Defense, Filter, keeping
from fltom.filter.aggregation import median_buffers
from fltom.simulation.rounds import Decision, Server, View
from fltom.simulation.training import LocalTraining
from fltom.tasks.samples import Samples

BLOTCHES = 8  # a side, in the indicator's images
SCORED = 256  # of the proxy's images, on which FedGame tries each upload


def _needs_images(name: str, server: Server) -> None:
    if server.task.name != "classification" or not server.task.has_images:
        raise ValueError(f"{name} is for classifiers of images")


def _normalised_convolutions(model: nn.Module) -> Iterator[tuple[str, str]]:
    """The name of each BatchNorm that follows a convolution, after that convolution's."""
    last = None
    for name, layer in model.named_modules():
        if isinstance(layer, nn.Conv2d):
            last = name, layer.out_channels
        elif isinstance(layer, nn.BatchNorm2d) and layer.affine and layer.track_running_stats:
            yield from [(last[0], name)] if last and last[1] == layer.num_features else []


class MARS(Filter):
    """Split the models in two by their channels' greatest Lipschitz bounds, and keep the lower. NeurIPS 2025."""

    needs_clients = True

    def __init__(self, *, top: float = 0.05, threshold: float = 0.03) -> None:
        """
        Args:
            top: The share of each layer's channels that count.
            threshold: Both clusters are kept if the Wasserstein distance of their centres is no more.
        """
        self.top, self.threshold = checks.fraction("top", top), checks.finite("threshold", threshold, lowest=0)

    def setup(self, server: Server) -> None:
        self._layers = list(_normalised_convolutions(server.replica.model))
        if not self._layers:
            raise ValueError("mars reads BatchNorm after a convolution, and the model has none: try batchnorm-cnn")

    def energies(self, state: State) -> Tensor:
        """Each layer's greatest bounds, in the order of their channels."""
        found = []
        for convolution, norm in self._layers:
            scale = state[f"{norm}.weight"].double() / (state[f"{norm}.running_var"].clamp_min(0) + 1e-5).sqrt()
            bounds = torch.linalg.matrix_norm(state[f"{convolution}.weight"].double().flatten(2), 2) * scale.abs()
            found.append(bounds[bounds.topk(1 + int(self.top * (len(bounds) - 1) + 1e-9)).indices.sort().values])
        return torch.cat(found).nan_to_num(1e100).clamp_max(1e100).cpu()

    def screen(self, view: View) -> Sequence[Verdict]:
        layout, rows = view.server.replica.layout, range(len(view.uploads))
        energies = torch.stack([self.energies(layout.views(view.uploads.weights(row, view.broadcast))) for row in rows])
        # Of equally many values, the Wasserstein distance is the mean distance between the sorted ones.
        ordered = energies.sort().values
        distances = torch.cdist(ordered, ordered, p=1) / energies.shape[1]
        kept = torch.ones(len(rows), dtype=torch.bool)
        if distances.any():
            first = torch.from_numpy(KMeans(2, n_init=10, random_state=0).fit_predict(distances.numpy()) == 0)
            one, other = (energies[cluster].mean(0).sort().values for cluster in (first, ~first))
            if (one - other).abs().mean() > self.threshold:
                kept = first if one.sum() < other.sum() else ~first
        return keeping(kept)


class BackdoorIndicator(Filter):
    """Plant a task on noise images in each model; an upload that retains it holds a backdoor. Li and Dai 2024."""

    needs_clients = True

    def __init__(
        self, *, samples: int = 800, epochs: int = 50, lr: float = 0.005, pull: float = 0.1, threshold: float = 0.95
    ) -> None:
        """
        Args:
            samples: How many noise images the task has, each with a random class.
            epochs: The most passes over them in a round. It stops once it has learned them.
            lr: The rate of those.
            pull: The weight of half the distance from the aggregate, mu.
            threshold: An upload is rejected if it gets this share of any one class's images right.
        """
        self.samples, self.epochs = checks.at_least("samples", 2, samples), checks.at_least("epochs", 1, epochs)
        self.threshold, self.pull = checks.fraction("threshold", threshold), checks.finite("pull", pull, lowest=0)
        self._training = LocalTraining(
            optimizer="sgd", lr=lr, momentum=0.9, steps=1, epochs=1, batch_size=64, augment=False
        )

    def setup(self, server: Server) -> None:
        _needs_images("backdoor-indicator", server)
        # Blotches, since a network hardly tells one image of white noise from another.
        (colours, *sides), ids = server.task.shape, torch.arange(self.samples)
        coarse = torch.rand(
            self.samples, colours, *(min(side, BLOTCHES) for side in sides), generator=stream(server.seed, "indicator")
        )
        noise = F.interpolate(coarse.round(), sides, mode="bilinear")
        self._task = Samples(noise, ids % server.task.classes, ids).to(server.replica.device)

    @torch.no_grad()
    def _retained(self, server: Server, weights: Weights) -> Tensor:
        """The accuracy on each class of the task."""
        right = server.replica.load(weights).eval()(self._task.inputs).argmax(1) == self._task.targets
        return self._task.targets.cpu().bincount(right.cpu().double()) / self._task.targets.cpu().bincount()

    def _planted(self, view: View, start: Weights) -> Weights:
        server, weights = view.server, start
        for epoch in range(self.epochs):
            seed = derive(server.seed, "indicator", view.round, epoch)
            model, batches = server.replica.load(weights).train(), self._training.batches(server.task, self._task, seed)
            anchors = server.replica.layout.views(start)

            def loss(batch: Samples, model: nn.Module = model, anchors: State = anchors) -> Tensor:
                moves = [(parameter - anchors[name]).flatten() for name, parameter in model.named_parameters()]
                return server.task.loss(model, batch) + self.pull / 2 * torch.cat(moves).norm()

            with seeded(seed, device=server.replica.device):
                self._training.descend(model.parameters(), map(loss, batches))
            if self._retained(server, weights := server.replica.read()).min() >= self.threshold:
                break
        return weights

    def screen(self, view: View) -> Sequence[Verdict]:
        if "buffers" not in self.state:
            return keeping(torch.ones(len(view.uploads), dtype=torch.bool))
        # With the task's own statistics, which the broadcast model does not get.
        start = view.broadcast._replace(buffers=self.state["buffers"].to(view.broadcast.buffers))
        retained = torch.stack([self._retained(view.server, start.moved(update)).max() for update in view.updates])
        return keeping(retained < self.threshold)

    def revise(self, view: View, aggregate: Weights) -> Weights | None:
        if "buffers" in self.state and torch.equal(aggregate.parameters, view.broadcast.parameters):
            return None  # everyone was rejected, so the task is planted well enough
        planted = self._planted(view, aggregate)
        self.state["buffers"] = planted.buffers.cpu()
        return aggregate._replace(parameters=planted.parameters)


class FedGame(Defense):
    """Invert the mean model's smallest trigger, and weigh each upload by how little it obeys it. Jia et al. 2023."""

    needs_clients = True

    def __init__(self, *, steps: int = 100, lr: float = 0.1, sparsity: float = 0.01, batch_size: int = 16) -> None:
        """
        Args:
            steps: How many each class's trigger takes in a round, from where it was.
            lr: Adam's rate for them.
            sparsity: The weight of the mask's sum in the loss.
            batch_size: How many of the proxy's images a step takes.
        """
        self.steps, self.batch_size = checks.at_least("steps", 1, steps), checks.at_least("batch_size", 1, batch_size)
        self.lr, self.sparsity = checks.positive("lr", lr), checks.finite("sparsity", sparsity, lowest=0)

    def setup(self, server: Server) -> None:
        _needs_images("fedgame", server)

    @torch.enable_grad()
    def _inverted(self, view: View, model: nn.Module) -> tuple[Tensor, Tensor]:
        """The masks and the patterns, one of each for each class."""
        proxy, generator = view.server.proxy, view.generator("triggers")
        classes, (colours, *sides) = view.server.task.classes, proxy.shape[1:]
        raw = self.state.get("triggers", torch.zeros(classes, 1, 1 + colours, *sides)).to(proxy, copy=True)
        optimizer, wanted = torch.optim.Adam([raw.requires_grad_()], self.lr), torch.arange(classes, device=raw.device)
        for rows in torch.randint(len(proxy), (self.steps, self.batch_size), generator=generator):
            masks, patterns = (2 * raw).sigmoid().split([1, colours], 2)
            logits = model(proxy[rows].lerp(patterns, masks).flatten(0, 1))
            loss = classes * F.cross_entropy(logits, wanted.repeat_interleave(len(rows))) + self.sparsity * masks.sum()
            raw.grad = torch.autograd.grad(loss, raw)[0].nan_to_num(0, 0, 0)
            optimizer.step()
        self.state["triggers"] = raw.detach().clamp(-3, 3).cpu()  # further out, a pixel could never come back
        masks, patterns = (2 * raw.detach()).sigmoid().split([1, colours], 2)
        return masks, patterns

    def decide(self, view: View) -> Decision:
        replica, sent = view.server.replica, view.uploads
        mean = median_buffers(view.broadcast, sent.buffers, sent.counters).moved(
            geometry.mean(view.updates, torch.ones(len(sent)))
        )
        masks, patterns = self._inverted(view, replica.load(mean).eval())
        target = int(masks.flatten(1).sum(1).argmin())
        stamped = view.server.proxy[:SCORED].lerp(patterns[target], masks[target])
        with torch.no_grad():
            answers = (replica.load(sent.weights(row, view.broadcast)).eval()(stamped) for row in range(len(sent)))
            obeyed = torch.stack([(logits.argmax(1) == target).double().mean() for logits in answers]).cpu()
        verdicts = [
            Verdict(True, Intention.BENIGN, share)
            if share < 1
            else Verdict.rejection("it always obeys the inverted trigger")
            for share in obeyed.tolist()
        ]
        return Decision(geometry.mean(view.updates, 1 - obeyed), verdicts)
