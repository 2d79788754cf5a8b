"""FedAvg with ByzFL's Client and Server, in the order of its own benchmark's loop."""

from time import perf_counter

import byzfl
import torch
from byzfl.fed_framework import models
from common import BATCH, CLIENTS, LR, MOMENTUM, NETWORKS, ROUNDS, STEPS, build, durations, hand_back, shard
from torch.utils.data import DataLoader, TensorDataset


def rounds(network: str, rule: str = "Average", **parameters: int) -> list[float]:
    # It finds models by name, and cannot flatten channels-last weights.
    models.shared = lambda: build(network).to(memory_format=torch.contiguous_format)
    options = {"model_name": "shared", "device": "cpu", "optimizer_name": "SGD", "learning_rate": LR}
    options |= {"weight_decay": 0.0, "milestones": [], "learning_rate_decay": 1.0}
    own = {"optimizer_params": {"momentum": MOMENTUM}, "momentum": 0.0, "loss_name": "CrossEntropyLoss"}
    own |= {"LabelFlipping": False, "nb_labels": 10, "store_per_client_metrics": False}
    clients = [byzfl.Client(options | own | {"training_dataloader": loader}) for loader in loaders]
    aggregation = {"aggregator_info": {"name": rule, "parameters": parameters}, "pre_agg_list": []}
    server, moments = byzfl.Server(options | aggregation | {"test_loader": loaders[0]}), [perf_counter()]
    for _ in range(ROUNDS):
        for client in clients:
            client.set_model_state(server.get_dict_parameters())
            client.compute_model_update(STEPS)
        server.update_model_with_weights([client.get_flat_parameters() for client in clients])
        moments.append(perf_counter())
    return durations(moments)


loaders = [DataLoader(TensorDataset(*shard(client)), BATCH, shuffle=True, drop_last=True) for client in range(CLIENTS)]
robust = {"robust/ByzFL": rounds("small-cnn", "MultiKrum", f=6)}
hand_back({f"{network}/ByzFL": rounds(network) for network in NETWORKS} | robust)
