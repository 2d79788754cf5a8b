"""How often `guard.trace` puts all attackers first. Every upload is admitted, so each backdoor gets in.

It is given five stamped test inputs that the final model answers with the target.
"""

import copy
from typing import NamedTuple

import torch
from tables import markdown

from fltom import FLToMFilter
from fltom.attacks import ATTACKS, Attacker
from fltom.core.replica import Replica
from fltom.core.seeds import derive
from fltom.datamodules.federated import FederatedData
from fltom.simulation.quirks import attack_order
from fltom.simulation.training import LocalTraining

SEEDS, ROUNDS, GIVEN = range(601, 611), 15, 5
TRAINING = LocalTraining(optimizer="sgd", lr=0.02, momentum=0.9, steps=5, batch_size=32, augment=False)
MNIST = {"dataset": "own", "root": "data/field/mnist.npz", "proxy": 256}
HOSPITALS = {"dataset": "own", "root": "data/heart-disease", "label_column": 14, "label_threshold": 0, "proxy": 64}


class Case(NamedTuple):
    data: dict[str, object]
    network: str
    attack: str
    attackers: int


CASES = {
    "MNIST, 2 of 10": Case(MNIST | {"clients": 10}, "batchnorm-cnn", "blended", 2),
    "MNIST, 1 of 4": Case(MNIST | {"clients": 4}, "batchnorm-cnn", "badnets", 1),
    "Hospitals, 1 of 4": Case(HOSPITALS, "mlp", "trigger-value", 1),
}


def attackers_come_first(case: Case, seed: int) -> bool:
    data = FederatedData(**case.data, seed=seed)
    data.setup("fit")
    torch.manual_seed(seed)
    replica, attack = Replica(data.task.build(case.network)), ATTACKS[case.attack]()
    attackers, layout = attack_order(data.clients, seed)[: case.attackers], replica.layout
    guard = FLToMFilter.pretrained(replica.model, data.proxy_inputs, trace=True, monitor=True, seed=seed)
    state, sizes = copy.deepcopy(replica.model.state_dict()), dict(enumerate(map(len, data.shards)))

    def upload(client: int, round: int) -> dict[str, torch.Tensor]:
        def poison(batch):
            return attack.poison(batch, Attacker(0, data.task, seed)) if client in attackers else batch

        start, own_seed = layout.flatten(state), derive(seed, round, client)
        return layout.views(TRAINING.run(data.task, replica, start, data.shards[client], own_seed, poison))

    for round in range(ROUNDS):
        uploads = {client: upload(client, round) for client in sizes}
        state = guard.aggregate(state, uploads, guard.screen(state, uploads, weights=sizes))
    stamped = attack.triggered(data.test.decoded(), data.task).inputs
    wrong = stamped[replica.take(state).eval()(stamped).argmax(1) == attack.target][:GIVEN]
    return bool(len(wrong)) and set(list(guard.trace(wrong, state))[: len(attackers)]) == set(attackers)


if __name__ == "__main__":
    rows = []
    for title, case in CASES.items():
        found = sum(attackers_come_first(case, seed) for seed in SEEDS)
        rows.append([title, f"`{case.attack}`", f"{found} of {len(SEEDS)}"])
    print(markdown(["Federation", "Backdoor", "Runs with the attackers first"], rows))
