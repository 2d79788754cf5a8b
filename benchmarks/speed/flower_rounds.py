"""FedAvg and Multi-Krum in Flower's simulation engine, with one Ray worker for each core."""

from time import perf_counter

import flower_client
from common import CLIENTS, NETWORKS, ROUNDS, build, durations, hand_back
from flwr.app import ArrayRecord, ConfigRecord, Context
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg, MultiKrum
from flwr.simulation import run_simulation

client, server = ClientApp(), ServerApp()
client.train()(flower_client.train)


def rounds(grid: Grid, network: str, strategy: type[FedAvg] = FedAvg, **options: int) -> list[float]:
    moments: list[float] = []
    result = strategy(fraction_evaluate=0.0, min_train_nodes=CLIENTS, min_available_nodes=CLIENTS, **options).start(
        grid,
        ArrayRecord(build(network).state_dict()),
        ROUNDS,
        train_config=ConfigRecord({"network": network}),
        evaluate_fn=lambda *_: moments.append(perf_counter()),
    )
    assert len(result.train_metrics_clientapp) == ROUNDS, "Flower's clients failed"
    return durations(moments)


@server.main()
def main(grid: Grid, context: Context) -> None:
    robust = rounds(grid, "small-cnn", MultiKrum, num_malicious_nodes=6, num_nodes_to_select=CLIENTS - 6)
    hand_back({f"{network}/Flower": rounds(grid, network) for network in NETWORKS} | {"robust/Flower": robust})


resources = {"client_resources": {"num_cpus": 1, "num_gpus": 0}, "init_args": {"include_dashboard": False}}
run_simulation(server, client, CLIENTS, backend_config=resources)
