"""Attacks on screening behind secure aggregation, where the server has a client's claim and never its update."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from scipy.sparse.linalg import LinearOperator, lsqr
from torch import Tensor

from fltom.attacks.base import Attack, Attacker, Cohort
from fltom.belief.responses import RoundProbes
from fltom.core import checks
from fltom.core.intention import Intention
from fltom.core.seeds import derive
from fltom.tasks.samples import Samples


class Liar(Attack):
    """Make another attack, and claim the belief of an update that was trained honestly."""

    intention = Intention.BLEND

    def __init__(self, *, sends: str = "sign-flip", options: dict[str, Any] | None = None) -> None:
        """
        Args:
            sends: The short name of the attack. It cannot be a backdoor, whose success would not be measured.
            options: That attack's.
        """
        from fltom.attacks import ATTACKS, Backdoor  # the catalogue lists this class

        if sends not in ATTACKS or sends == "none" or issubclass(ATTACKS[sends], Backdoor):
            raise ValueError(f"attack.sends must name an attack that is no backdoor, such as ls, not {sends!r}")
        self.attack = ATTACKS[sends](**options or {})
        self.needs_boxes, self.tasks = self.attack.needs_boxes, self.attack.tasks

    def poison(self, batch: Samples, attacker: Attacker) -> Samples:
        return self.attack.poison(batch, attacker)

    def craft(self, cohort: Cohort) -> Tensor:
        return self.attack.craft(cohort)

    def claim(self, cohort: Cohort, beliefs: Tensor) -> Tensor:
        if type(self.attack).poison is Attack.poison:
            return cohort.own_beliefs
        assert cohort.probe is not None
        server, honest = cohort.server, []
        for client, (_, data) in zip(cohort.own_clients, cohort.attackers, strict=True):
            seed = derive(server.seed, cohort.round, client)
            honest.append(server.training.run(server.task, server.replica, cohort.broadcast, data, seed))
        return cohort.probe.beliefs(range(len(honest)), honest.__getitem__)

    def state_dict(self) -> dict[Any, Any]:
        return self.attack.state_dict()

    def load_state_dict(self, state: dict[Any, Any]) -> None:
        self.attack.load_state_dict(state)


class CancellingLies(Attack):
    """Half of the colluders reverse their updates, and all share the lie out, so that it cancels in the sum of all."""

    intention = Intention.BLEND

    def __init__(self, *, strength: float = 2.0) -> None:
        """
        Args:
            strength: How long a reversed update is, as a multiple of the true one.
        """
        self.strength = checks.positive("strength", strength)

    def craft(self, cohort: Cohort) -> Tensor:
        updates = cohort.own.clone()
        updates[::2] *= -self.strength
        return updates

    def claim(self, cohort: Cohort, beliefs: Tensor) -> Tensor:
        sizes = torch.tensor([len(data) for _, data in cohort.attackers]).to(beliefs)
        return cohort.own_beliefs + torch.tensordot(sizes / sizes.sum(), beliefs - cohort.own_beliefs, dims=1)


class BlindSpot(Attack):
    """Add the reverse of the honest mean, without any part of it that the round's probes would show."""

    def __init__(self, *, strength: float = 5.0, iterations: int = 30) -> None:
        """
        Args:
            strength: How long that step is, as a multiple of the median honest update.
            iterations: Of the least-squares solver that finds what the probes show.
        """
        self.strength = checks.positive("strength", strength)
        self.iterations = checks.at_least("iterations", 1, iterations)

    def craft(self, cohort: Cohort) -> Tensor:
        probes = cohort.probe or cohort.server.probes(cohort.broadcast, derive(cohort.seed, cohort.round))
        jacobian, poison = _jacobian(probes, cohort), -cohort.mean.cpu().numpy()
        shown = lsqr(jacobian, jacobian @ poison, iter_lim=self.iterations)[0]
        hidden = torch.nn.functional.normalize(torch.from_numpy(poison - shown).to(cohort.own), dim=0)
        return cohort.own + self.strength * cohort.honest.norm(dim=1).median() * hidden

    def claim(self, cohort: Cohort, beliefs: Tensor) -> Tensor:
        return cohort.own_beliefs


def _jacobian(probes: RoundProbes, cohort: Cohort) -> LinearOperator:
    """From an update to its additive belief. The product with it is the gradient of the product with its transpose."""
    replica, size = cohort.server.replica, len(cohort.parameters)
    places = replica.layout.places()
    trained = {name: tensor for name, tensor in replica.model.named_parameters() if tensor.requires_grad}

    def flat(gradients: tuple[Tensor, ...]) -> Tensor:
        whole = cohort.parameters.new_zeros(size)
        for name, gradient in zip(trained, gradients, strict=True):
            whole[places[name]] = gradient.flatten()
        return whole

    def product(output: Tensor, inputs: Any, join: Callable[[Any], Tensor]) -> Callable[[np.ndarray], np.ndarray]:
        def times(vector: np.ndarray) -> np.ndarray:
            given = torch.from_numpy(vector).to(output)
            gradients = torch.autograd.grad(output, inputs, given, retain_graph=True, materialize_grads=True)
            return join(gradients).cpu().numpy()

        return times

    # cuDNN's recurrent layers have no second derivative.
    with torch.enable_grad(), torch.backends.cudnn.flags(enabled=False):
        table = probes.differentiable().flatten()
        weights = torch.zeros_like(table, requires_grad=True)
        pulled = flat(
            torch.autograd.grad(table, list(trained.values()), weights, create_graph=True, materialize_grads=True)
        )
    forward, backward = product(pulled, [weights], torch.cat), product(table, list(trained.values()), flat)
    return LinearOperator((len(table), size), forward, backward, dtype=np.float32)
