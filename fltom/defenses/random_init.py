"""Random Init, which its authors call Simple-Tuning."""

import torch
from torch import Tensor, nn

from fltom.core import checks
from fltom.core.layout import Weights
from fltom.core.seeds import stream
from fltom.defenses.base import Afterwards
from fltom.simulation.rounds import SCORED_ROUNDS, Client, Server, View


def _head(server: Server) -> nn.Linear:
    heads = [module for module in server.replica.model.modules() if isinstance(module, nn.Linear)]
    if server.task.name != "classification" or not heads or heads[-1].out_features != server.task.classes:
        raise ValueError("random-init needs a classifier that ends in a linear layer")
    return heads[-1]


class RandomInit(Afterwards):
    """At the end each client draws the linear head anew and trains it on its own data. Qin et al. 2023."""

    def __init__(self, *, epochs: int = 10, lr: float = 0.005) -> None:
        """
        Args:
            epochs: Passes over the client's data.
            lr: The rate of plain SGD.
        """
        self.epochs, self.lr = checks.at_least("epochs", 1, epochs), checks.positive("lr", lr)

    def setup(self, server: Server) -> None:
        _head(server)

    def revise(self, view: View, aggregate: Weights) -> None:
        self.state["round"] = view.round

    def deliver(self, client: Client, final: Weights, server: Server) -> Weights | None:
        if self.state.get("round", 0) <= server.rounds - SCORED_ROUNDS:
            return None  # each scored round is tuned as if it were the last; earlier ones show the global model
        model = server.replica.load(final).eval()
        head, generator, seen = _head(server), stream(server.seed, "head", client.id), []
        with torch.no_grad():
            with head.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0])):
                for inputs in client.data.inputs.split(256):
                    model(inputs)
            for parameter in head.parameters():
                parameter.copy_((2 * torch.rand(parameter.shape, generator=generator) - 1) / head.in_features**0.5)
            features, wanted = torch.cat(seen), nn.functional.one_hot(client.data.targets, head.out_features)
            for _ in range(self.epochs):
                for chosen in torch.randperm(len(features), generator=generator).split(server.training.batch_size):
                    self._step(head, features[chosen], wanted[chosen])
        return server.replica.read()

    def _step(self, head: nn.Linear, features: Tensor, wanted: Tensor) -> None:
        """SGD on the cross entropy. The gradient is written out, as this runs where autograd is off."""
        error = (head(features).softmax(-1) - wanted) * (self.lr / len(features))
        head.weight.sub_(error.T @ features)
        if head.bias is not None:
            head.bias.sub_(error.sum(0))
