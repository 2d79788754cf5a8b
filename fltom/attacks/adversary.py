"""The one who runs an attack: picks the attackers, and puts their uploads in place of honest ones."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NoReturn

import torch
from torch import Tensor

from fltom.attacks.backdoors import Backdoor
from fltom.attacks.base import Attack, Attacker, Cohort
from fltom.attacks.mixed import parts
from fltom.attacks.schedule import Schedule
from fltom.core import checks
from fltom.core.intention import CLASSES, Intention
from fltom.core.layout import Weights
from fltom.core.seeds import derive, stream
from fltom.simulation.quirks import attack_order
from fltom.simulation.rounds import Client, Decision, Server, View
from fltom.tasks.base import Task
from fltom.tasks.samples import Samples


def _no_defense(view: View) -> NoReturn:
    raise ValueError("there is no defense here for the attack to try")


def misfit(attack: Attack, task: Task) -> str | None:
    """Why the attack cannot be made on this task, if it cannot."""
    name = type(attack).__name__
    if attack.needs_boxes and not task.has_boxes:
        return f"{name} attacks a detector's boxes, and this data set has none"
    if attack.tasks and task.name not in attack.tasks:
        hint = "; its label attacks are mirror and bias" if task.name == "regression" else ""
        return f"{name} is for {', '.join(attack.tasks)}, and the task is {task.name}{hint}"
    return attack.misfit(task) if isinstance(attack, Backdoor) else None


class Adversary:
    """Runs `attack` on a random share of `clients`. Who they are depends on the seed alone."""

    def __init__(
        self,
        attack: Attack,
        *,
        malicious: float,
        schedule: Schedule,
        clients: Sequence[int],
        task: Task,
        seed: int,
        shards: Sequence[Samples] = (),
        named: Sequence[int] = (),
    ) -> None:
        """
        Args:
            shards: All clients' samples, by id, for the attacks that train by themselves.
            named: The attackers, if they are not to be a random share.
        """
        self._shards = shards
        checks.fraction("malicious", malicious)
        self._attacks = parts(attack)
        self._schedule, self._task, self._seed = schedule, task, seed
        for part in self._attacks:
            if part.intention not in CLASSES[5]:
                raise ValueError(f"the intention of {type(part).__name__} must be one of {', '.join(CLASSES[5])}")
            if reason := misfit(part, task):
                raise ValueError(reason)
        self.backdoors = [part for part in self._attacks if isinstance(part, Backdoor)]
        harmless = malicious == 0 or all(part.intention == Intention.BENIGN for part in self._attacks)
        self.count = 0 if harmless else len(named) or max(1, round(malicious * len(clients)))
        self.crafts = self.count > 0 and any(map(_tampers, self._attacks))
        if 0 < self.count < len(self._attacks):
            raise ValueError(f"{len(self._attacks)} attacks need as many attackers, and there are {self.count}")
        drawn = [clients[place] for place in attack_order(len(clients), seed)]
        self.order = list(dict.fromkeys([*named, *drawn]))  # in which clients are made attackers
        self._swaps: list[int] = []
        if schedule.swap_by:
            if 2 * self.count > len(clients):
                raise ValueError("schedule.swap_by needs an honest partner for each attacker: at most half can attack")
            self._swaps = torch.randint(2, schedule.swap_by + 1, (self.count,), generator=stream(seed, "swap")).tolist()

    def setup(self, server: Server) -> None:
        for attack in self._attacks:
            attack.setup(server)

    def roles(self, round: int) -> dict[int, tuple[int, Attack]]:
        """The rank and the attack of each client that attacks in this round."""
        if not self._schedule.attacks_in(round):
            return {}
        roles = {}
        for place in range(self.count):
            rank, turn = divmod(place, len(self._attacks))
            swapped = bool(self._swaps) and round >= self._swaps[place]
            if self._attacks[turn].intention != Intention.BENIGN and round >= self._attacks[turn].first_round:
                roles[self.order[place + self.count * swapped]] = (rank, self._attacks[turn])
        return roles

    def truth(self, round: int, clients: Sequence[int]) -> list[Intention]:
        roles = self.roles(round)
        return [roles[client][1].intention if client in roles else Intention.BENIGN for client in clients]

    def adapt(self, round: int, cohort: Sequence[int], broadcast: Weights, server: Server) -> None:
        """Let the backdoors tune their triggers, on the data of those who attack in this round."""
        roles = self.roles(round)
        for backdoor in self.backdoors:
            if own := [self._shards[client] for client in cohort if client in roles and roles[client][1] is backdoor]:
                backdoor.adapt(round, broadcast, server, partial(_pooled, own, server.replica.device))

    def recruit(self, round: int, clients: Sequence[Client]) -> list[Client]:
        """Set the poison of those clients who poison their data in this round, and return them."""
        roles = self.roles(round)
        poisoners = [c for c in clients if c.id in roles and type(roles[c.id][1]).poison is not Attack.poison]
        for client in poisoners:
            rank, attack = roles[client.id]
            client.poison = partial(attack.poison, attacker=Attacker(rank, self._task, self._seed))
        return poisoners

    def spare(self, round: int, clients: Sequence[Client], cohort: Sequence[int]) -> None:
        """Save the training of attackers who would throw it away. With no honest client, they need their own."""
        roles = self.roles(round)
        if not roles.keys() >= set(cohort):
            for client in clients:
                client.idle = client.id in roles and not roles[client.id][1].reads_own

    def tamper(self, view: View, trial: Callable[[View], Decision] = _no_defense) -> None:
        """Overwrite the attackers' rows of the view. `trial` gives the defense's decision on a view."""
        roles, clients = self.roles(view.round), view.uploads.clients.tolist()
        honest = [row for row, client in enumerate(clients) if client not in roles]
        for position, attack in enumerate(self._attacks):
            rows = [row for row, client in enumerate(clients) if client in roles and roles[client][1] is attack]
            if rows and _tampers(attack):
                attackers = [
                    (Attacker(roles[id][0], self._task, self._seed), self._shards[id].to(view.updates.device))
                    for id in (clients[row] for row in rows if self._shards)
                ]
                _craft(attack, view, rows, honest or rows, derive(self._seed, "attack", position), trial, attackers)


def _pooled(shards: Sequence[Samples], device: torch.device) -> Samples:
    return Samples.join(shards).to(device)


def _tampers(attack: Attack) -> bool:
    return type(attack).craft is not Attack.craft or type(attack).claim is not Attack.claim


def _craft(
    attack: Attack,
    view: View,
    rows: list[int],
    honest: list[int],
    seed: int,
    trial: Callable[[View], Decision],
    attackers: Sequence[tuple[Attacker, Samples]],
) -> None:
    uploads = view.uploads
    beliefs = uploads.updates.new_empty(len(uploads), 0) if uploads.beliefs is None else uploads.beliefs

    def attempt(updates: Tensor) -> Decision:
        _send(view, rows, updates)
        return trial(view)

    def admits(updates: Tensor) -> Tensor:
        verdicts = attempt(updates).verdicts
        return torch.tensor([verdicts is None or verdicts[row].admitted for row in rows])

    cohort = Cohort(
        round=view.round,
        broadcast=view.broadcast,
        server=view.server,
        named=lambda pattern: view.server.replica.layout.matching(pattern).to(uploads.updates.device),
        own=uploads.updates[rows] if attack.reads_own else torch.zeros_like(uploads.updates[0]).expand(len(rows), -1),
        honest=uploads.updates[honest],
        own_clients=uploads.clients[rows].tolist(),
        honest_clients=uploads.clients[honest].tolist(),
        own_beliefs=beliefs[rows],
        honest_beliefs=beliefs[honest],
        generator=stream(seed, view.round),
        seed=seed,
        trial=lambda updates: attempt(updates).update,
        admits=admits,
        attackers=attackers,
        probe=view.probe,
    )
    crafted = attack.craft(cohort)
    if not isinstance(crafted, Tensor) or crafted.shape not in (cohort.own.shape, cohort.own.shape[1:]):
        raise ValueError(
            f"{type(attack).__name__}.craft must return a tensor of shape {tuple(cohort.own.shape)}, or one row"
        )
    _send(view, rows, crafted)
    if uploads.beliefs is not None and uploads.claims is not None:
        uploads.claims[rows] = attack.claim(cohort, uploads.beliefs[rows])


def _send(view: View, rows: list[int], updates: Tensor) -> None:
    """Put `updates` in these rows, each of which then claims its true belief."""
    uploads, changed = view.uploads, []
    for row, update in zip(rows, updates.to(uploads.updates).expand(len(rows), -1), strict=True):
        if not torch.equal(uploads.updates[row], update):
            uploads.updates[row] = update
            changed.append(row)
    if view.probe is not None:
        assert uploads.beliefs is not None and uploads.claims is not None
        distinct = changed[:1] if updates.ndim == 1 else changed  # one vector for all has one belief
        uploads.beliefs[changed] = view.probe.beliefs(distinct, lambda row: uploads.weights(row, view.broadcast))
        uploads.claims[rows] = uploads.beliefs[rows]
