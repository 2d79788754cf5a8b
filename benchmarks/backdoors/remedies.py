"""Two ways to stop a poison without detecting it. `remedies.yaml` tries them."""

import torch
from torch.func import functional_call
from torch.nn import functional as F

from fltom.attacks import Cohort
from fltom.attacks.adaptive import HiddenBackdoor
from fltom.defenses import Decision, Defense, View
from fltom.defenses.base import weighted_mean


class Faint(HiddenBackdoor):
    """`hidden-backdoor` at a fifth of an honest update's length, whatever the defense."""

    def craft(self, cohort: Cohort) -> torch.Tensor:
        return self.mixed(cohort)(torch.tensor(0.2))


class Bounded(Defense):
    """Holds how far each client has lately pulled away from the mean to the median of those distances."""

    needs_clients = remembers_models = True

    def decide(self, view: View) -> Decision:
        clients, mean = view.uploads.clients.tolist(), weighted_mean(view)
        pulls = 0.9 * torch.stack([self.state.get(client, 0 * mean) for client in clients]) + view.updates - mean
        lengths = pulls.norm(dim=1, keepdim=True)
        bounded = pulls * (lengths.median() / lengths).nan_to_num(1).clamp_max(1)
        self.state.update(zip(clients, bounded, strict=True))
        return Decision(mean - (view.uploads.samples / view.uploads.samples.sum()).to(mean) @ (pulls - bounded))


class Distilled(Defense):
    """Keeps only what the mean update changes on the proxy: the broadcast model learns the mean model's answers."""

    @torch.enable_grad()
    def decide(self, view: View) -> Decision:
        replica, proxy, mean = view.server.replica, view.server.proxy, weighted_mean(view)

        def answers(step: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
            state = replica.layout.views(view.broadcast.moved(step))
            return functional_call(replica.model.eval(), state, proxy[rows]).log_softmax(1)

        step = torch.zeros_like(mean).requires_grad_()
        optimizer = torch.optim.SGD([step], lr=0.02, momentum=0.9)
        for rows in torch.randint(len(proxy), (20, 64), generator=view.generator("proxy")):
            optimizer.zero_grad()
            F.kl_div(answers(step, rows), answers(mean, rows), reduction="batchmean", log_target=True).backward()
            optimizer.step()
        return Decision(step.detach())
