"""A client. Its node config names its `folder` and `site`, and for the demonstration any `attack`."""

import numpy as np
import torch
from flwr.app import ArrayRecord, Context, Message
from flwr.client import Client, NumPyClient
from flwr.client.mod import secaggplus_mod
from flwr.clientapp import ClientApp
from flwr.clientapp.typing import ClientAppCallable

from fltom.flower import secure_mod
from fltom.flower.wire import COMMIT, KEPT_UPDATE
from secure_digits.task import load, make_model, train

FACTOR = -10  # of an attacker's update

guarded = secure_mod(make_model(), lambda context: load(context.node_config["folder"], "proxy")["x"])


class Site(NumPyClient):
    def __init__(self, context: Context) -> None:
        self.node = context.node_config
        self.attack = self.node.get("attack")
        if self.attack == "lie" and not context.run_config["defend"]:  # nobody asks what it claims
            self.attack = "scale"

    def fit(self, parameters: list[np.ndarray], config: dict) -> tuple[list[np.ndarray], int, dict]:
        model, data = make_model(), load(self.node["folder"], self.node["site"])
        model.load_state_dict(dict(zip(model.state_dict(), map(torch.tensor, parameters), strict=True)))
        labels = (data["y"] + 1) % 10 if self.attack == "shift" else data["y"]
        train(model, data["x"], labels, seed=config["round"])
        trained = [tensor.numpy() for tensor in model.state_dict().values()]
        if self.attack == "scale":
            trained = [start + FACTOR * (own - start) for start, own in zip(parameters, trained, strict=True)]
        return trained, len(labels), {}


def demonstration(message: Message, context: Context, call_next: ClientAppCallable) -> Message:
    """Your own app needs `mods=[guarded]` alone. This one can also run undefended, and lie."""
    if not context.run_config["defend"]:
        return secaggplus_mod(message, context, call_next)
    commits = COMMIT in message.content.get("fitins.config", {})
    reply = guarded(message, context, call_next)
    if commits and context.node_config.get("attack") == "lie":
        (update,) = context.state.array_records[KEPT_UPDATE].to_numpy_ndarrays()
        context.state[KEPT_UPDATE] = ArrayRecord([FACTOR * update])  # its belief, of the honest one, is on its way
    return reply


def client(context: Context) -> Client:
    return Site(context).to_client()


app = ClientApp(client, mods=[demonstration])
