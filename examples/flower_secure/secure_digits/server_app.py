"""The server. It writes each round's accuracy and FLToM's counts to result.json."""

import json
import time
from pathlib import Path

import numpy as np
import torch
from flwr.app import Context
from flwr.common import ndarrays_to_parameters
from flwr.server import LegacyContext, ServerConfig
from flwr.server.strategy import FedAvg
from flwr.server.workflow import DefaultWorkflow, SecAggPlusWorkflow
from flwr.serverapp import Grid, ServerApp

from fltom.flower import SecureGroupsWorkflow
from secure_digits.task import load, make_model

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    config, model = context.run_config, make_model()
    test, proxy = load(config["folder"], "test"), load(config["folder"], "proxy")["x"]

    def evaluate(round: int, parameters: list[np.ndarray], _: dict) -> tuple[float, dict]:
        model.load_state_dict(dict(zip(model.state_dict(), map(torch.tensor, parameters), strict=True)))
        return 0.0, {"accuracy": (model(test["x"]).argmax(1) == test["y"]).float().mean().item()}

    strategy = FedAvg(
        fraction_evaluate=0.0,
        initial_parameters=ndarrays_to_parameters([tensor.numpy() for tensor in model.state_dict().values()]),
        on_fit_config_fn=lambda round: {"round": round},
        evaluate_fn=evaluate,
    )
    if config["defend"]:
        workflow = SecureGroupsWorkflow(model, proxy, size=4, timeout=config["timeout"])
    else:
        workflow = SecAggPlusWorkflow(num_shares=1.0, reconstruction_threshold=4, timeout=config["timeout"])

    while len(list(grid.get_node_ids())) < config["nodes"]:
        time.sleep(1)
    server = LegacyContext(context, ServerConfig(num_rounds=config["rounds"]), strategy)
    DefaultWorkflow(fit_workflow=workflow)(grid, server)
    rounds = [{"round": round} for round in range(config["rounds"] + 1)]
    for name, values in (server.history.metrics_centralized | server.history.metrics_distributed_fit).items():
        for round, value in values:
            rounds[round][name] = value
    Path(config["folder"], "result.json").write_text(json.dumps(rounds))
